"""Finds the sketches that are crops of one photo, or slightly rotated: by their colours, then by aligning them."""

import numpy as np
from xxhash import xxh3_128_hexdigest

from trainer.datasets.base import Indices
from trainer.datasets.cache.values import remembered
from trainer.datasets.images.alignment import aligned_distances
from trainer.datasets.images.copies import Floats, connected
from trainer.datasets.images.near_copies import NEAR, NEIGHBOUR, copy_limits, likely_pairs, unit
from trainer.datasets.images.sketches import CHUNK, Sketches, detail_of
from trainer.datasets.images.threads import map_rows

TRIED, BATCH = 2, 48  # pairs for each image, and at a time
LEAST_COSINE = 0.92  # of two histograms
LEAST_TEXTURE = 0.8  # the share of pixels that differ from their neighbours

_NAME = "crops 1"  # in the cache. Raise the number when the search would find other pairs.


def crops(sketches: Sketches, classes: int) -> Indices:
    """Return pairs of positions where one image is most of the other, or both are most of a third."""
    key = f"{_NAME} in {classes} classes of {xxh3_128_hexdigest(sketches.tobytes())}"
    pairs = np.array(remembered(key, lambda: _search(sketches, classes)), np.int64).reshape(-1, 2)
    groups = connected(len(sketches), pairs.tolist())
    # What half of a class shows, such as one pattern in any place, is how that class looks.
    return pairs[np.bincount(groups)[groups[pairs[:, 0]]] <= max(NEIGHBOUR, len(sketches) / (2 * classes))]


def _search(sketches: Sketches, classes: int) -> list[list[int]]:
    # Once aligned, any two digits or plain shapes are the same. So an image needs texture, and few lookalikes.
    details = detail_of(sketches["grey"])
    rows = np.flatnonzero((details != 0).mean((1, 2)) > LEAST_TEXTURE)
    limits = np.zeros(len(sketches))
    if len(rows):
        limits[rows] = copy_limits(details, rows, classes)
    if len(rows := np.flatnonzero(limits > NEAR / 2)) < 2:
        return []
    pairs = rows[_closest_in_colour(unit(sketches["histogram"][rows]))]
    pairs = np.concatenate([pairs, pairs[:, ::-1]])

    def matching(start: int) -> list[list[int]]:
        batch = pairs[start : start + BATCH]
        distances = aligned_distances(*sketches["grey"][batch.T].astype(np.float32))
        return batch[distances < limits[batch[:, 0]]].tolist()

    return [pair for found in map_rows(matching, range(0, len(pairs), BATCH), rows_per_task=4) for pair in found]


def _closest_in_colour(histograms: Floats) -> Indices:
    """Pair each image with the earlier ones whose histograms are most like its own."""
    pairs = likely_pairs(histograms, LEAST_COSINE)
    cosines = [np.einsum("ni,ni->n", *histograms[each.T]) for each in np.array_split(pairs, len(pairs) // CHUNK + 1)]
    pairs = pairs[np.lexsort((-np.concatenate(cosines), pairs[:, 0]))]
    return pairs[np.arange(len(pairs)) - pairs[:, 0].searchsorted(pairs[:, 0]) < TRIED]
