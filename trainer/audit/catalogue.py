"""The images of all splits under one numbering: training first, test last."""

import numpy as np
from numpy.typing import NDArray

from trainer.datasets import Data, Labelling
from trainer.datasets.base import Indices, Pixels
from trainer.datasets.corrections import TRAINING, Correction, digests_as_text
from trainer.datasets.names import Names, Place


class Catalogue:
    def __init__(self, data: Data, labelling: Labelling, *, test_labels: bool = False) -> None:
        self._scope, self._digest_of = "" if test_labels else TRAINING, digests_as_text(data)
        self.scored = "test" if data.test else "val"  # the split that a run's score comes from
        self.data, self.labelling, self.names = data, labelling, Names(data)
        self._splits = list(data.splits.items())
        rows = [np.sort(split.rows) for _, split in self._splits]
        self._rows, self._parts = np.concatenate(rows), np.repeat(np.arange(len(rows)), list(map(len, rows)))
        self.labels = np.concatenate([split.labels[each] for (_, split), each in zip(self._splits, rows, strict=True)])
        self.runs_user_code = any(split.images.runs_user_code for _, split in self._splits)

    def __len__(self) -> int:
        return len(self._rows)

    def is_in(self, split: str) -> NDArray[np.bool_]:
        return np.array([name == split for name, _ in self._splits])[self._parts]

    def numbers(self, split: str, rows: Indices) -> Indices:
        """Return the catalogue's numbers for these rows of a split's images."""
        own = np.flatnonzero(self.is_in(split))
        return own[np.searchsorted(self._rows[own], rows)]

    def split(self, image: int) -> str:
        return self._splits[self._parts[image]][0]

    def is_scored(self, image: int) -> bool:
        """Tell whether an image lies in the split that is scored, which an audit leaves whole unless asked."""
        return self.split(image) == self.scored and bool(self._scope)

    def correction(self, image: int, action: str, label: str, issue: str) -> Correction:
        return Correction(self.name(image), action, label, issue, self._digest_of(self.place(image)), self._scope)

    def place(self, image: int) -> Place:
        return self._splits[self._parts[image]][1].images, int(self._rows[image])

    def read(self, image: int) -> Pixels:
        images, row = self.place(image)
        return images.read(row)

    def path(self, image: int) -> str:
        return self.names.full(*self.place(image))

    def name(self, image: int) -> str:
        return self.names.short(*self.place(image))

    def label(self, image: int) -> str:
        return self.labelling.written(self.labels[image], self.data.classes)
