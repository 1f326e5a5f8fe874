"""Find the columns of a table that hold the image, the label, the split and the group."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.label_checks import label_columns, truth_of
from trainer.datasets.sources.table.columns import (
    FEWEST_PIXELS,
    SPECIFIC_LABEL,
    SUBJECT,
    Choice,
    Choices,
    Find,
    all_numbers,
    by_name,
    named_header,
    pixel_columns,
)
from trainer.datasets.sources.table.header import Header
from trainer.datasets.sources.table.labels import FLAGS, clean_cells, other_objective
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import Sheet
from trainer.datasets.split_column import may_be_splits, split_columns
from trainer.datasets.split_names import plain
from trainer.errors import UserError
from trainer.reporting.text import listed


@dataclass(frozen=True)
class Columns:
    """The position of each role's columns, from 0."""

    header: Header
    image: int | None  # None in a table of pixels
    pixels: list[int]
    labels: list[int]  # several when each class has its own
    splits: list[int]  # several when each split has its own flag
    group: int | None
    group_is_guess: bool

    @property
    def label_names(self) -> list[str]:
        return list(map(self.header.name, self.labels))

    @property
    def split_names(self) -> list[str]:
        return list(map(self.header.name, self.splits))

    @property
    def label_has_usual_name(self) -> bool:
        return bool(by_name(self.label_names[:1], "label"))


def find_columns(path: Path, sheets: list[Sheet], choices: Choices, finder: ImageFinder) -> Columns:
    """Find the columns of the first sheet that makes sense. When none does, the error is that of the likeliest."""
    errors = []
    finds = [finder.find, finder.find_anywhere] if choices.infer_layout else [finder.find]
    for sheet in sorted(sheets, key=lambda each: named_header(each.head, choices) is None):
        for find in finds:
            try:
                return _Guesser(path, sheet, choices, find).columns()
            except UserError as error:
                errors.append(error)
        if named_header(sheet.head, choices) is not None:
            break
    cells = {cell for _, row in sheets[0].head for cell in row}
    if (advice := finder.unread_format(cells)) and not any(map(finder.find_anywhere, cells)):
        raise UserError(f"{path} names no image that can be read. {advice}")
    raise errors[len(finds) - 1]  # of the widest search


def _holds_pixels(cell: str) -> bool:
    return len(words := cell.split()) > FEWEST_PIXELS and all_numbers(words)


