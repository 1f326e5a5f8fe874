"""The samples that one table lists, split by split."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.labels import CLASSES, Labelling
from trainer.datasets.sources.table.columns import Choices, Columns, find_columns
from trainer.datasets.sources.table.labels import SimilarLabels, clean_cells, merge_spellings, read_splits
from trainer.datasets.sources.table.paths import ImageFinder
from trainer.datasets.sources.table.rows import open_sheets, trim
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

_TOTALS = ("total", "total:", "grand total", "sum", "合计", "总计")


@dataclass(frozen=True)
class Samples:
    images: list[Any]  # absolute paths, or rows of pixels
    labels: list[str]
    groups: list[str] | None
    numbers: list[int]  # of their rows in the table

    def take(self, chosen: list[int]) -> "Samples":
        if len(chosen) == len(self.images):
            return self
        groups = None if self.groups is None else [self.groups[at] for at in chosen]
        images, labels = [self.images[at] for at in chosen], [self.labels[at] for at in chosen]
        return Samples(images, labels, groups, [self.numbers[at] for at in chosen])


@dataclass
class TableReader:
    root: Path | None = None
    choices: Choices = field(default_factory=Choices)
    encoding: str | None = None
    sheet: str | None = None
    similar_labels: SimilarLabels = "refuse"
    skip_missing: bool = False
    labelling: Labelling = CLASSES
    guess: str | None = None  # at the encoding, in place of the detector's
    has_guessed: bool = False
    warnings: list[str] = field(default_factory=list)
    columns_used: dict[str, str] = field(default_factory=dict)

    def read(self, path: Path, default_split: str) -> dict[str, Samples]:
        finder = ImageFinder([self.root, path.parent] if self.root else [path.parent])
        with open_sheets(path, self.encoding, self.sheet, self.guess) as sheets:
            self.has_guessed |= bool(sheets[0].guessed_encoding)
            columns = find_columns(path, sheets, self.choices, finder)
            samples, split_cells = _collect(columns)
        self._announce(path, columns, [each.name for each in sheets if each.name != columns.sheet.name], samples)

        if columns.image is not None and samples.images and samples.images[-1].casefold() in _TOTALS:
            self.warnings.append(f"{path}: left out row {samples.numbers[-1]}, which is a total.")
            samples = samples.take(list(range(len(samples.images) - 1)))
        labelled = [at for at, label in enumerate(samples.labels) if label]
        if not labelled:
            raise UserError(f"{path} has no label in its column {columns.name(columns.label)}. Add the labels.")
        if empty := [number for number, label in zip(samples.numbers, samples.labels, strict=True) if not label]:
            self.warnings.append(f"{path}: left out {row_list(empty)}, for want of a label.")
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
            samples.images[:] = self._find_images(path, samples, finder)
            kept = self._without_repeats(path, samples, splits)
        by_split = defaultdict(list)
        for at in kept:
            by_split[splits[at]].append(at)
        return {split: samples.take(chosen) for split, chosen in by_split.items()}

    def _announce(self, path: Path, columns: Columns, other_sheets: list[str], samples: Samples) -> None:
        roles = {"image": columns.image, "label": columns.label, "split": columns.split, "group": columns.group}
        used = {role: columns.name(at) for role, at in roles.items() if at is not None}
        self.columns_used = used | self.columns_used
        if encoding := columns.sheet.guessed_encoding:
            shown = listed(sorted(set(samples.labels) - {""}, key=lambda label: (label.isascii(), label)), 5)
            self.warnings.append(
                f"{path} is not UTF-8, and was read as {encoding}, which gives labels such as {shown}. "
                "If they look wrong, set dataset.encoding."
            )
        if columns.header and self.choices.label == "auto" and not columns.label_has_usual_name:
            self.warnings.append(
                f"{path}: took {listed(map(repr, columns.header))} for the header, and {used['label']!r} for the "
                "label. dataset.label_column chooses the column."
            )
        if other_sheets:
            self.warnings.append(
                f"{path}: read the sheet {columns.sheet.name}, and not {listed(other_sheets)}. "
                "dataset.sheet chooses another."
            )

    def _find_images(self, path: Path, samples: Samples, finder: ImageFinder) -> list[str | None]:
        paths: list[str | None] = []
        missing = []
        for number, cell in zip(samples.numbers, samples.images, strict=True):
            found = finder.find(cell)
            if len(found) > 1:
                raise UserError(f"{path}, row {number}: {cell!r} could be {listed(found)}. Write the file's full name.")
            if not found:
                missing.append((number, cell))
            paths.append(found[0] if found else None)
        if not missing:
            return paths
        problem = (
            f"{path}: {len(missing):,} of {len(paths):,} images are not in {listed(finder.bases, 2, ' or ')}: "
            f"{listed((f'{cell!r} (row {number})' for number, cell in missing), 20)}."
        )
        if len(missing) == len(paths):
            likely = listed(finder.folders_with(missing[0][1]), 3, " or ")
            raise UserError(
                f"{problem} Set dataset.root to the folder of the images{likely and f', such as {likely}'}."
            )
        if not self.skip_missing:
            raise UserError(f"{problem} Fix those rows, or set dataset.skip_unreadable=true to leave them out.")
        self.warnings.append(f"{problem} They are left out.")
        return paths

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
            raise UserError(f"{path} gives an image two labels: {listed(conflicts, 10, '; ')}. Keep one row for each.")
        if repeated:
            self.warnings.append(f"{path}: left out {row_list(repeated)}, for repeating an earlier row's image.")
        return kept


def _collect(columns: Columns) -> tuple[Samples, list[str]]:
    """Every row's cells, and apart from them those of the split column."""
    images: list[Any] = []
    numbers, labels, splits, groups = [], [], [], []
    pixels_of = itemgetter(*columns.pixels) if columns.pixels else None
    for number, cells in columns.body():
        if columns.image is not None:
            images.append(trim(cells[columns.image]))
        elif pixels_of:
            images.append(_numbers(pixels_of(cells), number))
        numbers.append(number)
        labels.append(cells[columns.label])
        if columns.split is not None:
            splits.append(cells[columns.split])
        if columns.group is not None:
            groups.append(cells[columns.group])
    samples = Samples(images, clean_cells(labels), None if columns.group is None else clean_cells(groups), numbers)
    return samples, clean_cells(splits)


def _numbers(cells: tuple[str, ...], number: int) -> NDArray[np.float32]:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        pass
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    except ValueError as error:
        raise ValueError(f"row {number} has a pixel that is missing or is not a number ({error})") from error
