"""A loader that hands out features which were computed before, in place of the images that they came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Labels
from trainer.features.backbone import digest_of
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.loading.order import Chunk


class FeatureBatch(Batch):
    """A batch whose inputs are features. Its images are read only if a loss or a callback asks for them."""

    read_images: Callable[[], Tensor]
    _make = Batch._make  # type: ignore[assignment]  # so that `_replace` gives an ordinary batch

    @property
    def images(self) -> Tensor:
        return self.read_images()

    def __iter__(self) -> Iterator[object]:  # type: ignore[override]
        return iter((self.images, self.labels, self.ids))


class StaleCheck:
    """Tells whether a backbone has changed since it gave the features. A callback may thaw it, or load weights."""

    def __init__(self, frozen: list[Tensor]) -> None:
        self._frozen, self._is_stale = frozen, False
        self._versions, self._digest = [each._version for each in frozen], digest_of(frozen)

    def __call__(self, starts_pass: bool) -> bool:
        """Compare the weights only once a pass, and only if something has written to them. Stale is for good."""
        frozen = self._frozen
        self._is_stale |= any(each.requires_grad for each in frozen)
        if starts_pass and not self._is_stale and (versions := [each._version for each in frozen]) != self._versions:
            self._versions, self._is_stale = versions, digest_of(frozen) != self._digest
        return self._is_stale


@dataclass(frozen=True)
class Features:
    """A split's features."""

    table: Tensor  # as `compute_table` gives it
    labels: Labels
    device: torch.device
    are_stale: StaleCheck | None = None


class FeatureLoader(Loader):
    """Gives the batches that `images` does, as features until those are stale."""

    def __init__(self, images: Loader, features: Features) -> None:
        super().__init__(**vars(images))
        self.features, self._rows = features, np.sort(images.order.rows)
        self._reading: Iterator[Batch] = iter(())
        self._reads_next: tuple[int, int] | None = None

    def read(self, epoch: int, start: int = 0, fetched: Callable[[], None] = lambda: None) -> Iterator[Batch]:
        features = self.features
        views = features.table.unflatten(0, (-1, self.samples))
        for index in range(start, len(self)):
            if features.are_stale and features.are_stale(index == start):
                yield from super().read(epoch, index, fetched)
                return
            ids = self.order.select(Chunk(epoch, range(index, index + 1))).rows
            values = views[epoch % len(views)][torch.from_numpy(np.searchsorted(self._rows, ids))]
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
