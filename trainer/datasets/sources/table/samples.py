"""The samples that one table lists, split by split."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainer.config.paths import absolute
from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.base import ArrayImages
from trainer.datasets.images.files import PathArray
from trainer.datasets.label_checks import is_flag, truth_of
from trainer.datasets.labels import CLASSES, Cells, Labelling
from trainer.datasets.manifest import Rows
from trainer.datasets.sources.table.columns import Choice, Choices, Columns
from trainer.datasets.sources.table.formats import open_sheets
from trainer.datasets.sources.table.guessing import find_columns
from trainer.datasets.sources.table.labels import clean_cells, from_one_hot, merge_spellings
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import trim
from trainer.datasets.sources.table.search import ImageSearch
from trainer.datasets.split_column import SplitValues, read_splits
from trainer.datasets.split_names import only_split_in, plain
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

OWN_HEADINGS = ["path", "label"]  # with which the tables begin that trainer writes
_TOTALS = ("total", "total:", "grand total", "sum", "合计", "总计")
_PRESENCE = re.compile(r"confidence|(is)?(present|positive)|presence|value")  # of the label in the same row


@dataclass
class _Table:
    """The cells of a table's rows, column by column. Reading refines them in place."""

    path: Path
    numbers: list[int] = field(default_factory=list)
    images: list[Any] = field(default_factory=list)  # names that become absolute paths, or rows of pixels
    labels: list[Any] = field(default_factory=list)  # text, or a tuple of it when several columns are not classes
    splits: list[Any] = field(default_factory=list)  # the cells of the split's columns, and then its name
    groups: list[str] = field(default_factory=list)  # empty without such a column

    def take(self, chosen: Sequence[int]) -> "_Table":
        if len(chosen) == len(self.numbers):
            return self
        columns: list[list[Any]] = [self.numbers, self.images, self.labels, self.splits, self.groups]
        return _Table(self.path, *(column and [column[at] for at in chosen] for column in columns))

    def rows(self) -> Rows:
        if isinstance(self.images[0], str):
            sources, groups = PathArray(self.images), self.groups or [""] * len(self.images)
            return Rows(sources, self.labels, groups=groups, table=self.path, numbers=self.numbers)
        flat = ArrayImages(np.stack(self.images)[:, :, None, None])  # the loader gives them their shape
        return Rows(flat, self.labels, groups=self.groups or None, table=self.path, numbers=self.numbers)


