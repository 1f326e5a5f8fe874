"""Which samples make up each batch, and the noise that augments them.

Both are functions of the seed, the epoch and the position alone. Any worker or rank can work out any batch
without the ones before it, which is what makes runs repeatable and lets them resume mid-epoch.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Digests, Indices
from trainer.datasets.blocks import Blocks
from trainer.loading import lanes
from trainer.seeding import Stream, generator
from trainer.transforms.step import Noise


class World(NamedTuple):
    """This process's rank, and the number of ranks that share each batch."""

    rank: int = 0
    ranks: int = 1

    def span(self, count: int) -> range:
        """Return this rank's part of `count` samples. Nothing is padded: lower ranks take the remainder."""
        share, remainder = divmod(count, self.ranks)
        start = self.rank * share + min(self.rank, remainder)
        return range(start, start + share + (self.rank < remainder))

    def shares(self, count: int) -> list[int]:
        """Return how many of `count` samples each rank takes."""
        return [len(World(rank, self.ranks).span(count)) for rank in range(self.ranks)]


class Chunk(NamedTuple):
    """Consecutive batches, prepared as one job because handing over a job costs more than a small batch does."""

    epoch: int
    batches: range


@dataclass(frozen=True)
class Selection:
    """One rank's samples of a chunk."""

    chunk: Chunk
    rows: Indices
    noise: Noise
    batches: list[slice]  # where each batch lies in `rows`


@dataclass
class SampleOrder:
    """Gives the rows and the noise of any batch of any epoch."""

    rows: Indices
    batch_size: int
    seed: int
    shuffle: bool = False
    drop_last: bool = False
    world: World = field(default_factory=World)
    noise_width: int = 0
    # The columns of the noise that stay with a sample, and move to the other half of 0..1 in each epoch.
    alternating: tuple[int, ...] = ()
    # Put the preceding sample of the global batch in front of each batch, for mixing.
    with_partner: bool = False
    # The class of each of `rows`, when every class is to fill an equal share of an epoch.
    classes: Indices | None = None
    # With these, a sample's noise is one of this many rows in turn. They follow from its identity, not its position.
    views: int | None = None
    identities: Digests | None = None  # for each row of the images; without them, the row itself
    blocks: Blocks | None = None  # with these, a shuffle keeps to a few of them at a time
    _shuffled: dict[int, Indices] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        if self.drop_last:
            return len(self.rows) // self.batch_size
        return math.ceil(len(self.rows) / self.batch_size)

    @property
    def own_batch_size(self) -> int:
        """This rank's share of the first batch, which is the largest."""
        return len(self.world.span(self.global_size(0)))

    def global_size(self, batch: int) -> int:
        """Return the number of samples in that batch, over all ranks."""
        return min(self.batch_size, len(self.rows) - batch * self.batch_size)

    def global_sizes(self, first: int, count: int) -> list[int]:
        """Return the sizes of `count` batches from number `first` on, or of as many as the epoch has left."""
        return [self.global_size(batch) for batch in range(first, min(first + count, len(self)))]

    def select(self, chunk: Chunk) -> Selection:
        rows = self._global_rows(chunk)
        noise = self._noise(chunk.epoch, chunk.batches.start * self.batch_size, rows)
        parts, batches, taken = self._own_positions(chunk), [], 0
        for part in parts:
            batches.append(slice(taken, taken + len(part)))
            taken += len(part)
        if self.with_partner or taken < len(rows):
            mine = np.concatenate(parts)
            rows, noise = rows[mine], noise[mine]
        return Selection(chunk, rows, noise, batches)

    def own_rows(self, chunk: Chunk) -> Indices:
        """Return the rows that `select` does, without drawing their noise."""
        return self._global_rows(chunk)[np.concatenate(self._own_positions(chunk))]

    def mixing_generator(self, epoch: int, batch: int) -> np.random.Generator:
        return generator(self.seed, Stream.MIXING, epoch, batch)

    def _global_rows(self, chunk: Chunk) -> Indices:
        start, stop = chunk.batches.start * self.batch_size, chunk.batches.stop * self.batch_size
        return self._epoch_rows(chunk.epoch)[start:stop]

    def _own_positions(self, chunk: Chunk) -> list[Indices]:
        """Return, for each batch, where this rank's samples lie among the chunk's."""
        parts = []
        for number, batch in enumerate(chunk.batches):
            size = self.global_size(batch)
            span = self.world.span(size)
            part = np.arange(span.start, span.stop)
            if self.with_partner:
                part = np.concatenate([[(span.start - 1) % size], part])
            parts.append(part + number * self.batch_size)
        return parts

    def _epoch_rows(self, epoch: int) -> Indices:
        if not self.shuffle and self.classes is None:
            return self.rows
        # Threads share this. Replacing the dict, never changing it, means the worst a race does is shuffle twice.
        known = self._shuffled
        if epoch not in known:
            known = {other: rows for other, rows in known.items() if abs(other - epoch) == 1}
            source = generator(self.seed, Stream.ORDER, epoch)
            rows = self.rows if self.classes is None else self.rows[_balanced(self.classes, source)]
            known[epoch] = (
                lanes.shuffled(rows, self.blocks, self.batch_size, source) if self.blocks else source.permutation(rows)
            )
            self._shuffled = known
        return known[epoch]

    def _noise(self, epoch: int, start: int, rows: Indices) -> Noise:
        if not self.noise_width:
            return np.empty((len(rows), 0))
        if self.views:
            return self._noise_of_view(epoch % self.views, rows)
        source = generator(self.seed, Stream.SAMPLES, epoch)
        assert isinstance(source.bit_generator, np.random.PCG64)
        source.bit_generator.advance(start * self.noise_width)
        noise = source.random((len(rows), self.noise_width))
        if self.alternating:
            noise[:, self.alternating] = (self._first_halves[rows] ^ (epoch % 2)) / 2
        return noise

    def _noise_of_view(self, view: int, rows: Indices) -> Noise:
        noise, alternating = np.empty((len(rows), self.noise_width)), list(self.alternating)
        identities = rows if self.identities is None else self.identities[rows]
        for own, identity in zip(noise, identities.tolist(), strict=True):
            drawn = generator(self.seed, Stream.VIEWS, identity).random((view + 1, self.noise_width))
            own[:], own[alternating] = drawn[view], ((drawn[0, alternating] < 0.5) ^ (view % 2)) / 2
        return noise

    @cached_property
    def _first_halves(self) -> NDArray[np.uint8]:
        shape = self.rows.max() + 1, len(self.alternating)
        return generator(self.seed, Stream.ALTERNATION).integers(2, size=shape, dtype=np.uint8)


def _balanced(classes: Indices, source: np.random.Generator) -> Indices:
    """Draw as many positions as `classes` has, equally from each class. None repeats before its class is used up."""
    shuffled = source.permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    _, starts, counts = np.unique(classes[by_class], return_index=True, return_counts=True)
    turn, member = divmod(np.arange(len(classes), dtype=np.int64), len(counts))
    member = source.permutation(len(counts))[member]
    return by_class[starts[member] + turn % counts[member]]
