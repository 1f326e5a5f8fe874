"""Find a table's header, and the columns that hold the image, the label, the split and the group."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.label_checks import is_flag, label_columns, truth_of
from trainer.datasets.sources.table.columns import (
    FEWEST_PIXELS,
    NUMBER,
    SPECIFIC_LABEL,
    SUBJECT,
    Choice,
    Choices,
    Columns,
    Find,
    all_numbers,
    by_name,
    filled_width,
    named_header,
    pixel_columns,
)
from trainer.datasets.sources.table.labels import FLAGS, clean_cells, other_objective
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import Row, Sheet
from trainer.datasets.split_column import split_columns
from trainer.datasets.split_names import plain
from trainer.errors import UserError
from trainer.reporting.text import listed


def find_columns(path: Path, sheets: list[Sheet], choices: Choices, finder: ImageFinder, infer: bool) -> Columns:
    """Find the columns of the first sheet that makes sense. When none does, the error is that of the likeliest."""
    errors = []
    finds = [finder.find, finder.find_anywhere] if infer else [finder.find]
    for sheet in sorted(sheets, key=lambda each: named_header(each.head, choices) is None):
        for find in finds:
            try:
                return _Guesser(path, sheet, choices, find, infer).columns()
            except UserError as error:
                errors.append(error)
        if named_header(sheet.head, choices) is not None:
            break
    raise errors[len(finds) - 1]  # of the widest search


def _holds_pixels(cell: str) -> bool:
    return len(words := cell.split()) > FEWEST_PIXELS and all_numbers(words)


class _Guesser:
    """Finds one sheet's columns by the names in its header or, where they do not tell, by what the first rows hold."""

    def __init__(self, path: Path, sheet: Sheet, choices: Choices, find: Find, infer: bool) -> None:
        self.path, self.sheet, self.choices, self.find, self.infer = path, sheet, choices, find, infer
        self.labelling, head = choices.labelling, sheet.head
        named = named_header(head, choices)
        header_at, start = self._unnamed_header(head) if named is None else (named, named + 1)
        self.header = [] if header_at is None else head[header_at][1][: filled_width(head[header_at][1])]
        if start == len(head):
            list(sheet.rows())  # a fault may have cut the head short
            raise UserError(f"{path} has a header and no rows below it. Add a row for each image.")
        self.first_row = head[start][0]
        widths = Counter(filled_width(cells) for _, cells in head[start:])
        # A column without a heading counts when the header leaves a place for it.
        self.width = len(head[header_at][1]) if header_at is not None else max(widths, key=lambda w: (widths[w], w))
        self.header_row = -1 if header_at is None else head[header_at][0]
        if header_at is None:
            self.header_row, self.header = self._commented_header(head[start:])
        elif {*widths} == {len(self.header) + 1} and self.choices.rules.strict_reading:
            self._add_first_heading(head[start][1])
        self.values = [
            [cells[at] for _, cells in head[start:] if at < len(cells) and cells[at]] for at in range(self.width)
        ]

    def columns(self) -> Columns:
        packed = [at for at, cells in enumerate(self.values) if cells and _holds_pixels(cells[0])][:1]
        pixels = pixel_columns(self.header) or (packed if packed and set(self._image_candidates()) <= {*packed} else [])
        bare_pixels = not self.header and self.width > FEWEST_PIXELS and all_numbers(self.sheet.head[-1][1])
        image = None if pixels or bare_pixels else self._required("image", self._image_candidates)
        labels = [0] if bare_pixels and self.choices.label == "auto" else self._labels({image, *pixels})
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
        rows = self.header_row, self.first_row
        return Columns(self.sheet, self.header, *rows, self.width, image, pixels, labels, splits, group, is_guess)

    def _add_first_heading(self, row: list[str]) -> None:
        """Mend a header that is one short, if it lacks the first heading. Each column would get its neighbour's."""
        image = by_name(self.header, "image", "auto")
        if image and self._is_file(row[image[0]]):
            return
        if not (self._is_file(row[image[0] + 1]) if image else all(map(is_flag, row[1:]))):
            raise UserError(
                f"{self.path} has {len(self.header)} headings for {len(self.header) + 1} columns, and "
                f"{self.header[0]!r} is above {row[0]!r}. Add the missing heading."
            )
        self.header, self.width = ["", *self.header], len(self.header) + 1

    def _commented_header(self, rows: list[Row]) -> tuple[int, list[str]]:
        """Find a comment above the data that names its columns. Prose may use the same words, in other places."""
        files = {at for _, cells in rows for at, cell in enumerate(cells[: self.width]) if cell and self._is_file(cell)}
        for number, cells in self.sheet.top:
            if number >= self.first_row or not self.sheet.is_comment(cells):
                continue
            names = [cells[0].lstrip("#/% "), *cells[1:]]
            names = names[1:] if not names[0] and filled_width(names) > self.width else names
            image, label = (by_name(names[: self.width], role, "auto") for role in ("image", "label"))
            is_aligned = filled_width(names) == self.width or (filled_width(names) > self.width and image and label)
            is_asked_for = self.choices.label in names
            if is_aligned and (files & set(image) if image and files else label or is_asked_for):
                return number, names[: self.width]
        return -1, []

    def _labels(self, taken: set[int | None]) -> list[int]:
        choice = self.choices.label
        if isinstance(choice, list):
            return list(dict.fromkeys(self._required("label", list, each) for each in choice))
        headed = [at for at, name in enumerate(self.header) if name and at not in taken]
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
        columns = {self.header[at]: clean_cells(self.values[at], keep_numbers=True) for at in free}
        chosen = self.labelling.choose(columns, [self.header[at] for at in self._named("label", free)])
        return [at for at in free if self.header[at] in chosen]

    def _one_hot(self, free: list[int], taken: set[int | None]) -> list[int]:
        """Find the columns of 0 and 1 that are the label together, if there are such."""
        apart = {*self._sure_splits(free), *self._named("group", free)}
        flags = [at for at in free if at not in apart and self._holds_flags(at)]
        ones = self._ones(flags)
        is_one_hot = self.infer and len(flags) > 2 and all(len(each) == 1 for each in ones)
        if named := self._named("label", free):  # which may be one of the classes, such as the letter y
            is_class = len(ones) > 2 or all(len(self.header[at]) == 1 for at in flags)
            return flags if is_one_hot and is_class and set(named) <= set(flags) else []
        candidates = self._label_candidates(taken)
        others = [self.header[at] for at in candidates if at in free and at not in flags]
        if sum(bool(self.values[at]) for at in flags) < 2 and not is_one_hot:
            return []
        if len(candidates) < 2 and (others or not self.infer):
            return []
        if others:
            raise self._flags_or_label(flags, others, free)
        return flags

    def _ones(self, flags: list[int]) -> set[tuple[int, ...]]:
        """Return the combinations of `flags` that are 1 in the first rows."""
        rows = (clean_cells(cells) for number, cells in self.sheet.head if number >= self.first_row)
        return {tuple(at for at in flags if at < len(row) and FLAGS.get(row[at].casefold())) for row in rows}

    def _flags_or_label(self, flags: list[int], others: list[str], free: list[int]) -> UserError:
        return UserError(
            f"Cannot tell which columns of {self.path} hold the label. If each column of 0 and 1 is a class, set "
            f"{label_columns(self.header[at] for at in flags)}. Otherwise set it to one of {listed(map(repr, others))}."
            f"{other_objective([self.values[at] for at in free])}"
        )

    def _unnamed_header(self, head: list[Row]) -> tuple[int | None, int]:
        """Return the indices of the header, if there is one, and of the first row of data."""
        start = next((index for index, (_, cells) in enumerate(head) if self._is_data(cells)), None)
        if start is None:
            widest = max(range(len(head)), key=lambda index: filled_width(head[index][1]))
            return widest, widest + 1
        if self.infer and (index := self._row_naming_files(head, start)) is not None:
            return index, index + 1
        later = {pair for _, cells in head[start:] for pair in enumerate(cells) if pair[1]}
        while start and filled_width(head[start - 1][1]) > 1:
            above = head[start - 1][1]
            if not later & set(enumerate(above)) and not any(map(NUMBER.fullmatch, above)):
                return start - 1, start
            start -= 1  # data whose image is missing, which is reported later
        return None, start

    def _is_data(self, cells: list[str]) -> bool:
        if filled_width(cells) > FEWEST_PIXELS and all_numbers(cells):
            return True
        fewest = 1 if self.labelling.takes_lists and len(cells) > 1 else 2  # the label may be empty
        return sum(map(bool, cells)) >= fewest and any(map(self._is_file, filter(None, cells)))

    def _row_naming_files(self, head: list[Row], start: int) -> int | None:
        """Find a row that names the column of files. It is the header even if its other names are, say, 0 to 9."""
        below = head[min(start + 1, len(head) - 1)][1]
        for index in range(start, -1, -1):
            above = head[index][1]
            images = by_name(above[: len(below)], "image", self.choices.image)
            names_files = any(self._is_file(below[at]) and not self._is_file(above[at]) for at in images)
            if names_files and filled_width(above) >= filled_width(below):
                return index
        return None

    def _image_candidates(self) -> list[int]:
        found = {at: [tuple(self.find(cell)) for cell in cells] for at, cells in enumerate(self.values)}
        real = self._naming_files(found)
        spelt_out = [at for at in real if has_image_extension(self.values[at][0])]
        named = self._named("image", list(found))
        if named and plain(self.header[named[0]]) not in ("id", "name"):
            # A column of row numbers may match numbered files by chance, so it never beats a better name.
            real = [at for at in named if at in real] or spelt_out or named
        else:
            real = spelt_out or self._named("image", real) or real or named
        real = real or [at for at, cells in enumerate(self.values) if any(map(has_image_extension, cells))]
        return list(
            {tuple(found[at]) if any(found[at]) else at: at for at in real}.values()
        )  # those that agree are one

    def _naming_files(self, found: dict[int, list[tuple[str, ...]]]) -> list[int]:
        """Return the columns in which most cells find a file, given the files that each cell finds."""
        labels = self._named("label", list(found))
        real = [at for at, each in found.items() if at not in labels and 2 * sum(map(bool, each)) >= len(each) > 0]
        most = max((len(set(found[at])) for at in real), default=0)
        return [at for at in real if len(set(found[at])) * 2 > most]  # labels that are numbers match few files

    def _label_candidates(self, taken: set[int | None]) -> list[int]:
        free = [at for at in range(self.width) if at not in taken]
        if named := self._named("label", free):
            is_vague = not re.search("label|target|id|index", self.header[named[0]].casefold())
            rivals = [at for at in free if at < len(self.header) and SPECIFIC_LABEL.fullmatch(plain(self.header[at]))]
            return sorted({*named, *rivals}) if is_vague and self.choices.rules.strict_reading else named
        known = {at for role in ("image", "group") for at in self._named(role, free)}
        unnamed = {at for at, name in enumerate(self.header) if not name}  # such as the index that pandas writes
        free = [at for at in free if self.values[at] and at not in known | unnamed]
        return [at for at in free if not self._usual_splits([at])] or free

    def _is_file(self, cell: str) -> bool:
        return has_image_extension(cell) or bool(self.find(cell))

    def _holds_flags(self, position: int) -> bool:
        """Tell whether a column holds 0 and 1. A slip or a total among them is reported later, by its row."""
        cells = clean_cells(self.values[position])
        return sum(cell.casefold() not in FLAGS for cell in cells) <= (len(cells) > 3) + len(cells) // 20

    def _splits(self, among: list[int]) -> list[int]:
        if self.choices.split == "auto":
            return self._usual_splits(among)
        return [] if self.choices.split is None else [self._required("split", list)]

    def _usual_splits(self, among: list[int]) -> list[int]:
        names = {self.header[at] if at < len(self.header) and self.header[at] else str(at + 1): at for at in among}
        columns = {name: self.values[at] for name, at in names.items()}
        return [names[name] for name in split_columns(columns, self.choices.rules.strict_reading)]

    def _sure_splits(self, among: list[int]) -> list[int]:
        """Find the split among columns that may be labels. A flag named train is a vehicle if few rows have it."""
        found = [at for at in among if self._usual_splits([at])] + self._splits([])
        rare = [at for at in among if 2 * [*map(truth_of, self.values[at])].count(1) < len(self.values[0])]
        return [at for at in found if at not in rare or plain(self.header[at]) != "train"]

    def _named(self, role: str, among: list[int]) -> list[int]:
        allowed = set(among)
        return by_name([cell if at in allowed else "" for at, cell in enumerate(self.header)], role, "auto")

    def _subjects(self, among: list[int]) -> list[int]:
        return [at for at in among if at < len(self.header) and SUBJECT.fullmatch(plain(self.header[at]))]

    def _required(self, role: str, candidates: Callable[[], list[int]], choice: Choice = None) -> int:
        if (position := self._optional(role, candidates, choice)) is None:
            raise self._error(f"Cannot tell which column of {self.path} holds the {role}", role)
        return position

    def _optional(self, role: str, candidates: Callable[[], list[int]], choice: Choice = None) -> int | None:
        """Return the column that the user chose for a role or, for auto, the only one of the `candidates`."""
        if choice is None:
            choice = getattr(self.choices, role)
        if choice is None:
            return None
        if isinstance(choice, int):
            found = [choice - 1] if 0 < choice <= self.width else by_name(self.header, role, str(choice))
        else:
            found = candidates() if choice == "auto" else by_name(self.header, role, choice)
        if len(found) > 1:
            names = listed(self.header[at] if at < len(self.header) else at + 1 for at in found)
            error = self._error(f"More than one column of {self.path} could hold the {role} ({names})", role)
            raise UserError(f"{error}{self._advice_on_several(found)}") if role == "label" else error
        if not found and choice != "auto":
            raise self._error(f"dataset.{role}_column={choice}: {self.path} has no such column", role)
        return found[0] if found else None

    def _advice_on_several(self, found: list[int]) -> str:
        if self.header or self.labelling.are_classes:
            has_others = self.labelling.are_classes or self.labelling.takes_lists
            return other_objective([self.values[at] for at in found]) if has_others else ""
        return f" For them all, set {label_columns(at + 1 for at in found)}."

    def _error(self, problem: str, role: str) -> UserError:
        seen = f"Its columns are {listed(map(repr, self.header), 30)}"
        if not self.header:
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
        if role == "label" and not self.header and self.width > 2:
            return f"If a label is several words, put quotes around each label. Otherwise: {advice}"
        return advice
