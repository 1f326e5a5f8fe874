"""A heap of photos, which can be labelled while it is still being read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image

from trainer.audit.features import frozen_backbone, pretrained_model
from trainer.config import Config
from trainer.config.sizing import LEAST_DECODE_SIZE
from trainer.console import progress_bar
from trainer.datasets import Data, Split
from trainer.datasets.base import Indices
from trainer.datasets.images.copies import SIDE, find_copies
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError
from trainer.features.table import compute_table, refuse_non_finite
from trainer.inference.opening import one_device
from trainer.labelling.chooser import DISCARDED, OPEN, UNREAD, next_screen
from trainer.labelling.label_file import LabelFile
from trainer.loading.build import Consumer
from trainer.training.build_loaders import make_loader, uses_channels_last

FIRST_PART, LARGEST_PART = 192, 4096  # photos


class Heap:
    """One thread reads the photos, and others may ask for the state and for screens meanwhile."""

    def __init__(self, file: LabelFile, config: Config) -> None:
        self.file, self.config = file, config  # which gets the backbone's keys when that is built
        self.unreadable = [f"No table can name {path!a}. Rename it." for path in file.unnamed]
        self._names = sorted(file.photos, key=lambda name: xxhash.xxh3_64_digest(f"{config.seed} {name}".encode()))
        self._images = FileImages(map(file.photos.__getitem__, self._names), Decoding(3, None, True, LEAST_DECODE_SIZE))
        count, self._read = len(self._names), 0
        self._small, self._sizes = np.empty((count, SIDE, SIDE, 3), np.uint8), np.zeros(count, np.int64)
        self._features = torch.empty(0)
        # For each photo, the first of its copies, and what stands for its label until it has one. Replaced as a whole.
        self._known = np.arange(count), np.full(count, UNREAD)

    def read(self) -> Iterator[None]:
        """Read the photos in growing parts, and yield after each, once the decided ones and some more are read."""
        decided, count = self.file.read().decided, len(self._names)
        is_open = np.array([name not in decided for name in self._names])
        order, backbone = np.argsort(is_open, kind="stable"), None
        enough = min(count, int((~is_open).sum()) + FIRST_PART)
        with one_device(self.config) as strategy:
            while self._read < count:
                part = order[self._read :][: min(max(enough, self._read), LARGEST_PART)]
                with progress_bar(f"Reading {len(part):,} more of {count:,} photos", len(part)) as advance:
                    rows = np.sort(part[list(map_rows(self._look_at, part.tolist(), rows_per_task=8))])
                    if len(rows):
                        split = Split(self._images, np.zeros(count, np.int64), rows)
                        if not backbone:
                            self.config, model = pretrained_model(self.config, Data(["a", "b"], split), strategy)
                        consumer = Consumer(strategy.device, uses_channels_last(self.config, strategy.device))
                        loader = make_loader(self.config, split, 2, consumer, training=False)
                        if not backbone:
                            backbone, _ = frozen_backbone(
                                self.config, model, loader.shape, strategy, consumer.channels_last
                            )
                        self._keep(rows, compute_table([loader], backbone.features, strategy, advance))
                self._publish(part)
                if backbone and self._read >= enough:
                    yield
        if not backbone:
            raise UserError(f"No photo can be used. {self.unreadable[0]}")

    def state(self) -> dict[str, Any]:
        progress = {"read": self._read, "total": len(self._names), "unreadable": self.unreadable}
        return self.file.read().model_dump() | progress

    def screen(self) -> dict[str, Any]:
        """Return the photos to label next. Of copies, a decided one stands for all, or else the largest."""
        now, (groups, labels) = self.file.read(), self._known
        numbers = {name: number for number, name in enumerate(now.classes)}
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

    def _look_at(self, row: int) -> bool:
        """Keep what is needed to find a photo's copies. Return whether it can be read."""
        try:
            pixels = self._images.read(row)
        except UserError as error:
            self.unreadable.append(str(error))
            return False
        self._small[row] = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
        self._sizes[row] = pixels.size
        return True

    def _keep(self, rows: Indices, features: torch.Tensor) -> None:
        refuse_non_finite(features)
        if not len(self._features):
            self._features = torch.empty((len(self._names), features.shape[1]), dtype=torch.bfloat16)
        self._features[rows] = features.bfloat16()

    def _publish(self, part: Indices) -> None:
        groups, labels = (each.copy() for each in self._known)
        labels[part] = np.where(self._sizes[part], OPEN, DISCARDED)
        if len(sound := np.flatnonzero(self._sizes)):
            groups[sound] = sound[find_copies(lambda at: self._small[sound[at]], len(sound)).groups(len(sound))]
        self._known, self._read = (groups, labels), self._read + len(part)
