"""Fetches the blocks of the coming batches before the workers ask for them."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from trainer.datasets.base import Indices
from trainer.datasets.blocks import Blocks
from trainer.loading.finishing import Staged
from trainer.loading.lanes import mixed_bytes
from trainer.loading.order import Chunk, SampleOrder
from trainer.loading.workers import Itinerary, Workers

AHEAD_BYTES = 96 << 20  # beyond the batches that the workers are at
LOOKS = 8  # times that the coming batches are looked up while AHEAD_BYTES go by


def holding(order: SampleOrder, rows: Indices) -> AbstractContextManager[object]:
    """Return a context that keeps the blocks of a job under way, even if the consumer jumps elsewhere."""
    if not order.blocks:
        return nullcontext()
    return nullcontext(order.blocks.hold(rows, 2 * mixed_bytes(order.blocks, order.batch_size)))


class ReadingAhead(Workers):
    """Wraps workers, and holds the blocks of the batches that they will come to."""

    def __init__(self, workers: Workers, blocks: Blocks, order: SampleOrder, itinerary: Itinerary, queued: int) -> None:
        """Wrap `workers`, which may be `queued` chunks ahead of the consumer."""
        self.description = workers.description
        self._workers, self._blocks, self._order, self._across_epochs = workers, blocks, order, itinerary.across_epochs
        batch_bytes = (blocks.sizes.sum() / blocks.starts[-1]) * max(1, order.own_batch_size) + 1
        ahead = int(max(AHEAD_BYTES, blocks.typical_size) / batch_bytes)
        self._pause = max(1, ahead // LOOKS)
        self._reach = ahead + self._pause + (queued + 1) * itinerary.chunk_length
        # Only rows that are thinly spread over the blocks come up against this.
        self._most_bytes = 2 * (mixed_bytes(blocks, order.batch_size) + self._reach * batch_bytes)
        self._held: object = None
        self._covered = Chunk(0, range(0))

    def get(self, chunk: Chunk) -> Staged:
        if chunk.epoch != self._covered.epoch or chunk.batches.start not in self._covered.batches:
            self._look_ahead(chunk.epoch, chunk.batches.start)
        result = self._workers.get(chunk)
        if chunk.batches.stop == len(self._order) and not self._across_epochs:
            self._let_go()
        return result

    def close(self) -> None:
        self._workers.close()
        self._let_go()

    def _look_ahead(self, epoch: int, batch: int) -> None:
        order, stop = self._order, batch + self._reach
        rows = [order.own_rows(Chunk(epoch, range(batch, min(stop, len(order)))))]
        if self._across_epochs and stop > len(order):
            rows.append(order.own_rows(Chunk(epoch + 1, range(min(stop - len(order), len(order))))))
        self._held = self._blocks.hold(np.concatenate(rows), self._most_bytes)
        self._covered = Chunk(epoch, range(batch, batch + self._pause))

    def _let_go(self) -> None:
        self._held, self._covered = None, Chunk(0, range(0))
