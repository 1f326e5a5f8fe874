"""The table of labels, and a file of notes beside it. Each change starts from what is on the disk."""

import csv
import io
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import AfterValidator, BaseModel, Field

from trainer.datasets.damage import reading
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.sources.table.columns import Choices, by_name, named_header
from trainer.datasets.sources.table.formats import open_sheets
from trainer.datasets.sources.table.labels import clean_cells
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import trim
from trainer.errors import UserError
from trainer.reporting.spreadsheet import as_text
from trainer.runs.files import write_atomically

# A class's name as training reads it from a table, which takes 3.0 for 3.
Name = Annotated[str, AfterValidator(lambda name: clean_cells([name])[0]), Field(min_length=1)]
Decision = Name | Literal[-2, -3]  # or the chooser's SKIPPED or DISCARDED


class Decisions(BaseModel):
    classes: list[Name] = []  # in the order of their keys, with those that have no photo yet
    decided: dict[str, Decision] = {}  # by the photo's name
    lacking: dict[str, Name] = {}  # labels that were given here, and whose rows another program has taken out


class Change(BaseModel):
    photos: list[tuple[str, Decision | None, Decision | None]] = []  # a name, its decision so far, and the new one
    classes: list[Name] | None = None


class LabelFile:
    """A table that others may edit at any time. Their rows and columns are kept."""

    def __init__(self, path: Path, photos: Iterable[str]) -> None:
        self.path, self._lock = path.resolve(), threading.Lock()
        self._notes, self._finder = self.path.with_suffix(".notes.json"), ImageFinder([path.parent])
        self._names: dict[str, str] = {}  # by the photo's true path
        self.photos: dict[str, str] = {}  # the paths, by their names in the table
        self.unnamed: list[str] = []  # the photos that no cell would lead to
        for photo in photos:
            name = photo.removeprefix(f"{path.parent}{os.sep}").replace(os.sep, "/")
            name = name if name[0].isalnum() or name[0] == "/" else f"./{name}"  # not a formula or a comment
            if found := self._finder.find(trim(name.encode(errors="replace").decode())):
                self.photos[self._names.setdefault(found[0], name)] = photo
            else:
                self.unnamed.append(photo)

    def read(self) -> Decisions:
        with self._lock:
            return self._load()[0]

    def change(self, change: Change) -> list[str]:
        """Write a change to the disk. Return the photos that it left, as they have been decided otherwise meanwhile."""
        with self._lock, FileLock(self.path.with_name(f".{self.path.name}.lock")):
            (now, table), left = self._load(), []
            for name, old, new in change.photos:
                is_known = name in self.photos or name in now.decided or name in now.lacking
                if not is_known or now.decided.get(name) not in (old, new):
                    left.append(name)
                    continue
                table.put(name, new if isinstance(new, str) else "")
                now.lacking.pop(name, None)
                now.decided.pop(name, None)
                now.decided.update({name: new} if new else {})
            notes = Decisions(classes=now.classes if change.classes is None else change.classes)
            notes.decided = now.lacking | now.decided
            write_atomically(self.path, table.text())
            write_atomically(self._notes, notes.model_dump_json(exclude={"lacking"}))
            return left

    def _load(self) -> tuple[Decisions, "_Table"]:
        with reading(self._notes, "notes on labels", "Delete it, which forgets only what was skipped or discarded."):
            notes = Decisions.model_validate_json(self._notes.read_bytes()) if self._notes.exists() else Decisions()
        table, labels = _Table(self.path), dict[str, str]()
        found = clean_cells([cells[table.label] for _, cells in table.body], quoted=True)
        for (number, cells), label in zip(table.body, found, strict=True):
            cell = trim(cells[table.image])
            paths = self._finder.find_anywhere(cell)
            # The table is written again as UTF-8, which would make a wrong guess last.
            if table.is_guessed and not ((paths or cell.isascii()) and (label.isascii() or label in notes.classes)):
                raise UserError(f"{self.path} is not UTF-8, so row {number} may be misread. Save it as CSV UTF-8.")
            if paths or has_image_extension(cell):
                name = self._names.get(paths[0], cell) if len(paths) == 1 else cell
                if label and (labels.get(name) or label) != label:
                    raise UserError(f"{self.path}, row {number}: {name} is {labels[name]} further up. Keep one row.")
                labels[name] = label or labels.get(name, "")
                table.rows_of.setdefault(name, []).append(cells)
        now = Decisions(classes=list(dict.fromkeys(filter(None, [*notes.classes, *labels.values()]))))
        for name, decision in notes.decided.items():
            if isinstance(decision, int):
                now.decided[name] = decision
            elif name not in labels:
                now.lacking[name] = decision
        now.decided |= {name: label for name, label in labels.items() if label}
        return now, table


class _Table:
    """The cells of a table, however it was saved."""

    def __init__(self, path: Path) -> None:
        rows, header, self.is_guessed = [(1, ["path", "label"])], 0, False
        if path.exists() and path.stat().st_size:
            with open_sheets(path, None, None) as sheets:
                sheet = next((each for each in sheets if named_header(each.head, Choices()) is not None), sheets[0])
                rows, header = list(sheet.rows()), named_header(sheet.head, Choices()) or 0
                self.is_guessed = bool(sheet.guessed_encoding)
        headings = list(map(trim, rows[header][1]))
        images, labels = by_name(headings, "image", "auto"), by_name(headings, "label", "auto")
        if len(images) != 1 or len(labels) != 1:
            raise UserError(f"{path} needs one column headed path and one headed label. Or name another label.file.")
        self.image, self.label, self._width = images[0], labels[0], len(headings)
        self._rows, self.body = [cells for _, cells in rows], rows[header + 1 :]
        self.rows_of: dict[str, list[list[str]]] = {}  # by the photo's name
        for _, cells in self.body:
            cells.extend([""] * (self._width - len(cells)))

    def put(self, name: str, label: str) -> None:
        """Set a photo's label. Without one its row goes, unless that holds something else."""
        if name not in self.rows_of:
            self._rows.append([name if at == self.image else "" for at in range(self._width)])
        for cells in self.rows_of.pop(name, self._rows[-1:]):
            cells[self.label] = as_text(label)
            if sum(map(bool, cells)) == 1:
                cells.clear()

    def text(self) -> str:
        csv.writer(text := io.StringIO()).writerows(filter(any, self._rows))
        return f"\ufeff{text.getvalue()}"  # without the mark, Excel reads it in the system's code page
