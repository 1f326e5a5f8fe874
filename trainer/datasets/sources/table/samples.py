"""The samples that one table lists, split by split."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.label_checks import is_flag, truth_of
from trainer.datasets.labels import CLASSES, Cells, Labelling
from trainer.datasets.sources.table.columns import Choices, Columns, plain
from trainer.datasets.sources.table.formats import open_sheets
from trainer.datasets.sources.table.guessing import find_columns
from trainer.datasets.sources.table.labels import SimilarLabels, clean_cells, from_one_hot, merge_spellings, read_splits
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import trim
from trainer.datasets.sources.table.search import ImageSearch
from trainer.datasets.split_names import only_split_in
from trainer.errors import UserError
from trainer.reporting.spreadsheet import from_text
from trainer.reporting.text import listed, row_list

OWN_HEADINGS = ["path", "label", "split", "group"]
_TOTALS = ("total", "total:", "grand total", "sum", "合计", "总计")
_PRESENCE = re.compile(r"confidence|(is)?(present|positive)|presence|value")  # of the label in the same row


@dataclass(frozen=True)
class Samples:
    images: list[Any]  # absolute paths, or rows of pixels
    labels: list[Any]  # text, or a tuple of it when several columns are not classes
    groups: list[str] | None
    numbers: list[int]  # of their rows in the table
    table: Path

    def take(self, chosen: list[int]) -> "Samples":
        if len(chosen) == len(self.images):
            return self
        groups = None if self.groups is None else [self.groups[at] for at in chosen]
        images, labels = [self.images[at] for at in chosen], [self.labels[at] for at in chosen]
        return Samples(images, labels, groups, [self.numbers[at] for at in chosen], self.table)


@dataclass
class TableReader:
    root: Path | None = None
    choices: Choices = field(default_factory=Choices)
    encoding: str | None = None
    sheet: str | None = None
    similar_labels: SimilarLabels = "refuse"
    skip_missing: bool = False
    labelling: Labelling = CLASSES
    infer_layout: bool = False
    check_labels: bool = True
    guess: str | None = None  # at the encoding, in place of the detector's
    warnings: list[str] = field(default_factory=list)
    columns_used: dict[str, str] = field(default_factory=dict)
    label_names: list[str] | None = None  # of several columns that are not classes
    headings: list[str] = field(default_factory=list)  # of the first table's label columns
    training_images: list[Any] = field(default_factory=list)

    def read(self, path: Path, default_split: str) -> dict[str, Samples]:
        finder = ImageFinder([self.root, path.parent] if self.root else [path.parent])
        with open_sheets(path, self.encoding, self.sheet, self.guess, self.infer_layout) as sheets:
            choices = replace(self.choices, labelling=self.labelling.told(headings=self.headings))
            columns = find_columns(path, sheets, choices, finder, self.infer_layout)
            samples, split_cells = self._collect(path, columns, finder)
        heading = listed(map(columns.name, columns.labels))
        if columns.header and not self.columns_used:
            self.headings = list(map(columns.name, columns.labels))

        if columns.image is not None and samples.images and samples.images[-1].casefold() in _TOTALS:
            self.warnings.append(f"{path}: left out row {samples.numbers[-1]}, which is a total.")
            samples = samples.take(list(range(len(samples.images) - 1)))
        is_other = self.choices.label == "auto" and columns.header and not columns.label_has_usual_name
        if is_other and self.labelling.reads_numbers_itself and len(self.headings) == len(columns.labels) == 1:
            _refuse_other_columns(path, [columns.name(columns.labels[0])], self.headings)
        if len(columns.labels) > 1 or self.label_names:
            self._join_labels(path, samples, list(map(columns.name, columns.labels)))
        is_guess = columns.group_is_guess and self.labelling.are_classes
        if is_guess and columns.group is not None and not _divides_classes(samples):
            self.warnings.append(
                f"{path}: {columns.name(columns.group)} does not group the split, since most classes have only one. "
                "dataset.group_column chooses the column."
            )
            columns, samples = replace(columns, group=None), replace(samples, groups=None)
        self._announce(path, columns, [each.name for each in sheets if each.name != columns.sheet.name], samples)
        if not any(samples.labels):
            raise UserError(f"{path} has no label in its column {heading}. Add the labels.")
        labelled = [at for at, label in enumerate(samples.labels) if any(label) or self.labelling.takes_lists]
        if empty := sorted({*samples.numbers} - {samples.numbers[at] for at in labelled}):
            self.warnings.append(f"{path}: left out {row_list(empty)}, for want of a label.")
        if not labelled:
            raise UserError(f"{path} has no label in its columns {heading}. Add the labels.")
        samples = samples.take(labelled)
        splits = [default_split] * len(labelled)
        if columns.split is not None:
            splits = read_splits(path, [split_cells[at] for at in labelled], samples.numbers, columns.split_values)
        if self.labelling.are_classes:
            samples.labels[:] = merge_spellings(
                path, samples.labels, samples.numbers, self.similar_labels, self.warnings
            )

        kept: range | list[int] = range(len(labelled))
        if columns.image is not None:
            is_open = columns.split is None
            search = ImageSearch(
                path,
                finder,
                samples.images,
                samples.numbers,
                splits=[only_split_in(path.stem) or default_split] * len(splits) if is_open else splits,
                labels=[""] * len(splits) if self.labelling.takes_lists else samples.labels,
                infer=self.infer_layout,
                split_by_folder=is_open and self.choices.split == "auto" and default_split == "train",
                taken=self.training_images,
            )
            samples.images[:] = search.paths(self.skip_missing, self.warnings)
            for at, split in search.moved.items():
                splits[at] = split
            if self.labelling.takes_lists and len(columns.labels) == 1:
                _gather_repeats(samples, splits)
            kept = self._without_repeats(path, samples, splits)
        by_split = defaultdict(list)
        for at in kept:
            by_split[splits[at]].append(at)
        found = {split: samples.take(chosen) for split, chosen in by_split.items()}
        if "train" in found and columns.image is not None:
            self.training_images = found["train"].images
        return found

    def _collect(self, path: Path, columns: Columns, finder: ImageFinder) -> tuple[Samples, list[str]]:
        """Every row's cells, and apart from them those of the split column."""
        images: list[Any] = []
        comments: list[int] = []
        numbers, labels, splits, groups, presences = [], [], [], [], []
        named = (at for at, name in enumerate(columns.header) if _PRESENCE.fullmatch(plain(name)))
        is_long = self.labelling.takes_lists and len(columns.labels) == 1 and columns.image is not None
        presence = next((at for at in named if is_long and at not in columns.labels), None)
        pixels_of = itemgetter(*columns.pixels) if columns.pixels else None
        label_of = itemgetter(*columns.labels)
        distinct: dict[Any, Any] = {}  # so that a million one-hot rows share a few tuples
        for number, cells in columns.body(finder.find_anywhere, comments):
            if columns.image is not None:
                images.append(trim(cells[columns.image]))
            elif pixels_of:
                images.append(_numbers(pixels_of(cells), number))
            numbers.append(number)
            labels.append(distinct.setdefault(label := label_of(cells), label))
            if columns.split is not None:
                splits.append(cells[columns.split])
            if columns.group is not None:
                groups.append(cells[columns.group])
            if presence is not None:
                presences.append(cells[presence])
        if presence is not None and len({*images}) < len(images):
            labels = self._present(f"{path}: {columns.name(presence)}", labels, presences)
        if comments:
            self.warnings.append(f"{path}: left out {row_list(comments)}, for starting as a comment does.")
        if (
            columns.header == OWN_HEADINGS
        ):  # as task=check wrote it, where a spreadsheet must not take text for a formula
            labels, groups = (
                list(map(from_text, labels)) if len(columns.labels) == 1 else labels,
                list(map(from_text, groups)),
            )
        clean = partial(clean_cells, keep_thousands=self.infer_layout)
        labels = labels if len(columns.labels) > 1 else clean(labels, keep_numbers=self.labelling.reads_numbers_itself)
        return Samples(images, labels, None if columns.group is None else clean(groups), numbers, path), clean_cells(
            splits
        )

    def _present(self, subject: str, labels: list[str], cells: list[str]) -> list[str]:
        """The labels of repeated rows, without those that a further column denies."""
        if not all(map(is_flag, distinct := {*cells})):
            self.warnings.append(f"{subject} is not 0 or 1, so every row counts. Remove the rows of absent labels.")
            return labels
        if denials := {cell for cell in distinct if truth_of(cell) != 1}:
            self.warnings.append(f"{subject} says which labels an image has. All without a 1 are taken as absent.")
        return ["" if cell in denials else label for label, cell in zip(labels, cells, strict=True)]

    def _join_labels(self, path: Path, samples: Samples, names: list[str]) -> None:
        if self.labelling.are_classes:
            samples.labels[:] = from_one_hot(
                path, samples.labels, samples.numbers, clean_cells(names, True), self.check_labels
            )
            return
        first = self.label_names or (self.headings or ["1"] if self.columns_used else names)
        if len({*names}) < len(names):
            raise UserError(f"{path} has label columns of the same name: {listed(names)}. Rename or remove one.")
        _refuse_other_columns(path, names, first)
        in_order, as_written = itemgetter(*map(names.index, first)), self.labelling.reads_numbers_itself
        cleaned = {row: in_order(clean_cells(row, True, as_written)) for row in set(samples.labels)}
        samples.labels[:] = [cleaned[row] for row in samples.labels]
        self.label_names = first

    def _announce(self, path: Path, columns: Columns, other_sheets: list[str], samples: Samples) -> None:
        roles = {"image": columns.image, "label": columns.labels[0], "split": columns.split, "group": columns.group}
        used = {role: columns.name(at) for role, at in roles.items() if at is not None}
        used["label"] = listed(map(columns.name, columns.labels))
        self.columns_used = used | self.columns_used
        if encoding := columns.sheet.guessed_encoding:
            shown = listed(sorted(set(map(str, samples.labels)) - {""}, key=lambda label: (label.isascii(), label)), 5)
            self.warnings.append(
                f"{path} is not UTF-8, and was read as {encoding}, which gives labels such as {shown}. "
                "If they look wrong, set dataset.encoding."
            )
        if (
            columns.header
            and self.choices.label == "auto"
            and len(columns.labels) == 1
            and not columns.label_has_usual_name
        ):
            self.warnings.append(
                f"{path}: took {listed(map(repr, columns.header))} for the header, and {used['label']!r} for the "
                "label. dataset.label_column chooses the column."
            )
        is_guess = self.choices.label == "auto" and len(columns.labels) > 1 and not self.labelling.are_classes
        has_more = sum(map(bool, columns.header)) >= len(columns.labels) + len(used)
        if is_guess and (has_more or not self.labelling.takes_lists):
            self.warnings.append(f"{path}: took {used['label']} for the labels. dataset.label_column chooses them.")
        if other_sheets:
            self.warnings.append(
                f"{path}: read the sheet {columns.sheet.name}, and not {listed(other_sheets)}. "
                "dataset.sheet chooses another."
            )

    def _without_repeats(self, path: Path, samples: Samples, splits: list[str]) -> list[int]:
        """The samples whose image was found, and is not listed earlier in the same split."""
        labels, numbers = samples.labels, samples.numbers
        first_seen: dict[str, int] = {}
        later_splits: set[tuple[str, str]] = set()
        kept, repeated, conflicts = [], [], []
        for at, image in enumerate(samples.images):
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
            other = ", or set objective=multilabel" * self.labelling.are_classes
            raise UserError(
                f"{path} gives an image two labels: {listed(conflicts, 10, '; ')}. Keep one row for each{other}."
            )
        if repeated:
            self.warnings.append(f"{path}: left out {row_list(repeated)}, for repeating an earlier row's image.")
        return kept