class _Guesser:
    """Finds one sheet's columns by the names in its header or, where they do not tell, by what the first rows hold."""

    def __init__(self, path: Path, sheet: Sheet, choices: Choices, find: Find) -> None:
        self.path, self.sheet, self.choices, self.find = path, sheet, choices, find
        self.labelling, self.infer = choices.labelling, choices.infer_layout
        self.header = header = Header(path, sheet, choices, find)
        self.width, self.rows = header.width, header.first_rows
        self.names = header.names + [""] * (self.width - len(header.names))
        self.values = [[row[at] for row in self.rows if at < len(row) and row[at]] for at in range(self.width)]

    def columns(self) -> Columns:
        packed = [at for at, cells in enumerate(self.values) if cells and _holds_pixels(cells[0])][:1]
        pixels = pixel_columns(self.names) or (packed if packed and set(self._image_candidates()) <= {*packed} else [])
        bare_pixels = not self.header.names and self.width > FEWEST_PIXELS and all_numbers(self.sheet.head[-1][1])
        image = None if pixels or bare_pixels else self._required("image", self._image_candidates)
        labels = [0] if bare_pixels and self.choices.label_column == "auto" else self._labels({image, *pixels})
        if image in labels:
            raise UserError(f"dataset.image_column and dataset.label_column are the same column of {self.path}.")
        others = [at for at in range(self.width) if at != image and at not in labels]
        if bare_pixels:
            pixels = others
        splits = self._splits(others)
        others = [at for at in others if at not in splits]
        group = self._optional("group", lambda: self._named("group", others))
        if is_guess := self.infer and group is None:
            group = self._optional("group", lambda: self._subjects(others))
        return Columns(self.header, image, pixels, labels, splits, group, is_guess)

    def _labels(self, taken: set[int | None]) -> list[int]:
        choice = self.choices.label_column
        if isinstance(choice, list):
            return list(dict.fromkeys(self._required("label", list, each) for each in choice))
        headed = [at for at, name in enumerate(self.names) if name and at not in taken]
        if choice == "auto" and (found := self._for_objective(headed) or self._one_hot(headed, taken)):
            return found
        return [self._required("label", lambda: self._label_candidates(taken))]

    def _for_objective(self, free: list[int]) -> list[int]:
        """Let the objective choose its labels among the columns that have no other role."""
        about_images = [*self._named("image", free), *self._named("group", free), *self._subjects(free)]
        # With 0 and 1, "person" or "lesion" is a label.
        apart: set[int | None] = {at for at in about_images if None in map(truth_of, self.values[at])}
        apart |= {*self._sure_splits(free), self._optional("group", list)}
        free = [at for at in free if at not in apart]
        columns = {self.names[at]: clean_cells(self.values[at], keep_numbers=True) for at in free}
        chosen = self.labelling.choose(columns, [self.names[at] for at in self._named("label", free)])
        return [at for at in free if self.names[at] in chosen]

    def _one_hot(self, free: list[int], taken: set[int | None]) -> list[int]:
        """Find the columns of 0 and 1 that are the label together, if there are such."""
        apart = {*self._sure_splits(free), *self._named("group", free)}
        flags = [at for at in free if at not in apart and self._holds_flags(at)]
        ones = self._ones(flags)
        is_one_hot = self.infer and len(flags) > 2 and all(len(each) == 1 for each in ones)
        if named := self._named("label", free):  # which may be one of the classes, such as the letter y
            is_class = len(ones) > 2 or all(len(self.names[at]) == 1 for at in flags)
            return flags if is_one_hot and is_class and set(named) <= set(flags) else []
        candidates = self._label_candidates(taken)
        others = [self.names[at] for at in candidates if at in free and at not in flags]
        if sum(bool(self.values[at]) for at in flags) < 2 and not is_one_hot:
            return []
        if len(candidates) < 2 and (others or not self.infer):
            return []
        if others:
            raise UserError(
                f"Cannot tell which columns of {self.path} hold the label. If each column of 0 and 1 is a class, set "
                f"{label_columns(self.names[at] for at in flags)}. Otherwise set it to one of "
                f"{listed(map(repr, others))}.{other_objective([self.values[at] for at in free])}"
            )
        return flags

    def _ones(self, flags: list[int]) -> set[tuple[int, ...]]:
        """Return the combinations of `flags` that are 1 in the first rows."""
        rows = map(clean_cells, self.rows)
        return {tuple(at for at in flags if at < len(row) and FLAGS.get(row[at].casefold())) for row in rows}

    def _image_candidates(self) -> list[int]:
        found = {at: [tuple(self.find(cell)) for cell in cells] for at, cells in enumerate(self.values)}
        real = self._naming_files(found)
        spelt_out = [at for at in real if has_image_extension(self.values[at][0])]
        named = self._named("image", list(found))
        if named and plain(self.names[named[0]]) not in ("id", "name"):
            # A column of row numbers may match numbered files by chance, so it never beats a better name.
            real = [at for at in named if at in real] or spelt_out or named
        else:
            real = spelt_out or self._named("image", real) or real or named
        real = real or [at for at, cells in enumerate(self.values) if any(map(has_image_extension, cells))]
        by_files = {tuple(found[at]) if any(found[at]) else at: at for at in real}  # those that agree are one
        return list(by_files.values())

    def _naming_files(self, found: dict[int, list[tuple[str, ...]]]) -> list[int]:
        """Return the columns in which most cells find a file, given the files that each cell finds."""
        labels = self._named("label", list(found))
        real = [at for at, each in found.items() if at not in labels and 2 * sum(map(bool, each)) >= len(each) > 0]
        most = max((len(set(found[at])) for at in real), default=0)
        return [at for at in real if len(set(found[at])) * 2 > most]  # labels that are numbers match few files

    def _label_candidates(self, taken: set[int | None]) -> list[int]:
        free = [at for at in range(self.width) if at not in taken]
        if named := self._named("label", free):
            is_vague = not re.search("label|target|id|index", self.names[named[0]].casefold())
            rivals = [at for at in free if SPECIFIC_LABEL.fullmatch(plain(self.names[at]))]
            return sorted({*named, *rivals}) if is_vague and self.choices.rules.strict_reading else named
        known = {at for role in ("image", "group") for at in self._named(role, free)}
        unnamed = {at for at, name in enumerate(self.header.names) if not name}  # such as the index that pandas writes
        free = [at for at in free if self.values[at] and at not in known | unnamed]
        return [at for at in free if not self._usual_splits([at])] or free

    def _holds_flags(self, position: int) -> bool:
        """Tell whether a column holds 0 and 1. A slip or a total among them is reported later, by its row."""
        cells = clean_cells(self.values[position])
        return sum(cell.casefold() not in FLAGS for cell in cells) <= (len(cells) > 3) + len(cells) // 20

    def _splits(self, among: list[int]) -> list[int]:
        if self.choices.split_column == "auto":
            doubtful = [at for at in among if may_be_splits(self.values[at])]
            return self._usual_splits(among) or (doubtful[:1] if self.choices.rules.strict_reading else [])
        return [] if self.choices.split_column is None else [self._required("split", list)]

    def _usual_splits(self, among: list[int]) -> list[int]:
        names = {self.header.name(at): at for at in among}
        columns = {name: self.values[at] for name, at in names.items()}
        return [names[name] for name in split_columns(columns, self.choices.rules.strict_reading)]

    def _sure_splits(self, among: list[int]) -> list[int]:
        """Find the split among columns that may be labels. A flag named train is a vehicle if few rows have it."""
        found = [at for at in among if self._usual_splits([at])] + self._splits([])
        rare = [at for at in among if 2 * [*map(truth_of, self.values[at])].count(1) < len(self.values[0])]
        return [at for at in found if at not in rare or plain(self.names[at]) != "train"]

    def _named(self, role: str, among: list[int]) -> list[int]:
        allowed = set(among)
        return by_name([cell if at in allowed else "" for at, cell in enumerate(self.names)], role)

    def _subjects(self, among: list[int]) -> list[int]:
        return [at for at in among if SUBJECT.fullmatch(plain(self.names[at]))]

    def _required(self, role: str, candidates: Callable[[], list[int]], choice: Choice = None) -> int:
        if (position := self._optional(role, candidates, choice)) is None:
            raise self._error(f"Cannot tell which column of {self.path} holds the {role}", role)
        return position

    def _optional(self, role: str, candidates: Callable[[], list[int]], choice: Choice = None) -> int | None:
        """Return the column that the user chose for a role or, for auto, the only one of the `candidates`."""
        if choice is None:
            choice = getattr(self.choices, f"{role}_column")
        if choice is None:
            return None
        if isinstance(choice, int):
            found = [choice - 1] if 0 < choice <= self.width else by_name(self.names, role, str(choice))
        else:
            found = candidates() if choice == "auto" else by_name(self.names, role, choice)
        if len(found) > 1:
            names = listed(map(self.header.name, found))
            error = self._error(f"More than one column of {self.path} could hold the {role} ({names})", role)
            raise UserError(f"{error}{self._advice_on_several(found)}") if role == "label" else error
        if not found and choice != "auto":
            raise self._error(f"dataset.{role}_column={choice}: {self.path} has no such column", role)
        return found[0] if found else None

    def _advice_on_several(self, found: list[int]) -> str:
        if self.header.names or self.labelling.are_classes:
            has_others = self.labelling.are_classes or self.labelling.takes_lists
            return other_objective([self.values[at] for at in found]) if has_others else ""
        return f" For them all, set {label_columns(at + 1 for at in found)}."

    def _error(self, problem: str, role: str) -> UserError:
        seen = f"Its columns are {listed(map(repr, self.header.names), 30)}"
        if not self.header.names:
            seen = f"It has no header, and its rows look like {listed(map(repr, self.sheet.head[-1][1]))}"
        if encoding := self.sheet.guessed_encoding:
            seen += f", if it is {encoding} text. Otherwise set dataset.encoding"
        return UserError(f"{problem}. {seen}. {self._advice(role)}")

    def _advice(self, role: str) -> str:
        if self.width == 1:
            return (
                "A table needs two columns or more. If the images lie in a folder for each class, use dataset=folder."
            )
        advice = f"Set dataset.{role}_column to a name, or to a position from 1."
        if role == "label" and not self.header.names and self.width > 2:
            return f"If a label is several words, put quotes around each label. Otherwise: {advice}"
        return advice