@dataclass
class TableReader:
    """Reads a data set's tables, the training one first. conf/dataset/csv.yaml explains the keys."""

    root: Path | None = None
    image_column: str | int = "auto"
    label_column: str | int | Annotated[list[str | int], Field(min_length=1)] = "auto"
    split_column: Choice = "auto"
    split_values: SplitValues = None
    group_column: Choice = "auto"
    encoding: str | None = None
    sheet: str | int | None = None
    skip_unreadable: bool = False
    infer_layout: bool = True
    labelling: Labelling = CLASSES
    rules: ReadingRules = DEFAULT_RULES
    guess: str | None = None  # at the encoding, in place of the detector's

    def __post_init__(self) -> None:
        self.warnings: list[str] = []
        self.columns_used: dict[str, str] = {}
        self.label_names: list[str] | None = None  # of several columns that are not classes
        self.headings: list[str] = []  # of the first table's label columns
        self._training_images: list[Any] = []

    def read(self, path: Path, default_split: str) -> dict[str, Rows]:
        finder = ImageFinder([absolute(self.root), path.parent] if self.root else [path.parent])
        labelling, sheet = self.labelling.told(headings=self.headings), None if self.sheet is None else str(self.sheet)
        choices = Choices(
            self.image_column, self.label_column, self.split_column, self.group_column, labelling, self.rules
        )
        with open_sheets(path, self.encoding, sheet, self.guess, self.infer_layout) as sheets:
            columns = find_columns(path, sheets, choices, finder, self.infer_layout)
            table = self._collect(path, columns, finder)
        if columns.image is not None and table.images and table.images[-1].casefold() in _TOTALS:
            self.warnings.append(f"{path}: left out row {table.numbers[-1]}, which is a total.")
            table = table.take(range(len(table.images) - 1))
        self._join_labels(table, columns)
        if columns.group_is_guess and self.labelling.are_classes and table.groups and not _divides_classes(table):
            self.warnings.append(
                f"{path}: {columns.name(columns.group or 0)} does not group the split, since most classes have only "
                "one. dataset.group_column chooses the column."
            )
            columns, table.groups = replace(columns, group=None), []
        self._announce(table, columns, [each.name for each in sheets if each.name != columns.sheet.name])

        table = self._labelled(table, listed(map(columns.name, columns.labels)))
        if columns.splits:
            cells = dict(
                zip(map(columns.name, columns.splits), map(clean_cells, zip(*table.splits, strict=True)), strict=True)
            )
            table.splits = read_splits(path, cells, self.split_values, table.numbers)
            table = table.take([at for at, split in enumerate(table.splits) if split])
        else:
            table.splits = [default_split] * len(table.numbers)
        if self.labelling.are_classes:
            table.labels = merge_spellings(path, table.labels, table.numbers, self.rules.similar_labels, self.warnings)
        if columns.image is not None:
            self._find_images(table, columns, finder, default_split)
            table = self._without_repeats(table)
        parts = {
            split: table.take([at for at, each in enumerate(table.splits) if each == split])
            for split in dict.fromkeys(table.splits)
        }
        if "train" in parts and columns.image is not None:
            self._training_images = parts["train"].images
        return {split: part.rows() for split, part in parts.items()}

    def _collect(self, path: Path, columns: Columns, finder: ImageFinder) -> _Table:
        table, comments, presences = _Table(path), list[int](), list[str]()
        named = (at for at, name in enumerate(columns.header) if _PRESENCE.fullmatch(plain(name)))
        is_long = self.labelling.takes_lists and len(columns.labels) == 1 and columns.image is not None
        presence = next((at for at in named if is_long and at not in columns.labels), None)
        others = (columns.group, table.groups), (presence, presences)
        wanted = [(at, column) for at, column in others if at is not None]
        label_of = itemgetter(*columns.labels)
        distinct: dict[Any, Any] = {}  # so that a million one-hot rows share a few tuples
        for number, cells in columns.body(finder.find_anywhere, comments):
            if columns.image is None:
                table.images.append(_numbers([cells[at] for at in columns.pixels], number))
            else:
                table.images.append(trim(cells[columns.image]))
            table.numbers.append(number)
            table.labels.append(distinct.setdefault(label := label_of(cells), label))
            table.splits.append(distinct.setdefault(split := tuple(cells[at] for at in columns.splits), split))
            for at, column in wanted:
                column.append(cells[at])
        if presence is not None and len({*table.images}) < len(table.images):
            table.labels = self._present(f"{path}: {columns.name(presence)}", table.labels, presences)
        if comments:
            self.warnings.append(f"{path}: left out {row_list(comments)}, for starting as a comment does.")
        clean = partial(clean_cells, keep_thousands=self.infer_layout, quoted=columns.header[:2] == OWN_HEADINGS)
        if len(columns.labels) == 1:
            table.labels = clean(table.labels, keep_numbers=self.labelling.reads_numbers_itself)
        table.groups = clean(table.groups)
        return table

    def _labelled(self, table: _Table, heading: str) -> _Table:
        """Leave out the rows that have no label."""
        if not any(table.labels):
            raise UserError(f"{table.path} has no label in its column {heading}. Add the labels.")
        labelled = table.take([at for at, label in enumerate(table.labels) if any(label) or self.labelling.takes_lists])
        if not labelled.numbers:
            raise UserError(f"{table.path} has no label in its columns {heading}. Add the labels.")
        if empty := sorted({*table.numbers} - {*labelled.numbers}):
            self.warnings.append(f"{table.path}: left out {row_list(empty)}, for want of a label.")
        return labelled

    def _find_images(self, table: _Table, columns: Columns, finder: ImageFinder, default_split: str) -> None:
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
            split_by_folder=is_open and self.split_column == "auto" and default_split == "train",
            taken=self._training_images,
        )
        table.images = search.paths(self.skip_unreadable, self.warnings)
        for at, split in search.moved.items():
            table.splits[at] = split
        if self.labelling.takes_lists and len(columns.labels) == 1:
            _gather_repeats(table)

    def _present(self, subject: str, labels: list[str], cells: list[str]) -> list[str]:
        """Return the labels of repeated rows, without those that a further column denies."""
        if not all(map(is_flag, distinct := {*cells})):
            self.warnings.append(f"{subject} is not 0 or 1, so every row counts. Remove the rows of absent labels.")
            return labels
        if denials := {cell for cell in distinct if truth_of(cell) != 1}:
            self.warnings.append(f"{subject} says which labels an image has. All without a 1 are taken as absent.")
        return ["" if cell in denials else label for label, cell in zip(labels, cells, strict=True)]

    def _join_labels(self, table: _Table, columns: Columns) -> None:
        """Make one label of each row's label columns, which must be those of the first table."""
        path, names = table.path, list(map(columns.name, columns.labels))
        if columns.header and not self.columns_used:
            self.headings = names
        is_guess = self.label_column == "auto" and columns.header and not columns.label_has_usual_name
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

    def _announce(self, table: _Table, columns: Columns, other_sheets: list[str]) -> None:
        """Note the columns that were used, and warn of each guess."""
        path = table.path
        roles = {"image": [columns.image], "label": columns.labels, "split": columns.splits, "group": [columns.group]}
        used = {role: listed(map(columns.name, each)) for role, each in roles.items() if each and None not in each}
        self.columns_used = used | self.columns_used
        if encoding := columns.sheet.guessed_encoding:
            shown = listed(sorted(set(map(str, table.labels)) - {""}, key=lambda label: (label.isascii(), label)), 5)
            self.warnings.append(
                f"{path} is not UTF-8, and was read as {encoding}, which gives labels such as {shown}. "
                "If they look wrong, set dataset.encoding."
            )
        if (
            columns.header
            and self.label_column == "auto"
            and len(columns.labels) == 1
            and not columns.label_has_usual_name
        ):
            self.warnings.append(
                f"{path}: took {listed(map(repr, columns.header))} for the header, and {used['label']!r} for the "
                "label. dataset.label_column chooses the column."
            )
        is_guess = self.label_column == "auto" and len(columns.labels) > 1 and not self.labelling.are_classes
        has_more = sum(map(bool, columns.header)) >= len(columns.labels) + len(used)
        if is_guess and (has_more or not self.labelling.takes_lists):
            self.warnings.append(f"{path}: took {used['label']} for the labels. dataset.label_column chooses them.")
        if other_sheets:
            self.warnings.append(
                f"{path}: read the sheet {columns.sheet.name}, and not {listed(other_sheets)}. "
                "dataset.sheet chooses another."
            )

    def _without_repeats(self, table: _Table) -> _Table:
        """Keep the rows whose image was found, and is not listed earlier in the same split."""
        path, labels, numbers, splits = table.path, table.labels, table.numbers, table.splits
        first_seen: dict[str, int] = {}
        later_splits: set[tuple[str, str]] = set()
        kept, repeated, conflicts = [], [], []
        for at, image in enumerate(table.images):
            if image is None:
                continue
            first = first_seen.setdefault(image, at)
            if first == at:
                kept.append(at)
            elif labels[first] != labels[at]:
                both = " and ".join(f"{labels[each]!r} in row {numbers[each]}" for each in (first, at))
                conflicts.append(f"{Path(image).name} is {both}")
            elif splits[first] == splits[at] or (image, splits[at]) in later_splits:
                repeated.append(numbers[at])
            else:
                later_splits.add((image, splits[at]))
                kept.append(at)
        if conflicts:
            other = ", or set objective=multilabel" if self.labelling.are_classes else ""
            raise UserError(
                f"{path} gives an image two labels: {listed(conflicts, 10, '; ')}. Keep one row for each{other}."
            )
        if repeated:
            self.warnings.append(f"{path}: left out {row_list(repeated)}, for repeating an earlier row's image.")
        return table.take(kept)


