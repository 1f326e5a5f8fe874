"""A loader that hands out features which were computed before, in place of the images that they came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Labels
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.loading.order import Chunk


class FeatureBatch(Batch):
    """The model is fed its features. The images are read only if a loss or a callback asks for them."""

    read_images: Callable[[], Tensor]
    _make = Batch._make  # type: ignore[assignment]  # so that `_replace` gives an ordinary batch

    @property
    def images(self) -> Tensor:
        return self.read_images()

    def __iter__(self) -> Iterator[object]:  # type: ignore[override]
        return iter((self.images, self.labels, self.ids))


@dataclass(frozen=True)
class Features:
    values: Tensor  # views × the split's rows, ascending × features
    labels: Labels
    device: torch.device
    are_stale: Callable[[bool], bool]  # told whether a pass starts


class FeatureLoader(Loader):
    """The same batches as `images` gives."""

    def __init__(self, images: Loader, features: Features) -> None:
        super().__init__(**vars(images))
        self.features, self._rows = features, np.sort(images.order.rows)
        self._reading: Iterator[Batch] = iter(())
        self._reads_next: tuple[int, int] | None = None
        self.is_stale = False

    def read(self, epoch: int, start: int = 0, fetched: Callable[[], None] = lambda: None) -> Iterator[Batch]:
        features = self.features
        for index in range(start, len(self)):
            self.is_stale |= features.are_stale(index == start)
            if self.is_stale:
                yield from super().read(epoch, index, fetched)
                return
            ids = self.order.select(Chunk(epoch, range(index, index + 1))).rows
            values = features.values[epoch % len(features.values)][torch.from_numpy(np.searchsorted(self._rows, ids))]
            fetched()
            batch = FeatureBatch(
                values.to(features.device), torch.from_numpy(features.labels[ids]).to(features.device), ids
            )
            batch.read_images = cache(partial(self._images, epoch, index))
            yield batch

    def _images(self, epoch: int, index: int) -> Tensor:
        if self._reads_next != (epoch, index):
            self._reading = super().read(epoch, index)
        self._reads_next = epoch, index + 1
        return next(self._reading).images
