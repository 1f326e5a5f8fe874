"""A few hundred bytes for each image, from which its copies are found and its looks are judged."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Images, Indices, Pixels
from trainer.datasets.cache.values import keep_bytes, recall_bytes
from trainer.datasets.images.copies import LUMA, Floats, shrunk
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError

Sketches = NDArray[np.void]

SIDE = 18
LIGHTS, HUES, GREYS, SLOPES = 2, 7, 10, 4  # bins of the two histograms
SKETCH = np.dtype(  # runs store it
    [
        ("is_read", "?"),
        ("grey", "u1", (SIDE, SIDE)),  # stretched from 0 to 255, unless the image is flat
        ("colour", "<f2", 3),
        ("palette", "<f2", 9),
        ("layout", "<f2", 16),
        ("histogram", "u1", LIGHTS * HUES**2 + GREYS * SLOPES),
    ]
)
SMALLEST = 8  # side of an image that holds enough to be recognized once it is changed
DECODE_SIZE = 48
CHUNK = 512
CENTRE = np.outer(*[np.hanning(SIDE + 2)[1:-1]] * 2).astype(np.float32)  # weights that fall towards the edges

_NAME = "sketches 2"  # in the cache. Raise the number when an image would give another sketch.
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
    """Return an image as a small square, or NaN if it is unreadable or too small."""
    with suppress(UserError):  # reading it in its turn will say so
        if isinstance(images, EncodedImages):
            pixels, _ = _small_decoding(images).decode_with_loss(images.encoded(row), "")
        else:
            pixels = images.read(row)
        if max(pixels.shape[:2]) >= SMALLEST:
            return shrunk(pixels, SIDE)
    return np.broadcast_to(np.nan, (SIDE, SIDE, 3))


def _sketches_of(thumbnails: Floats) -> Sketches:
    sketches = np.zeros(len(thumbnails), SKETCH)
    sketches["is_read"] = np.isfinite(thumbnails).all((1, 2, 3))
    thumbnails[~sketches["is_read"]] = 0
    grey = thumbnails @ LUMA
    inner, span = grey[:, 1:-1, 1:-1], np.ptp(grey, (1, 2), keepdims=True)
    is_flat = span <= 1e-4 * np.abs(inner[:, :1, :1])
    sketches["grey"] = np.rint(255 * (grey - grey.min((1, 2), keepdims=True)) / np.where(is_flat, np.inf, span))
    sketches["histogram"] = np.rint(255 * _histograms(thumbnails, grey))
    colours = thumbnails.reshape(len(grey), -1, 3)
    mean = colours.mean(1, keepdims=True)
    covariance = (colours - mean).transpose(0, 2, 1) @ (colours - mean) / colours.shape[1]
    sketches["colour"], sketches["palette"] = np.arcsinh(mean[:, 0]), np.arcsinh(covariance.reshape(-1, 9))
    sketches["layout"] = np.arcsinh(inner.reshape(-1, 4, 4, 4, 4).mean((2, 4)).reshape(-1, 16))
    return sketches


def _histograms(thumbnails: Floats, grey: Floats) -> Floats:
    """Return the roots of two histograms that a crop changes little: of light by hue, and of light by slope."""
    white = 1.15 * np.percentile(np.abs(grey), 90, (1, 2), keepdims=True).astype(np.float32) + 1e-9
    light, slope = grey / white, np.hypot(*np.gradient(grey / white, axis=(1, 2)))
    red, green, blue = np.moveaxis(thumbnails, 3, 0) / (np.abs(grey) + white / 25)
    warm, cold = (_binned(0.5 + np.arcsinh(8 * each) / 5, HUES) for each in (red - green, blue - (red + green) / 2))
    lit = (_binned(light, LIGHTS)[:, :, None] * warm[:, None]).reshape(len(grey), -1, SIDE**2)
    tables = (lit, cold), (_binned(light, GREYS), _binned(1.6 * np.sqrt(slope), SLOPES))
    weights = np.sqrt(CENTRE).ravel() / np.sqrt(CENTRE).sum()
    return np.sqrt(
        np.hstack([(one @ (other * weights).transpose(0, 2, 1)).reshape(len(grey), -1) for one, other in tables])
    )


def _binned(values: NDArray[Any], bins: int) -> Floats:
    """Share each value from 0 to 1 between its two nearest bins. The result has images, bins and pixels."""
    places = values.reshape(len(values), 1, -1).clip(0, 1) * (bins - 1)
    return np.maximum(1 - np.abs(places - np.arange(bins, dtype=np.float32)[:, None]), 0)


def detail_of(grey: NDArray[Any]) -> NDArray[np.int8]:
    """Return how each inner pixel differs from its four neighbours."""
    details = []
    for part in np.array_split(grey, len(grey) // CHUNK + 1):
        around = np.sum([part[:, :-2, 1:-1], part[:, 2:, 1:-1], part[:, 1:-1, :-2], part[:, 1:-1, 2:]], 0, np.float32)
        detail = part[:, 1:-1, 1:-1] - around / 4
        # Strong edges are damped, or two parts with one outline would pass for copies whatever else differs.
        detail /= np.abs(detail) + np.median(np.abs(detail), (1, 2), keepdims=True) + 1
        details.append(np.rint(127 * detail).astype(np.int8))
    return np.concatenate(details)