def _refuse_other_columns(path: Path, names: list[str], first: list[str]) -> None:
    if sorted(names) != sorted(first):
        raise UserError(
            f"{path} has other label columns ({listed(names)}) than the first table ({listed(first)}). "
            "Give both the same headings, or name those that they share in dataset.label_column."
        )


def _gather_repeats(samples: Samples, splits: list[str]) -> None:
    """Give an image's first row the labels of its others in the same split, and take the image from those."""
    places = defaultdict(list)
    for at, image in enumerate(samples.images):
        places[image, splits[at]].append(at)
    for (image, _), (first, *others) in places.items():
        if image and len(cells := {samples.labels[at] for at in (first, *others)}) > 1:
            samples.labels[first] = Cells(tuple(sorted(cells)))
            for at in others:
                samples.images[at] = None


def _divides_classes(samples: Samples) -> bool:
    """False when the groups are the classes by another name, so that none could be held out."""
    groups_in = Counter(label for label, _ in set(zip(samples.labels, samples.groups or (), strict=True)))
    return sum(count > 1 for count in groups_in.values()) * 2 >= len(groups_in)


def _numbers(cells: tuple[str, ...], number: int) -> NDArray[np.float32]:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        pass
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    except ValueError as error:
        raise ValueError(f"row {number} has a pixel that is missing or is not a number ({error})") from error
