"""Where a sheet's header is, if it has one, and which of its rows are data."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.label_checks import is_flag
from trainer.datasets.sources.table.columns import (
    FEWEST_PIXELS,
    NUMBER,
    Choices,
    Find,
    all_numbers,
    by_name,
    filled_width,
    named_header,
)
from trainer.datasets.sources.table.rows import Row, Sheet, trim
from trainer.errors import UserError


class Header:
    """A sheet's headings, found by their names or, where those do not tell, by what the first rows hold."""

    def __init__(self, path: Path, sheet: Sheet, choices: Choices, find: Find) -> None:
        self.sheet, self._choices, self._find = sheet, choices, find
        head, named = sheet.head, named_header(sheet.head, choices)
        header_at, start = self._find_unnamed(head) if named is None else (named, named + 1)
        if start == len(head):
            list(sheet.rows())  # a fault may have cut the head short
            raise UserError(f"{path} has a header and no rows below it. Add a row for each image.")
        self.first_rows = [cells for _, cells in head[start:]]
        self._first_number = head[start][0]
        widths = Counter(map(filled_width, self.first_rows))
        if header_at is None:
            self.width = max(widths, key=lambda width: (widths[width], width))
            self._number, self.names = self._find_commented()
            return
        self._number, cells = head[header_at]
        # A column without a heading counts when the header leaves a place for it.
        self.width, self.names = len(cells), cells[: filled_width(cells)]
        if {*widths} == {len(self.names) + 1} and choices.rules.strict_reading:
            self._add_first_heading(path, self.first_rows[0])

    def name(self, position: int) -> str:
        """Return a column's heading, or else its position from 1."""
        return self.names[position] if position < len(self.names) and self.names[position] else str(position + 1)

    def body(self, image: int | None, label: int, find: Find, commented_out: list[int]) -> Iterator[Row]:
        """Yield the rows of data, padded to the full width, and note the numbers of comments that are as wide."""
        heading = self.names[label] if label < len(self.names) else None
        for number, cells in self.sheet.rows():
            if self.sheet.is_comment(cells):
                if not filled_width(cells) <= self.width <= len(cells) or number <= self._number:
                    continue
                # A file's name or a label may start with # too.
                if cells[0][1:2].isspace() or not (image is None or find(trim(cells[image]))):
                    if number >= self._first_number:
                        commented_out.append(number)
                    continue
            elif number < self._first_number:
                continue
            if len(cells) != self.width:
                if "".join(cells[self.width :]).strip():
                    raise ValueError(
                        f"row {number} has more cells than the table's {self.width} columns. "
                        "A value that holds the delimiter needs quotes around it"
                    )
                cells += [""] * (self.width - len(cells))  # noqa: PLW2901
            # Tables that were joined end to end repeat their header.
            if cells[label] != heading or list(map(trim, cells[: len(self.names)])) != self.names:
                yield number, cells

    def _find_unnamed(self, head: list[Row]) -> tuple[int | None, int]:
        """Return the indices of the header, if there is one, and of the first row of data."""
        start = next((index for index, (_, cells) in enumerate(head) if self._is_data(cells)), None)
        if start is None:
            widest = max(range(len(head)), key=lambda index: filled_width(head[index][1]))
            return widest, widest + 1
        if self._choices.infer_layout and (index := self._row_naming_files(head, start)) is not None:
            return index, index + 1
        later = {pair for _, cells in head[start:] for pair in enumerate(cells) if pair[1]}
        while start and filled_width(above := head[start - 1][1]) > 1:
            if not later & set(enumerate(above)) and not any(map(NUMBER.fullmatch, above)):
                return start - 1, start
            start -= 1  # data whose image is missing, which is reported later
        return None, start

    def _row_naming_files(self, head: list[Row], start: int) -> int | None:
        """Find a row that names the column of files. It is the header even if its other names are, say, 0 to 9."""
        below = head[min(start + 1, len(head) - 1)][1]
        for index in range(start, -1, -1):
            above = head[index][1]
            images = by_name(above[: len(below)], "image", self._choices.image_column)
            names_files = any(self._is_file(below[at]) and not self._is_file(above[at]) for at in images)
            if names_files and filled_width(above) >= filled_width(below):
                return index
        return None

    def _find_commented(self) -> Row:
        """Find a comment above the data that names its columns. Prose may use the same words, in other places."""
        width = self.width
        files = {at for row in self.first_rows for at, cell in enumerate(row[:width]) if cell and self._is_file(cell)}
        for number, cells in self.sheet.top:
            if number >= self._first_number or not self.sheet.is_comment(cells):
                continue
            names = [cells[0].lstrip("#/% "), *cells[1:]]
            names = names[1:] if not names[0] and filled_width(names) > width else names
            image, label = by_name(names[:width], "image"), by_name(names[:width], "label")
            is_aligned = filled_width(names) == width or (filled_width(names) > width and image and label)
            is_asked_for = self._choices.label_column in names
            if is_aligned and (files & set(image) if image and files else label or is_asked_for):
                return number, names[:width]
        return -1, []

    def _add_first_heading(self, path: Path, row: list[str]) -> None:
        """Mend a header that is one short, if it lacks the first heading. Each column would get its neighbour's."""
        image = by_name(self.names, "image")
        if image and self._is_file(row[image[0]]):
            return
        if not (self._is_file(row[image[0] + 1]) if image else all(map(is_flag, row[1:]))):
            raise UserError(
                f"{path} has {len(self.names)} headings for {len(self.names) + 1} columns, and "
                f"{self.names[0]!r} is above {row[0]!r}. Add the missing heading."
            )
        self.names.insert(0, "")
        self.width = len(self.names)

    def _is_data(self, cells: list[str]) -> bool:
        if filled_width(cells) > FEWEST_PIXELS and all_numbers(cells):
            return True
        fewest = 1 if self._choices.labelling.takes_lists and len(cells) > 1 else 2  # the label may be empty
        return sum(map(bool, cells)) >= fewest and any(map(self._is_file, filter(None, cells)))

    def _is_file(self, cell: str) -> bool:
        return has_image_extension(cell) or bool(self._find(cell))