def _refuse_other_columns(path: Path, names: list[str], first: list[str]) -> None:
    if sorted(names) != sorted(first):
        raise UserError(
            f"{path} has other label columns ({listed(names)}) than the first table ({listed(first)}). "
            "Give both the same headings, or name those that they share in dataset.label_column."
        )


def _gather_repeats(table: _Table) -> None:
    """Give an image's first row the labels of its others in the same split, and take the image from those."""
    places = defaultdict(list)
    for at, image in enumerate(table.images):
        places[image, table.splits[at]].append(at)
    for (image, _), (first, *others) in places.items():
        if image and len(cells := {table.labels[at] for at in (first, *others)}) > 1:
            table.labels[first] = Cells(tuple(sorted(cells)))
            for at in others:
                table.images[at] = None


def _divides_classes(table: _Table) -> bool:
    """Tell whether classes have several groups. If groups are the classes by another name, none can be held out."""
    groups_in = Counter(label for label, _ in set(zip(table.labels, table.groups, strict=True)))
    return sum(count > 1 for count in groups_in.values()) * 2 >= len(groups_in)


def _numbers(cells: list[str], number: int) -> NDArray[np.float32]:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        pass
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    except ValueError as error:
        raise ValueError(f"row {number} has a pixel that is missing or is not a number ({error})") from error
