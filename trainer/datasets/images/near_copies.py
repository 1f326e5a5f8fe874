"""Finds the sketches that are one photo, in linear time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices
from trainer.datasets.images.copies import CANDIDATES, LUMA, Floats, differ_in_colour
from trainer.datasets.images.sketches import CHUNK, Sketches, detail_of

ORDERS = 10  # in each, an image is compared with a chunk of others
# Distances, as one minus the cosine of the detail: of a video's next frame, of a copy, and of an unrelated photo.
NEXT, NEAR, FAR = 0.025, 0.2, 0.85
REFERENCES, NEIGHBOUR = 256, 5


def near_copies(sketches: Sketches, classes: int) -> Indices:
    """Return pairs of positions that are one photo, though resized, recompressed, brightened, mirrored or turned."""
    rows = np.flatnonzero(sketches["grey"].any((1, 2)))
    if len(rows) < 2:
        return np.zeros((0, 2), np.int64)
    details = detail_of(sketches["grey"][rows])
    half = details.shape[1] // 2
    symmetric = np.stack([turned[:, :half, :half] for turned in turns(details)]).sum(0, np.int16)
    pairs, found = likely_pairs(unit(symmetric), 1 - 1.5 * NEAR), []
    for batch in np.array_split(pairs, len(pairs) // CHUNK + 1):
        ones, others = unit(details[batch[:, 0]]), details[batch[:, 1]]
        distances = 1 - np.max([np.einsum("ni,ni->n", ones, unit(turned)) for turned in turns(others)], 0)
        near, distances = batch[distances < NEAR], distances[distances < NEAR]
        found.append(near[distances + 1e-5 < copy_limits(details, near[:, 0], classes)])
    return rows[np.concatenate(found)]


def of_one_colour(sketches: Sketches, pairs: Indices) -> Indices:
    """Return the pairs whose colours agree. One product in two colours belongs in one split, but needs two labels."""
    means = np.sinh(sketches["colour"].astype(np.float32))
    hues = means - (means @ LUMA)[:, None]
    return pairs[~differ_in_colour(hues[pairs[:, 0]], hues[pairs[:, 1]])]


def copy_limits(details: NDArray[np.int8], rows: Indices, classes: int) -> Floats:
    """Return for each of the rows the distance within which another one is its copy.

    Among digits, or parts on one conveyor, different images are close too. So a copy must be far closer than the
    nearest few that are clearly others, or than half of its class.
    """
    references = unit(details[np.random.default_rng(0).choice(len(details), min(len(details), REFERENCES), False)])
    half_a_class = max(NEIGHBOUR, len(references) // (2 * classes))
    parts = np.array_split(rows, len(rows) // CHUNK + 1)
    nearest = np.vstack([np.sort(1 - unit(details[each]) @ references.T)[:, : half_a_class + 1] for each in parts])
    clearly_other = ((nearest < NEAR).sum(1) + NEIGHBOUR).clip(max=nearest.shape[1] - 1)
    room = nearest[np.arange(len(rows)), clearly_other]
    return np.maximum(NEAR * np.minimum(room / FAR, 1) ** 4, NEXT * nearest[:, -1])


def likely_pairs(vectors: Floats, least_cosine: float) -> Indices:
    """Pair each unit vector with the few earlier ones most like it, among those that random planes sort near it."""
    count, random, pairs = len(vectors), np.random.default_rng(0), []
    later = np.triu(np.full((CHUNK, CHUNK), 3, np.float32))
    for _ in range(ORDERS if count > CHUNK else 1):
        sides = vectors @ random.standard_normal((vectors.shape[1], 32), np.float32)
        order = np.argsort(np.packbits(sides > sides.mean(0), 1).view(">u4")[:, 0], kind="stable")
        for chunk in map(np.sort, np.array_split(order, -(-count // CHUNK))):
            cosines = vectors[chunk] @ vectors[chunk].T - later[: len(chunk), : len(chunk)]
            for _ in range(CANDIDATES):
                best = np.arange(len(chunk)), cosines.argmax(1)
                pairs.append((chunk * count + chunk[best[1]])[cosines[best] > least_cosine])
                cosines[best] = -1
    return np.column_stack(np.divmod(np.unique(np.concatenate(pairs)), count))


def turns(images: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the images in the eight ways that they can be turned and mirrored."""
    return [np.rot90(side, times, (1, 2)) for side in (images, images[:, ::-1]) for times in range(4)]


def unit(images: NDArray[Any]) -> Floats:
    flat = images.reshape(len(images), np.prod(images.shape[1:])).astype(np.float32)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)
