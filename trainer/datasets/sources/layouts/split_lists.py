"""Splits that lists beside class folders or a table give, as meta/test.txt or a table with a split column does."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Literal

from trainer.config.overrides import quote, shell_word
from trainer.datasets.damage import reading
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.split_column import SplitValues, read_splits, split_columns
from trainer.datasets.split_names import SPLIT_OF, only_split_in, splits_in
from trainer.datasets.walking import Folder
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_FILES = 100
LIST_PATTERNS = ("*.txt", "*.csv", "*.tsv", "*.lst", "*.json")
_ABOUT_SPLITS = re.compile(r"split|partition|subset|usage|is_?(train|val|test)", re.IGNORECASE)
_FOR_LISTS = re.compile(r"image_?sets|split|partition|lists?$|^meta|^annotations?$", re.IGNORECASE)
_UNREAD_LIST = re.compile(
    r"((val|valid|validation|test)[-_]?(list|ids?|idx|files|names)|.*splits?)\d*\.(mat|npy|pkl|xlsx)", re.IGNORECASE
)
_VIDEO_ENDINGS = (".avi", ".mkv", ".mov", ".mp4", ".webm")
_OUR_TABLE = re.compile(r"path,.*(split,group|confidence|predicted)")
ListChoice = Literal["auto"] | list[str]
Marks = dict[int, str | None]  # the split of an image, or None to leave it out. Those without a mark are for training.


class SplitLists:
    """Finds the images that lists hold out, among `paths`. The `table` that gave those is no list.

    Given the `classes`, a list may also name any other folder, such as the one with a clip's frames.
    """

    def __init__(
        self,
        root: Folder,
        paths: Sequence[str],
        values: SplitValues,
        table: Path | None = None,
        classes: Container[str] = (),
    ) -> None:
        self._root, self._paths, self._values, self._table, self._classes = root, paths, values, table, classes

    def marks(self, choice: ListChoice | None, warnings: list[str]) -> Marks:
        """Read the chosen lists, or else any nearby, or else the images' names. Lists of one split must agree.

        `choice` is None for a source that has no dataset.split_lists.
        """
        names = choice if isinstance(choice, list) else []
        files = [self._root.path / name for name in names] or self._nearby
        by_split = defaultdict[str, dict[str, Marks]](dict)
        for file in files:
            if file != self._table and (marks := self._read(file)):
                by_split[_split_of(file)][Path(os.path.relpath(file, self._root.path)).as_posix()] = marks
            elif names and _split_of(file) != "train":
                raise UserError(f"dataset.split_lists: {file} holds out none of the images. Name a val or test list.")
        if not names:
            self._refuse_disagreement(by_split, can_choose=choice is not None)
        if not by_split and (named := splits_in(list(map(os.path.basename, self._paths)))):
            by_split[""]["the files' names"] = dict(enumerate(named))
        if not by_split and choice:
            self._refuse_unread_lists()
        if by_split:
            warnings.append(f"Took the splits of {self._root.path} from {listed(chain(*by_split.values()))}.")
        lists = (marks for split in ("", "val", "test") for marks in by_split[split].values())
        return {row: split for marks in lists for row, split in marks.items()}

    def _refuse_disagreement(self, by_split: dict[str, dict[str, Marks]], can_choose: bool) -> None:
        ways = ({frozenset(marks.items()) for marks in lists.values()} for lists in by_split.values())
        if any(len(each) > 1 for each in ways):
            firsts = ",".join(quote(min(lists)) for lists in by_split.values())
            how = (
                f"as with {shell_word(f'dataset.split_lists=[{firsts}]')}" if can_choose else "and move the rest away."
            )
            raise UserError(
                f"The lists {listed(chain(*by_split.values()))} divide {self._root.path} in several ways. Choose one, "
                + how
            )

    def _refuse_unread_lists(self) -> None:
        for folder in self._folders:
            files = (name for name in filter(_UNREAD_LIST.fullmatch, folder.files) if folder.path / name != self._table)
            if name := next(files, None):
                raise UserError(
                    f"{folder.path / name} seems to list held-out images, in a format that is not read. Write their "
                    "paths into test.txt or val.txt beside it, one on each line. If it lists none of these images, "
                    "set dataset.split_lists=null."
                )

    @cached_property
    def _folders(self) -> list[Folder]:
        """The root and its folders without images, and those around a root with a name such as images."""
        folders = [each for each in self._root.walk() if each is self._root or not each.images]
        if not self._table and re.search("(?i)^(image|img)|(image|img)s?$", self._root.name):
            above = Folder(self._root.path.parent, strict=False)
            folders += [above, *(each for each in above.folders if not each.has_images)]
        return folders

    @cached_property
    def _nearby(self) -> list[Path]:
        # Folders with few come first, as one of annotations can hold a file for each image.
        files = chain(*sorted((each.matching(pattern) for each in self._folders for pattern in LIST_PATTERNS), key=len))
        return list(islice(dict.fromkeys(filter(Path.is_file, files)), MOST_FILES))

    def _read(self, file: Path) -> Marks:
        """Return the marks in a list of one held-out split, or in a table of splits. Any other file has none."""
        split = _split_of(file)
        is_held_out = split in ("val", "test")
        if file.suffix == ".json" and not (is_held_out or _ABOUT_SPLITS.search(file.stem)):  # it has no first line
            return {}
        first = next(_lines(file), "")
        clues = first if split else f"{file.stem} {first}"
        if _OUR_TABLE.match(first) or not (is_held_out or _ABOUT_SPLITS.search(clues)):
            return {}
        lines = list(_lines(file))
        rows = [self._row_of_line(line) for line in lines]
        found = {row: _cells(line) for row, line in zip(rows, lines, strict=True) if row is not None}
        if not found or (2 * len(found) < len(lines) - 1 and "/" not in lines[-1]):  # bare numbers match by chance
            return self._read_clips(file) if self._classes else {}
        if is_held_out:
            return dict.fromkeys(found, split)
        return self._read_table(file, found, _cells(first) if rows[0] is None else None)

    def _read_clips(self, file: Path) -> Marks:
        """Return the marks in a list that names the images' folders."""
        finder, rows = self._clips
        return {row: split for clip, split in finder._read(file).items() for row in rows[clip]}

    @cached_property
    def _clips(self) -> tuple["SplitLists", list[list[int]]]:
        """A finder among the folders that are not classes, as if each were a video, and the rows in each."""
        rows = defaultdict(list)
        for row, path in enumerate(self._paths):
            rows[path.rpartition(os.sep)[0]].append(row)
        clips = {f"{folder}.avi": own for folder, own in rows.items() if Path(folder).name not in self._classes}
        return SplitLists(self._root, list(clips), self._values), list(clips.values())

    def _read_table(self, file: Path, found: dict[int, list[str]], header: list[str] | None) -> Marks:
        """Return the marks in the cells of each image's line. Without a header, the last cell is the split."""
        cells = list(zip_longest(*found.values(), fillvalue=""))
        columns = dict(zip(header, cells, strict=False)) if header else {"split": cells[-1]}
        if len(cells) < 2 or not (used := split_columns(columns)):
            return {}
        splits = read_splits(file, {name: columns[name] for name in used}, self._values)
        return {row: each for row, each in zip(found, splits, strict=True) if each != "train"}

    def _row_of_line(self, line: str) -> int | None:
        """Return the image that a line names: by the end of its path, or by a number that another list explains."""
        cells = _cells(line)
        if cells[0].isdecimal() and cells[0] in self._by_number:
            return self._by_number[cells[0]]
        if "".join(cells).isdecimal():  # any after the first are labels
            cells = cells[:1]
        return self._row_of_path([line, *cells])

    def _row_of_path(self, cells: list[str]) -> int | None:
        for cell in sorted(cells, key=len, reverse=True):
            has_ending = has_image_extension(cell) or cell.endswith(_VIDEO_ENDINGS)
            parts = (cell.rpartition(".")[0] if has_ending else cell).replace("\\", "/").split("/")
            for start in range(max(1, len(parts) - 1)):  # a bare name counts only where the list has no more
                if (row := self._by_ending.get("/".join(parts[start:]))) is not None:
                    return row
        return None

    @cached_property
    def _by_ending(self) -> dict[str, int | None]:
        """The row of each ending of a path, without its extension. None where several images share it."""
        rows: dict[str, int | None] = {}
        root = f"{self._root.path}{os.sep}"
        for row, path in enumerate(self._paths):
            parts = path.removeprefix(root).rpartition(".")[0].split(os.sep)  # noqa: PTH206
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                rows[ending] = None if ending in rows else row
        return rows

    @cached_property
    def _by_number(self) -> dict[str, int | None]:
        """The row of each number in a list of numbers and paths, such as images.txt."""
        lines = (line for file in self._nearby if file.stem.lower() == "images" for line in _lines(file))
        return {cells[0]: self._row_of_path(cells[1:]) for cells in map(_cells, lines)}


