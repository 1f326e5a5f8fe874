"""The rows of one table while they are being read, and what becomes of those that repeat an image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainer.datasets.base import ArrayImages
from trainer.datasets.images.files import PathArray
from trainer.datasets.label_checks import essence
from trainer.datasets.labels import Cells
from trainer.datasets.manifest import Rows
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list


@dataclass
class Table:
    """The cells of a table's rows, column by column. Reading refines them in place."""

    path: Path
    others: dict[str, list[str]]  # the columns besides the image and the label, by heading
    numbers: list[int] = field(default_factory=list)
    images: list[Any] = field(default_factory=list)  # names that become absolute paths, or rows of pixels
    labels: list[Any] = field(default_factory=list)  # text, or a tuple of it when several columns are not classes
    splits: list[Any] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)  # empty without such a column

    def take(self, chosen: Sequence[int]) -> "Table":
        def taken(column: list[Any]) -> list[Any]:
            return column and [column[at] for at in chosen]

        if len(chosen) == len(self.numbers):
            return self
        others = {heading: taken(cells) for heading, cells in self.others.items()}
        return Table(self.path, others, *map(taken, (self.numbers, self.images, self.labels, self.splits, self.groups)))

    def rows(self) -> Rows:
        facts: dict[str, Any] = {"columns": self.others, "table": self.path, "numbers": self.numbers}
        if isinstance(self.images[0], str):
            return Rows(PathArray(self.images), self.labels, groups=self.groups or [""] * len(self.images), **facts)
        flat = ArrayImages(np.stack(self.images)[:, :, None, None])  # the loader gives them their shape
        return Rows(flat, self.labels, groups=self.groups or None, **facts)

    def gather_repeats(self) -> None:
        """Give an image's first row the labels of its others in the same split, and take the image from those."""
        places = defaultdict(list)
        for at, image in enumerate(self.images):
            places[image, self.splits[at]].append(at)
        for (image, _), (first, *others) in places.items():
            if image and len(cells := {self.labels[at] for at in (first, *others)}) > 1:
                self.labels[first] = Cells(tuple(sorted(cells)))
                for at in others:
                    self.images[at] = None

    def without_repeats(self, are_classes: bool, warnings: list[str]) -> "Table":
        """Keep the rows whose image was found, and is not listed earlier in the same split."""
        labels, numbers = self.labels, self.numbers
        first_seen: dict[str, int] = {}
        kept: dict[tuple[str, str], int] = {}
        repeated, conflicts = [], []
        for at, image in enumerate(self.images):
            if image is None:
                continue
            first = first_seen.setdefault(image, at)
            if first != at and essence(str(labels[first])) != essence(str(labels[at])):
                both = " and ".join(f"{labels[each]!r} in row {numbers[each]}" for each in (first, at))
                conflicts.append(f"{Path(image).name} is {both}")
            elif kept.setdefault((image, self.splits[at]), at) != at:
                repeated.append(numbers[at])
        if conflicts:
            other = ", or set objective=multilabel" if are_classes else ""
            raise UserError(
                f"{self.path} gives an image two labels: {listed(conflicts, 10, '; ')}. Keep one row for each{other}."
            )
        if repeated:
            warnings.append(f"{self.path}: left out {row_list(repeated)}, for repeating an earlier row's image.")
        return self.take(list(kept.values()))
