"""The samples that one table lists, split by split."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.config.paths import absolute
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.label_checks import TAKE_AS_CLASSES, is_flag, leave_out, truth_of
from trainer.datasets.manifest import Rows
from trainer.datasets.sources.layouts.split_lists import ListChoice, lists_beside
from trainer.datasets.sources.table.columns import Choices, named_header
from trainer.datasets.sources.table.formats import open_sheets
from trainer.datasets.sources.table.guessing import Columns, find_columns
from trainer.datasets.sources.table.labels import clean_cells, from_one_hot
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import Sheet, trim
from trainer.datasets.sources.table.search import ImageSearch
from trainer.datasets.sources.table.table import Table
from trainer.datasets.split_column import SplitValues, read_splits
from trainer.datasets.split_names import only_split_in, plain
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

OWN_HEADINGS = ["path", "label"]  # how the tables that we write begin
MOST_OTHERS = 100  # columns without a role that are kept, since one may tell the subject
MOST_LEFT_OUT = 0.05  # of the rows; more are likelier a class of their own than gaps
_TOTALS = ("total", "total:", "grand total", "sum", "合计", "总计")
_PRESENCE = re.compile(r"confidence|(is)?(present|positive)|presence|value")  # of the label in the same row


@dataclass
class TableReader(Choices):
    """Reads a data set's tables, the training one first. conf/dataset/csv.yaml explains the keys."""

    root: Path | None = None
    split_lists: ListChoice | None = "auto"
    split_values: SplitValues = None
    encoding: str | None = None
    sheet: str | int | None = None
    skip_unreadable: bool = False
    guess: str | None = None  # at the encoding, in place of the detector's

    def __post_init__(self) -> None:
        self.warnings: list[str] = []
        self.columns_used: dict[str, str] = {}
        self.label_names: list[str] | None = None  # of several columns that are not classes
        self.headings: list[str] = []  # of the first table's label columns
        self.is_alone = True  # no other table has a split
        self.delimiter = ""  # of the first table
        self._training_images: list[Any] = []

    def read(self, path: Path, default_split: str) -> dict[str, Rows]:
        bases = [absolute(self.root), path.parent] if self.root else [path.parent]
        finder = ImageFinder(bases, moved=self.rules.strict_reading)
        self.labelling = self.labelling.told(headings=self.headings)
        sheet = None if self.sheet is None else str(self.sheet)
        with open_sheets(path, self.encoding, sheet, self.guess, self.infer_layout) as sheets:
            columns = find_columns(path, sheets, self, finder)
            self._refuse_other_sheets(path, sheets, columns)
            table = self._collect(path, columns, finder)
        if columns.image is not None and table.images and table.images[-1].casefold() in _TOTALS:
            self.warnings.append(f"{path}: left out row {table.numbers[-1]}, which is a total.")
            table = table.take(range(len(table.images) - 1))
        self._join_labels(table, columns)
        if columns.group_is_guess and self.labelling.are_classes and table.groups and not _divides_classes(table):
            self.warnings.append(
                f"{path}: {columns.header.name(columns.group or 0)} does not group the split, since most classes "
                "have only one. dataset.group_column chooses the column."
            )
            columns, table.groups = replace(columns, group=None), []
        self._announce(path, columns)
        self._refuse_guessed_text(table, columns, finder)

        table = self._labelled(table, columns)
        table.splits = [default_split] * len(table.numbers)
        if cells := {name: clean_cells(table.others.pop(name)) for name in columns.split_names}:
            table.splits = read_splits(path, cells, self.split_values, table.numbers)
            table = table.take([at for at, split in enumerate(table.splits) if split])
        if table.groups or self.group_column != "auto" or not self.infer_layout:
            table.others = {}
        if columns.image is not None:
            self._find_images(table, columns, finder, default_split)
            table = table.without_repeats(self.labelling.are_classes, self.warnings)
            if self.is_alone and not columns.splits and self.split_lists:
                self._divide_by_lists(table, self.split_lists)
        parts = {
            split: table.take([at for at, each in enumerate(table.splits) if each == split])
            for split in filter(None, dict.fromkeys(table.splits))
        }
        if "train" in parts and columns.image is not None:
            self._training_images = parts["train"].images
        return {split: part.rows() for split, part in parts.items()}

    def _collect(self, path: Path, columns: Columns, finder: ImageFinder) -> Table:
        taken = {columns.image, *columns.pixels, *columns.labels}
        free = [at for at in range(columns.header.width) if at not in taken][:MOST_OTHERS]
        others: dict[int, list[str]] = {at: [] for at in (*free, *columns.splits, columns.group) if at is not None}
        table, comments = Table(path, {columns.header.name(at): cells for at, cells in others.items()}), list[int]()
        label_of = itemgetter(*columns.labels)
        distinct: dict[Any, Any] = {}  # so that a million one-hot rows share a few tuples
        for number, cells in columns.header.body(columns.image, columns.labels[0], finder.find_anywhere, comments):
            if columns.image is None:
                table.images.append(_numbers([cells[at] for at in columns.pixels], number))
            else:
                table.images.append(trim(cells[columns.image]))
            table.numbers.append(number)
            table.labels.append(distinct.setdefault(label := label_of(cells), label))
            for at, column in others.items():
                column.append(distinct.setdefault(cells[at], cells[at]))
        if columns.image is None and len({*map(len, table.images)}) > 1:
            raise ValueError("its rows do not all have the same number of pixels")
        if self.labelling.takes_lists and len(columns.labels) == 1 and columns.image is not None:
            self._drop_absent_labels(table)
        if comments:
            problem = f"{path}: left out {row_list(comments)}, for starting as a comment does."
            if len(comments) > 2 + MOST_LEFT_OUT * len(table.numbers):
                self.rules.doubt(f"{problem} Delete them, or set dataset.infer_layout=false if they are data.")
            self.warnings.append(problem)
        is_quoted = columns.header.names[:2] == OWN_HEADINGS and self.rules.strict_reading
        clean = partial(clean_cells, keep_thousands=self.infer_layout, quoted=is_quoted)
        if len(columns.labels) == 1:
            table.labels = clean(table.labels, keep_numbers=self.labelling.reads_numbers_itself)
        table.groups = [] if columns.group is None else clean(others[columns.group])
        return table

    def _labelled(self, table: Table, columns: Columns) -> Table:
        """Leave out the rows that have no label."""
        heading = listed(columns.label_names)
        labelled = table.take([at for at, label in enumerate(table.labels) if any(label) or self.labelling.takes_lists])
        if not any(labelled.labels):
            raise UserError(f"{table.path} has no label in {heading}. Add the labels.")
        if not (empty := sorted({*table.numbers} - {*labelled.numbers})):
            return table
        # A split whose labels are all secret tells nothing.
        splits = table.others[columns.split_names[0]] if columns.splits else [""] * len(table.numbers)
        used = {split for split, label in zip(splits, table.labels, strict=True) if label}
        gaps = sum(split in used for split in splits) - len(labelled.numbers)
        is_open = self.labelling.are_classes and "" not in self.rules.missing_labels
        if is_open and gaps > 2 + MOST_LEFT_OUT * len(table.numbers):
            self.rules.doubt(
                f"{table.path} has no label in {row_list(empty)}. If a blank is a class, or repeats the row above, "
                f"fill it in. Otherwise {leave_out(self.rules, [''])}."
            )
        self.warnings.append(f"{table.path}: left out {row_list(empty)}, for want of a label.")
        return labelled

    def _find_images(self, table: Table, columns: Columns, finder: ImageFinder, default_split: str) -> None:
        """Put each image's path in place of its cell, or None where the row is left out."""
        is_open, count = not columns.splits, len(table.numbers)
        search = ImageSearch(
            table.path,
            finder,
            table.images,
            table.numbers,
            splits=[only_split_in(table.path.stem) or default_split] * count if is_open else table.splits,
            labels=[""] * count if self.labelling.takes_lists else table.labels,
            infer=self.infer_layout,
            rules=self.rules,
            is_alone=self.is_alone,
            split_by_folder=is_open and self.split_column == "auto" and default_split == "train",
            taken=self._training_images,
        )
        table.images = search.paths(self.skip_unreadable, self.warnings)
        for at, split in search.moved.items():
            table.splits[at] = split
        if self.labelling.takes_lists and len(columns.labels) == 1:
            table.gather_repeats()

    def _divide_by_lists(self, table: Table, choice: ListChoice) -> None:
        """Hold out the rows that lists beside the table name. Beside one split's images, they name other files."""
        if choice == "auto" and only_split_in(f"{table.path.stem} {Path(table.images[0]).parent.name}"):
            return
        marks = lists_beside(table.path, table.images, self.split_values).marks(choice, self.warnings)
        for at, split in marks.items():
            table.splits[at] = split

    def _drop_absent_labels(self, table: Table) -> None:
        """Empty the labels of repeated rows that a further column, such as confidence, denies."""
        heading = next((name for name in table.others if _PRESENCE.fullmatch(plain(name))), None)
        if heading is None or len({*table.images}) == len(table.images):
            return
        if all(map(is_flag, distinct := {*table.others[heading]})):
            denials = {cell for cell in distinct if truth_of(cell) != 1}
            pairs = zip(table.labels, table.others[heading], strict=True)
            table.labels = ["" if cell in denials else label for label, cell in pairs]
        elif self.rules.check_labels:
            self.rules.doubt(
                f"{table.path}: {heading} may say whether an image has its row's label, but is not 0 or 1. Make it "
                f"so, or {TAKE_AS_CLASSES} to count every row."
            )

    def _join_labels(self, table: Table, columns: Columns) -> None:
        """Make one label of each row's label columns, which must be those of the first table."""
        path, names = table.path, columns.label_names
        if columns.header.names and not self.columns_used:
            self.headings = names
        is_guess = self.label_column == "auto" and columns.header.names and not columns.label_has_usual_name
        if is_guess and self.labelling.reads_numbers_itself and len(self.headings) == len(names) == 1:
            _refuse_other_columns(path, names, self.headings)
        if len(names) == 1 and not self.label_names:
            return
        if self.labelling.are_classes:
            table.labels = from_one_hot(
                path, table.labels, table.numbers, clean_cells(names, True), self.rules.check_labels
            )
            return
        first = self.label_names or (self.headings or ["1"] if self.columns_used else names)
        if len({*names}) < len(names):
            raise UserError(f"{path} has label columns of the same name: {listed(names)}. Rename or remove one.")
        _refuse_other_columns(path, names, first)
        in_order, as_written = itemgetter(*map(names.index, first)), self.labelling.reads_numbers_itself
        cleaned = {row: in_order(clean_cells(row, True, as_written)) for row in set(table.labels)}
        table.labels = [cleaned[row] for row in table.labels]
        self.label_names = first

    def _announce(self, path: Path, columns: Columns) -> None:
        """Note the columns that were used, and name the labels' unless their headings leave no choice."""
        roles: dict[str, list[Any]] = {"image": [columns.image], "label": columns.labels}
        roles |= {"split": columns.splits, "group": [columns.group]}
        used = {
            role: listed(map(columns.header.name, each)) for role, each in roles.items() if each and None not in each
        }
        self.columns_used = used | self.columns_used
        self.delimiter = self.delimiter or columns.header.sheet.delimiter
        are_flags = self.labelling.are_classes or self.labelling.takes_lists
        is_whole = are_flags and sum(map(bool, columns.header.names)) < len(columns.labels) + len(used)
        is_sure = columns.label_has_usual_name if len(columns.labels) == 1 else is_whole
        if columns.header.names and self.label_column == "auto" and not is_sure:
            self.warnings.append(
                f"{path}: took {used['label']} for the labels, under the header {listed(columns.header.names)}. "
                "dataset.label_column chooses them."
            )

    def _refuse_other_sheets(self, path: Path, sheets: list[Sheet], columns: Columns) -> None:
        """Stop if other worksheets list images too."""
        names = [
            each.name
            for each in sheets
            if each.name != columns.header.sheet.name
            if named_header(each.head, self) is not None or any(map(has_image_extension, each.head[-1][1]))
        ]
        if names:
            self.rules.doubt(
                f"{path} lists images on the sheets {listed([columns.header.sheet.name, *names])}. Choose one with "
                "dataset.sheet, or put all rows on one, with a column named split if the sheets are splits."
            )

    def _refuse_guessed_text(self, table: Table, columns: Columns, finder: ImageFinder) -> None:
        """Stop if a class's name, or a file that is not found, depends on an encoding that is a guess."""
        if not (encoding := columns.header.sheet.guessed_encoding):
            return
        names = columns.label_names
        if len(names) == 1 and (self.labelling.are_classes or self.labelling.takes_lists):
            names = list(dict.fromkeys(table.labels))
        if columns.image is not None:
            names += [cell for cell in table.images if not cell.isascii() and not finder.find_anywhere(cell)]
        known = {*"".join(self.labelling.known)}
        if doubtful := [name for name in names if not all(each.isascii() or each in known for each in name)]:
            self.rules.doubt(
                f"{table.path} is not UTF-8, so its encoding is a guess. As {encoding}, it has names such as "
                f"{listed(doubtful, 5)}. If they are right, set dataset.encoding={encoding}. Otherwise set it to the "
                "right one, such as gbk, big5, cp932, cp949, cp1251 or cp1252, or save the table as CSV UTF-8."
            )


def _refuse_other_columns(path: Path, names: list[str], first: list[str]) -> None:
    if sorted(names) != sorted(first):
        raise UserError(
            f"{path} has other label columns ({listed(names)}) than the first table ({listed(first)}). "
            "Give both the same headings, or name those that they share in dataset.label_column."
        )


def _divides_classes(table: Table) -> bool:
    """Tell whether classes have several groups. If groups are the classes by another name, none can be held out."""
    groups_in = Counter(label for label, _ in set(zip(table.labels, table.groups, strict=True)))
    return sum(count > 1 for count in groups_in.values()) * 2 >= len(groups_in)


def _numbers(cells: list[str], number: int) -> NDArray[np.float32]:
    cells = cells if len(cells) > 1 else cells[0].split()
    try:
        return np.array(cells, np.float32)
    except ValueError:
        pass
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    except ValueError as error:
        raise ValueError(f"row {number} has a pixel that is missing or is not a number ({error})") from error
