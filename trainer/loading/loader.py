"""The iterable that the train loop, or a user's own, takes batches from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter

from torch import Tensor

from trainer.loading.finishing import Batch, Finisher
from trainer.loading.order import SampleOrder
from trainer.loading.workers import Itinerary, Workers


@dataclass(repr=False, eq=False)
class Loader:
    """Yields float N×C×H×W images and their labels. Each pass is the next epoch."""

    order: SampleOrder
    itinerary: Itinerary
    workers: Workers
    finisher: Finisher
    persistent: bool
    shape: tuple[int, int, int]  # of one image
    steps: list[str]  # the transform's, in their final order
    path: str  # fused, batched, per-image or stock
    num_workers: int
    description: str
    warnings: list[str] = field(default_factory=list)
    epoch: int = 0  # of the next pass

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.epoch += 1
        return self.batches(self.epoch - 1)

    def __repr__(self) -> str:
        return f"<Loader of {self.samples:,} samples in {len(self):,} batches: {self.description}>"

    @property
    def samples(self) -> int:
        return len(self.order.rows)

    def batches(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the images and labels of the batches that `read` gives."""
        return map(itemgetter(0, 1), self.read(epoch, start))

    def read(self, epoch: int, start: int = 0, fetched: Callable[[], None] = lambda: None) -> Iterator[Batch]:
        """Yield the batches of `epoch` from number `start` on, without preparing the earlier ones.

        `fetched` is called for each batch once the workers have done their part, before it moves to the device.
        """
        for chunk in self.itinerary.epoch_from(epoch, start):
            staged = self.workers.get(chunk)
            if chunk.batches.stop == len(self) and not self.persistent:
                self.close()
            delivery = iter(self.finisher.deliver(staged))
            for _ in chunk.batches:
                fetched()
                yield next(delivery)
            del staged, delivery  # or the chunk's buffer could not serve the next one

    def endless(self, fetched: Callable[[], None] = lambda: None) -> Iterator[Batch]:
        """Yield the batches of one epoch after another."""
        for epoch in count():
            yield from self.read(epoch, 0, fetched)

    def close(self) -> None:
        """Stop the workers now, rather than when the loader is collected."""
        self.workers.close()


@dataclass(frozen=True)
class Loaders:
    """The loaders of a run's splits. Leaving it as a context manager stops their workers."""

    train: Loader
    val: Loader | None
    test: Loader | None
    classes: list[str]

    def __enter__(self) -> "Loaders":
        return self

    def __exit__(self, *_: object) -> None:
        for loader in (self.train, self.val, self.test):
            if loader:
                loader.close()
