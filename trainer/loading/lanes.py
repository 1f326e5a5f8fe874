"""Orders for images that come in blocks, under which a rank needs few blocks at a time and few of another rank's.

The rows are laid on a tape, block after block, and the tape is cut into lanes. A lane fills the same slots of every
global batch. A rank takes a span of slots, so however many ranks there are, each needs only its own lanes' blocks.
Stored runs resume on this order, so it never changes.
"""

from collections.abc import Callable

import numpy as np

from trainer.datasets.base import Indices
from trainer.datasets.blocks import Blocks

MIXED_BYTES_PER_SLOT = 500_000  # a large batch mixes more, so that each of many ranks still has several lanes
BLOCKS_PER_LANE = 1.5  # at least, at a time
MOST_VISITS = 4  # to a block in an epoch, among which the repeats of its rows are spread


def mixed_bytes(blocks: Blocks, batch_size: int) -> int:
    """Return how many bytes of blocks a shuffle draws on at a time."""
    return max(blocks.mixed_bytes, batch_size * MIXED_BYTES_PER_SLOT, 2 * blocks.typical_size)


def shuffled(rows: Indices, blocks: Blocks, batch_size: int, source: np.random.Generator) -> Indices:
    """Return `rows`, which may repeat, in an order in which each lane draws on a few blocks at a time."""
    mixed = min(mixed_bytes(blocks, batch_size) / blocks.typical_size, len(rows))
    lanes = min(batch_size, 1 << max(0, int(mixed / BLOCKS_PER_LANE).bit_length() - 1))
    rows = np.sort(rows)
    visits = blocks.of(rows) * MOST_VISITS + (np.arange(len(rows)) - np.searchsorted(rows, rows)) % MOST_VISITS
    _, visits = np.unique(visits, return_inverse=True)
    turns = source.permutation(visits.max() + 1)[visits]
    tape = np.argsort(turns, kind="stable")

    lane_at = _by_slot(len(rows), batch_size, lambda size: np.arange(size) * lanes // size)
    # A row moves on by up to `depth` visits, so a lane opens one block as it ends another.
    depth = mixed / lanes
    places = turns[tape] + source.random(len(rows)) * depth + np.sort(lane_at) * (depth + 1)
    return _dealt(rows[tape[np.argsort(places, kind="stable")]], lane_at)


def in_stretches(rows: Indices, batch_size: int, shares: Callable[[int], list[int]]) -> Indices:
    """Order `rows` so that each rank gets one stretch of them. `shares` divides a batch between the ranks."""

    def ranks_of_batch(size: int) -> Indices:
        counts = shares(size)
        return np.repeat(np.arange(len(counts)), counts)

    return _dealt(rows, _by_slot(len(rows), batch_size, ranks_of_batch))


def _by_slot(count: int, batch_size: int, lanes_of_batch: Callable[[int], Indices]) -> Indices:
    """Return the lane of each position in an epoch."""
    whole, rest = divmod(count, batch_size)
    return np.concatenate([np.tile(lanes_of_batch(batch_size), whole), lanes_of_batch(rest)])


def _dealt(tape: Indices, lane_at: Indices) -> Indices:
    rows = np.empty_like(tape)
    rows[np.argsort(lane_at, kind="stable")] = tape
    return rows
