"""The mean, the deviation and the range of a split's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trainer.datasets.base import ArrayImages, Pixels, Split
from trainer.datasets.images.threads import map_rows

# Arrays are read whole. Of images that must be read one by one, this many tell the figures to about 0.003.
MOST_IMAGES = 2000
CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class Moments:
    """Statistics of pixels, on the scale that normalization sees, where uint8 runs from 0 to 1."""

    mean: list[float]  # for each channel
    std: list[float]
    least: float
    most: float


def measure(split: Split) -> Moments:
    """Measure a split's pixels. Every image counts the same whatever its size, as it does once it is resized."""
    counts, means, squares, least, most = map(np.array, zip(*_parts(split), strict=True))
    mean, square = (np.average(each, axis=0, weights=counts) for each in (means, squares))
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return Moments(mean.tolist(), std.tolist(), float(least.min()), float(most.max()))


_Part = tuple[int, Pixels, Pixels, float, float]


def _parts(split: Split) -> Iterator[_Part]:
    images, rows = split.images, split.rows
    if isinstance(images, ArrayImages):
        if (step := CHUNK_VALUES // images.pixels[0].size) <= 1:  # `read` leaves no large image resident
            return (_summarize(images.read(row)[None]) for row in rows.tolist())
        return (_summarize(images.pixels[rows[start : start + step]]) for start in range(0, len(rows), step))
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_IMAGES]).tolist()

    def read(row: int) -> _Part:
        return _summarize(images.read(row)[None])

    return map_rows(read, sample, rows_per_task=8, in_threads=not images.runs_user_code)


def _summarize(batch: Pixels) -> _Part:
    scale = 1 / 255 if batch.dtype == np.uint8 else 1.0
    # Summing whole lines first keeps NumPy's inner loop long.
    lines = batch.reshape(-1, batch.shape[2] * batch.shape[3])
    sums = lines.sum(0, dtype=np.float64), np.einsum("ij,ij->j", lines, lines, dtype=np.float64)
    mean, square = (each.reshape(-1, batch.shape[3]).mean(0) / len(lines) for each in sums)
    return len(batch), mean * scale, square * scale**2, float(batch.min()) * scale, float(batch.max()) * scale
