"""Finds the images that are one photo, though resized, recompressed, brightened or mirrored. It needs only pixels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from trainer.console import progress_bar
from trainer.datasets.base import Indices, Pixels, Split
from trainer.datasets.cache.values import remembered
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError

Floats = NDArray[np.float32]

# Under dataset.group_duplicates, the splits of stored runs follow from these.
SIDE, COLOUR_SIDE = 32, 4  # of a sketch
COARSE, FINE = 8, 24  # frequencies along each side: for finding candidates, and for judging them
CANDIDATES = 3
BLOCK_ENTRIES = 1 << 22
LEAST_LIKENESS = 0.9
GREY, OTHER_COLOUR = 4.0, 0.6  # in levels of 255, and as a share of the stronger colour
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_FREQUENCIES = np.arange(FINE, dtype=np.float32)
_COSINES = np.cos(np.pi * np.outer(_FREQUENCIES, np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)
# A photo's detail weakens with its frequency. Evened out, the light and the backdrop no longer decide.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)
_MIRROR = np.where(_FREQUENCIES % 2, -1, 1).astype(np.float32)


@dataclass(frozen=True)
class Matches:
    """Pairs of images, by their positions, with the earlier one of each in `originals`."""

    copies: Indices
    originals: Indices
    likeness: Floats  # 1 for the same pixels, and about 0 for two of the data set's images at random

    def groups(self, count: int) -> Indices:
        return connected(count, zip(self.copies.tolist(), self.originals.tolist(), strict=True))


def connected(count: int, pairs: Iterable[Iterable[int]]) -> Indices:
    """Return for each of `count` things the first of those that the pairs join it to."""
    first = list(range(count))

    def root(at: int) -> int:
        while first[at] != at:
            first[at] = first[first[at]]
            at = first[at]
        return at

    for pair in pairs:
        low, high = sorted(map(root, pair))
        first[high] = low
    return np.fromiter(map(root, range(count)), np.int64, count)


def find_copies(read: Callable[[int], Pixels], count: int, *, in_threads: bool = True) -> Matches:
    shapes, colours = np.empty((count, FINE, FINE), np.float32), np.empty((count, COLOUR_SIDE**2 * 3), np.float32)

    def sketch(at: int) -> None:
        shapes[at], colours[at] = _sketch(read(at))

    with progress_bar(f"Comparing the pixels of {count:,} images", 2 * count) as advance:
        for _ in map_rows(sketch, range(count), rows_per_task=16) if in_threads else map(sketch, range(count)):
            advance(1)
        # Where all images share a layout, as parts on one conveyor do, only what differs between them counts.
        spread = max(1 - float(np.square(shapes.mean(0)).sum()) * count / (count + 10), 1e-3)
        found = []
        for copies, originals in _candidates(shapes, advance):
            products = (shapes[copies] * shapes[originals]).sum(1)
            likeness = 1 - (1 - np.maximum(products.sum(1), products @ _MIRROR)) / spread
            same = (likeness >= LEAST_LIKENESS) & ~differ_in_colour(colours[copies], colours[originals])
            found.append((copies[same], originals[same], likeness[same].clip(max=1)))
    return Matches(*map(np.concatenate, zip(*found, strict=True)))


def with_copies_grouped(split: Split) -> Split:
    """Put near duplicates into one group, along with the groups that they were in."""
    images, rows, count = split.images, split.rows, len(split.labels)
    if images.runs_user_code:
        raise UserError("dataset.group_duplicates cannot compare images that your own code makes. Set it to false.")

    def pairs() -> list[list[int]]:
        found = find_copies(lambda at: images.read(int(rows[at])), len(rows))
        return np.column_stack([rows[found.copies], rows[found.originals]]).tolist()

    links = remembered(f"copies among {images.fingerprint()}, rows {xxhash.xxh3_64_hexdigest(rows.tobytes())}", pairs)
    if split.groups is not None:
        _, firsts, numbers = np.unique(split.groups, return_index=True, return_inverse=True)
        links += np.column_stack([np.arange(count), firsts[numbers]]).tolist()
    return replace(split, groups=connected(count, links))


def shrunk(pixels: Pixels, side: int, reducing_gap: float | None = None) -> Pixels:
    """Return an image as a small square with three channels, which are grey unless it is 8-bit RGB."""
    size, smooth = (side, side), Image.Resampling.BILINEAR
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.asarray(Image.fromarray(pixels).resize(size, smooth, reducing_gap=reducing_gap))
    grey = Image.fromarray(np.nan_to_num(pixels.mean(2, np.float32))).resize(size, smooth)
    return np.asarray(grey)[:, :, None].repeat(3, 2)


def _sketch(pixels: Pixels) -> tuple[Floats, Floats]:
    """Return the pattern of light and dark, as a unit vector of frequencies, and the colours without brightness."""
    small = shrunk(pixels, SIDE, reducing_gap=4).astype(np.float32)
    grey = small @ LUMA
    shape = _COSINES @ (grey - grey.mean()) @ _COSINES.T * _WEIGHTS
    colour = (small - grey[:, :, None]).reshape(COLOUR_SIDE, -1, COLOUR_SIDE, SIDE // COLOUR_SIDE, 3).mean((1, 3))
    is_blank = np.ptp(grey) <= 1e-4 * np.abs(grey).max()
    return shape * np.float32(0 if is_blank else 1 / np.linalg.norm(shape)), (colour + colour[:, ::-1]).ravel() / 2


def _candidates(shapes: Floats, advance: Callable[[int], None]) -> Iterator[tuple[Indices, Indices]]:
    """Pair each image with the few earlier ones that are most like it, so that the pairs never outgrow the images."""
    coarse = shapes[:, :COARSE, :COARSE]
    coarse = coarse / (np.linalg.norm(coarse, axis=(1, 2), keepdims=True) + np.float32(1e-12))
    # Mirroring changes only the sign of the odd frequencies.
    even, odd = (coarse[:, :, first::2].reshape(len(shapes), -1) for first in (0, 1))
    step = min(1024, max(1, BLOCK_ENTRIES // len(shapes)))
    for start in range(0, len(shapes), step):
        rows = np.arange(start, end := min(start + step, len(shapes)))
        alike = odd[start:end] @ odd[:end].T
        np.abs(alike, out=alike)
        alike += even[start:end] @ even[:end].T
        alike[:, start:][np.triu_indices(len(rows))] = -np.inf
        for _ in range(CANDIDATES):
            best = rows - start, alike.argmax(1)
            is_near, alike[best] = alike[best] > LEAST_LIKENESS - 0.1, -np.inf
            yield rows[is_near], best[1][is_near]
        advance(len(rows))


def differ_in_colour(one: Floats, other: Floats) -> NDArray[np.bool_]:
    """Return a mask of the pairs that differ in colour. A grey copy of a photo does not count as differing."""
    strengths = np.sqrt([np.square(each).mean(1) for each in (one, other, one - other)])
    return (strengths[:2].min(0) > GREY / 4) & (strengths[2] > np.maximum(GREY, OTHER_COLOUR * strengths[:2].max(0)))
