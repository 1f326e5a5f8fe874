"""A heap of photos, which can be labelled while it is still being read."""

import os
from collections.abc import Generator
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from trainer.audit.features import frozen_backbone, pretrained_model
from trainer.config import Config
from trainer.config.sizing import LEAST_DECODE_SIZE
from trainer.console import progress_bar
from trainer.datasets import Data, Split
from trainer.datasets.base import Indices
from trainer.datasets.images.copies import connected
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.near_copies import near_copies, of_one_colour
from trainer.datasets.images.sketches import sketch
from trainer.errors import UserError
from trainer.features.backbone import FrozenBackbone
from trainer.features.table import compute_table, refuse_non_finite
from trainer.inference.opening import one_device
from trainer.labelling.chooser import DISCARDED, OPEN, UNREAD, next_screen
from trainer.labelling.label_file import LabelFile
from trainer.loading.build import Consumer
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import make_loader, uses_channels_last

FIRST_PART, LARGEST_PART = 192, 4096  # photos
CLASSES = 5  # a guess, for the parts that ask how many there are


class Heap:
    """One thread reads the photos, and others may ask for the state and for screens meanwhile."""

    def __init__(self, file: LabelFile, config: Config) -> None:
        self.file, self.config = file, config  # which gets the backbone's keys when that is built
        self.unreadable = [f"No table can name {path!a}. Rename it." for path in file.unnamed]
        self._names = sorted(file.photos, key=lambda name: xxhash.xxh3_64_digest(f"{config.seed} {name}".encode()))
        self._images = FileImages(map(file.photos.__getitem__, self._names), Decoding(3, None, True, LEAST_DECODE_SIZE))
        count, self._read, self._features = len(self._names), 0, torch.empty(0)
        self._sizes = np.zeros(count, np.int64)  # of the files that can be read
        self._backbone: FrozenBackbone | None = None
        # For each photo, the first of its copies, and what stands for its label until it has one. Replaced as a whole.
        self._known = np.arange(count), np.full(count, UNREAD)

    def read(self) -> Generator[None, None, None]:
        """Read the photos in growing parts, and yield after each, once the decided ones and some more are read."""
        decided, count = self.file.read().decided, len(self._names)
        is_open = np.array([name not in decided for name in self._names])
        order, enough = np.argsort(is_open, kind="stable"), min(count, int((~is_open).sum()) + FIRST_PART)
        with one_device(self.config) as strategy:
            while self._read < count:
                part = order[self._read :][: min(max(enough, self._read), LARGEST_PART)]
                sketches = sketch(self._images, order[: self._read + len(part)])
                if len(rows := self._readable(np.sort(part), sketches["is_read"])):
                    self._compute_features(rows, strategy)
                labels = self._known[1].copy()
                labels[part], labels[rows] = DISCARDED, OPEN
                sound = np.flatnonzero(labels == OPEN)
                copies = of_one_colour(sketches, sound[near_copies(sketches[sound], CLASSES)])
                self._known = connected(count, copies.tolist()), labels
                self._read += len(part)
                if len(sound) and self._read >= enough:
                    yield
        if not self._backbone:
            raise UserError(f"No photo can be used. {self.unreadable[0]}")

    def state(self) -> dict[str, Any]:
        progress = {"read": self._read, "total": len(self._names), "unreadable": self.unreadable}
        return self.file.read().model_dump() | progress

    def screen(self) -> dict[str, Any]:
        """Return the photos to label next. Of copies, a decided one stands for all, or else the largest."""
        now, (groups, labels) = self.file.read(), self._known
        numbers: dict[str | int, Any] = {name: number for number, name in enumerate(now.classes)}
        given = np.array([numbers.get(each, each) for each in (now.decided.get(name, OPEN) for name in self._names)])
        labels = np.where(labels == OPEN, given, labels)
        ranked = np.lexsort((-self._sizes, labels == OPEN, labels < 0, groups))
        _, firsts, copies = np.unique(groups[ranked], return_index=True, return_counts=True)
        rows = ranked[firsts]
        chosen, estimate = next_screen(self._features, rows, labels[rows], self.config.label.count)
        photos = [
            {
                "name": self._names[rows[at]],
                "suggested": None if said == OPEN else now.classes[said],
                "confidence": None if said == OPEN else confidence,
                "copies": int(copies[at]) - 1,
            }
            for at, said, confidence in chosen
        ]
        return {"photos": photos, "estimate": estimate}

    def _readable(self, rows: Indices, is_sketched: NDArray[np.bool_]) -> Indices:
        """Return the rows that can be decoded, and note what is wrong with the others."""
        for row in rows.tolist():
            try:
                if not is_sketched[row]:
                    self._images.read(row)
                self._sizes[row] = os.path.getsize(self._images.paths[row])  # noqa: PTH202
            except (UserError, OSError) as error:
                self.unreadable.append(str(error))
        return rows[self._sizes[rows] > 0]

    def _compute_features(self, rows: Indices, strategy: Strategy) -> None:
        split = Split(self._images, np.zeros(len(self._names), np.int64), rows)
        if not self._backbone:
            self.config, model = pretrained_model(self.config, Data(["?"] * CLASSES, split), strategy)
        consumer = Consumer(strategy.device, uses_channels_last(self.config, strategy.device))
        loader = make_loader(self.config, split, CLASSES, consumer, training=False)
        if not self._backbone:
            self._backbone, _ = frozen_backbone(self.config, model, loader.shape, strategy, consumer.channels_last)
        with progress_bar(
            f"Reading the features of {len(rows):,} of {len(self._names):,} photos", len(rows)
        ) as advance:
            refuse_non_finite(features := compute_table([loader], self._backbone.features, strategy, advance))
        if not len(self._features):
            self._features = torch.empty((len(self._names), features.shape[1]), dtype=torch.bfloat16)
        self._features[rows] = features.bfloat16()