def lists_beside(file: Path, paths: Sequence[str], values: SplitValues) -> SplitLists:
    """Look for lists beside the file that gave the `paths`, and in the folders there that are named for lists."""
    folder = Folder(file.parent, strict=False)
    folder.folders = [each for each in folder.folders if _FOR_LISTS.search(each.name)]
    return SplitLists(folder, paths, values, file)


def inner_marks(root: Folder, rows: list[tuple[str, str]]) -> Marks:
    """Mark the rows, of label and path, in a val or test folder that lies beside a train folder and is no class."""
    held: dict[Path, str] = {}
    for folder in root.walk():
        named = {each.path: SPLIT_OF.get(each.name.lower()) for each in folder.folders}
        if "train" in named.values():
            held |= {path: split for path, split in named.items() if split in ("val", "test")}
    if not held:
        return {}
    above = ((row, label, parent) for row, (label, path) in enumerate(rows) for parent in Path(path).parents)
    return {row: held[parent] for row, label, parent in above if parent in held and parent.name != label}


def _split_of(file: Path) -> str:
    return only_split_in(file.stem.replace("list", " "))


def _lines(file: Path) -> Iterator[str]:
    advice = "Mend it, or set dataset.split_lists."
    with reading(file, "a list", advice), file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        yield from _named_in_json(json.load(stream)) if file.suffix == ".json" else filter(None, map(str.strip, stream))


def _named_in_json(value: Any, split: str = "") -> Iterator[str]:
    """Yield a line for each string that may name an image, with the split that a key above it names."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _named_in_json(each, SPLIT_OF.get(key.lower(), split))
    elif isinstance(value, list):
        for each in value:
            yield from _named_in_json(each, split)
    elif isinstance(value, str) and ("/" in value or has_image_extension(value)):
        yield f"{value},{split}"


def _cells(line: str) -> list[str]:
    cells = re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else line.rsplit(maxsplit=1)
    return [cell.strip(' "') for cell in cells]
