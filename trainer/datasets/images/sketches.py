"""A few hundred bytes for each image, from which its copies are found in linear time and its looks are judged."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Images, Indices, Pixels
from trainer.datasets.cache.values import keep_bytes, recall_bytes
from trainer.datasets.images.copies import CANDIDATES, LUMA, Floats, differ_in_colour, shrunk
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError

Sketches = NDArray[np.void]

SIDE = 16
SKETCH = np.dtype(  # runs store it
    [
        ("is_read", "?"),
        ("detail", "i1", (SIDE, SIDE)),
        ("colour", "<f2", 3),
        ("palette", "<f2", 9),
        ("layout", "<f2", 16),
    ]
)
SMALLEST = 8  # side of an image that holds enough to be recognized once it is changed
DECODE_SIZE = 48
CHUNK = 512
ORDERS = 10  # in each, an image is compared with a chunk of others
# Distances, as one minus the cosine of the detail: of a video's next frame, of a copy, and of an unrelated photo.
NEXT, NEAR, FAR = 0.025, 0.2, 0.85
REFERENCES, NEIGHBOUR = 256, 5

_NAME = "sketches 1"  # in the cache. Raise the number when an image would give another sketch.
_CACHED = np.dtype([("stamp", "<u8"), ("sketch", SKETCH)])


def sketch(images: Images, rows: Indices) -> Sketches:
    """Return a sketch for each image, reading those of `rows` that the cache lacks."""
    table = np.zeros(len(images), _CACHED)
    is_ours = not images.runs_user_code  # nothing tells when a user's items change, so they are not cached
    if isinstance(images, FileImages):  # a folder that grows keeps its entry
        key = f"{_NAME} from {images.paths[0]}, {_small_decoding(images).cache_key}"
        table["stamp"] = images.stamps()
    else:
        key = f"{_NAME} of {images.fingerprint()}"
        table["stamp"] = np.arange(len(images))
    known = np.frombuffer(recall_bytes(key) or b"", _CACHED)
    _, found, places = np.intersect1d(table["stamp"], known["stamp"], return_indices=True)
    table[found] = known[places]
    if len(missing := np.setdiff1d(rows, found)):
        title = f"Comparing {len(missing):,} images"
        thumbnails = map_rows(
            lambda row: _thumbnail(images, row), missing.tolist(), rows_per_task=32, in_threads=is_ours, title=title
        )
        for start in range(0, len(missing), CHUNK):
            part = missing[start : start + CHUNK]
            table["sketch"][part] = _sketches_of(np.array([next(thumbnails) for _ in part], np.float32))
        thumbnails.close()
        if images.blocks:
            images.blocks.release()
        if is_ours:
            keep_bytes(key, table[table["sketch"]["is_read"]].tobytes())
    return table["sketch"]


def _small_decoding(images: EncodedImages) -> Decoding:
    return replace(images.decoding, decode_size=DECODE_SIZE)


def _thumbnail(images: Images, row: int) -> Pixels:
    """Return an image with a pixel to spare around its detail, or NaN if it is unreadable or too small."""
    side = SIDE + 2
    with suppress(UserError):  # reading it in its turn will say so
        if isinstance(images, EncodedImages):
            pixels, _ = _small_decoding(images).decode_with_loss(images.encoded(row), "")
        else:
            pixels = images.read(row)
        if max(pixels.shape[:2]) >= SMALLEST:
            return shrunk(pixels, side)
    return np.broadcast_to(np.nan, (side, side, 3))


def _sketches_of(thumbnails: Floats) -> Sketches:
    sketches = np.zeros(len(thumbnails), SKETCH)
    sketches["is_read"] = np.isfinite(thumbnails).all((1, 2, 3))
    thumbnails[~sketches["is_read"]] = 0
    grey = thumbnails @ LUMA
    inner, span = grey[:, 1:-1, 1:-1], np.ptp(grey, (1, 2), keepdims=True)
    detail = inner - (grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]) / 4
    # Strong edges are damped, or two parts with one outline would pass for copies whatever else differs.
    detail /= np.abs(detail) + np.median(np.abs(detail), (1, 2), keepdims=True) + span / 256 + 1e-20
    sketches["detail"] = np.rint(127 * detail * (span > 1e-4 * np.abs(inner[:, :1, :1])))
    colours = thumbnails.reshape(len(grey), -1, 3)
    mean = colours.mean(1, keepdims=True)
    covariance = (colours - mean).transpose(0, 2, 1) @ (colours - mean) / colours.shape[1]
    sketches["colour"], sketches["palette"] = np.arcsinh(mean[:, 0]), np.arcsinh(covariance.reshape(-1, 9))
    sketches["layout"] = np.arcsinh(inner.reshape(-1, 4, 4, 4, 4).mean((2, 4)).reshape(-1, 16))
    return sketches


def near_copies(sketches: Sketches, classes: int) -> Indices:
    """Return pairs of positions that are one photo, though resized, recompressed, brightened, mirrored or turned."""
    rows = np.flatnonzero(sketches["detail"].any((1, 2)))
    if len(rows) < 2:
        return np.zeros((0, 2), np.int64)
    details = sketches["detail"][rows]
    references = _unit(details[np.random.default_rng(0).permutation(len(rows))[:REFERENCES]])
    pairs, found = _likely_pairs(details), []
    for batch in np.array_split(pairs, len(pairs) // CHUNK + 1):
        ones, others = (_unit(details[side]).reshape(-1, SIDE, SIDE) for side in batch.T)
        distances = 1 - np.max([np.einsum("nij,nij->n", ones, turned) for turned in _turns(others)], 0)
        near, distances = batch[distances < NEAR], distances[distances < NEAR]
        found.append(near[distances + 1e-5 < _copy_limits(details[near[:, 0]], references, classes)])
    return rows[np.concatenate(found)]


def of_one_colour(sketches: Sketches, pairs: Indices) -> Indices:
    """Return the pairs whose colours agree. One product in two colours belongs in one split, but needs two labels."""
    means = np.sinh(sketches["colour"].astype(np.float32))
    hues = means - (means @ LUMA)[:, None]
    return pairs[~differ_in_colour(hues[pairs[:, 0]], hues[pairs[:, 1]])]


def _copy_limits(details: NDArray[np.int8], references: Floats, classes: int) -> Floats:
    """Return for each image the distance within which another one is its copy.

    Among digits, or parts on one conveyor, different images are close too. So a copy must be far closer than the
    nearest few that are clearly others, or than half of its class.
    """
    half_a_class = max(NEIGHBOUR, len(references) // (2 * classes))
    nearest = np.sort(1 - _unit(details) @ references.T)[:, : half_a_class + 1]
    clearly_other = ((nearest < NEAR).sum(1) + NEIGHBOUR).clip(max=nearest.shape[1] - 1)
    room = nearest[np.arange(len(details)), clearly_other]
    return np.maximum(NEAR * np.minimum(room / FAR, 1) ** 4, NEXT * nearest[:, -1])


def _likely_pairs(details: NDArray[np.int8]) -> Indices:
    """Pair each image with the few earlier ones most like it, among those that random hyperplanes sort near it."""
    half, random, pairs = SIDE // 2, np.random.default_rng(0), []
    symmetric = _unit(np.sum([turned[:, :half, :half] for turned in _turns(details)], 0, np.int16))
    later = np.triu(np.full((CHUNK, CHUNK), 3, np.float32))
    for _ in range(ORDERS if len(details) > CHUNK else 1):
        sides = symmetric @ random.standard_normal((half * half, 32), np.float32) > 0
        order = np.argsort(np.packbits(sides, 1).view(">u4")[:, 0], kind="stable")
        for chunk in map(np.sort, np.array_split(order, -(-len(order) // CHUNK))):
            cosines = symmetric[chunk] @ symmetric[chunk].T - later[: len(chunk), : len(chunk)]
            for _ in range(CANDIDATES):
                best = np.arange(len(chunk)), cosines.argmax(1)
                pairs.append((chunk * len(details) + chunk[best[1]])[cosines[best] > 1 - 1.5 * NEAR])
                cosines[best] = -1
    return np.column_stack(np.divmod(np.unique(np.concatenate(pairs)), len(details)))


def _turns(details: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the images in the eight ways that they can be turned and mirrored."""
    return [np.rot90(side, turns, (1, 2)) for side in (details, details[:, ::-1]) for turns in range(4)]


def _unit(details: NDArray[np.integer]) -> Floats:
    flat = details.reshape(-1, details.shape[1] ** 2).astype(np.float32)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)
