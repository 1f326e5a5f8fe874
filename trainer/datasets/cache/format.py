"""Decoded images on disk: all pixels end to end in one file, and an index of their shapes and checksum."""

import math
import mmap
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainer import host
from trainer.datasets.base import ArrayImages, Images, Indices, Pixels
from trainer.datasets.cache.store import Entry, replacing
from trainer.datasets.damage import file_digest
from trainer.datasets.sources.numpy_files import open_npz
from trainer.errors import RunError, UserError

FORMAT_VERSION = 2
PIXELS, INDEX = "pixels.bin", "index.npz"
MEMORY_SHARE = 0.25  # of the available memory, for one split
# Where images average more than this, each is in memory only while it is in use. Paging one in costs less than
# resizing it does.
LARGE_IMAGE = 2**20
_BLOCK = 2**21  # the system may page in this much around what is read
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13


class CachedImages(Images):
    """Images read from a cache entry. They pickle as its path, and the process that unpickles them maps it."""

    entry: Entry | None = None  # held so that no run evicts the files
    transient: mmap.mmap | None = None  # the map of large images

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder = folder
        self._fingerprint = fingerprint

    def fingerprint(self) -> str:
        return self._fingerprint

    def _read_transient(self, start: int, shape: Any) -> Pixels:
        assert self.transient
        pixels = np.frombuffer(self.transient, np.uint8, math.prod(shape), start)
        weakref.finalize(pixels, _page_out, self.transient, start, start + len(pixels))  # its views keep it alive
        return pixels.reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder,), {"namer": self.namer}


class CachedArray(CachedImages, ArrayImages):
    """Images of one size."""

    def __init__(self, folder: Path, fingerprint: str, pixels: Pixels) -> None:
        CachedImages.__init__(self, folder, fingerprint)
        ArrayImages.__init__(self, pixels)

    def read(self, row: int) -> Pixels:
        pixels = self.pixels[row]
        return self._read_transient(int(row) * pixels.size, pixels.shape) if self.transient else pixels


class CachedRagged(CachedImages):
    """Images of mixed sizes: image `row` is `packed[bounds[row] : bounds[row + 1]]` in the shape `shapes[row]`."""

    def __init__(self, folder: Path, fingerprint: str, packed: Pixels, shapes: Indices) -> None:
        super().__init__(folder, fingerprint)
        self.packed = packed
        self.shapes = shapes
        self.bounds = np.concatenate([[0], shapes.prod(axis=1).cumsum()])
        self.channels = int(shapes[0, 2])

    def __len__(self) -> int:
        return len(self.shapes)

    def read(self, row: int) -> Pixels:
        if self.transient:
            return self._read_transient(int(self.bounds[row]), self.shapes[row].tolist())
        return self.packed[self.bounds[row] : self.bounds[row + 1]].reshape(self.shapes[row])


def write_images(folder: Path, images: Iterable[Pixels], count: int, fingerprint: str) -> None:
    """Store `count` uint8 images. The index appears last and at once, so an entry that has one is whole."""
    for name in (INDEX, PIXELS):
        (folder / name).unlink(missing_ok=True)
    shapes, checksum = np.empty((count, 3), np.int64), xxhash.xxh3_64()
    with replacing(folder / PIXELS) as file:
        for row, pixels in enumerate(images):
            shapes[row] = pixels.shape
            content = np.ascontiguousarray(pixels).data
            file.write(content)
            checksum.update(content)
    with replacing(folder / INDEX) as file:
        np.savez(file, shapes=shapes, hashes=[fingerprint, checksum.hexdigest()])


def open_images(folder: Path, *, mapped: bool = False, verify: bool = True) -> CachedImages | None:
    """Open an entry's images, in memory if they are small, fit and are not `mapped`. None if absent or damaged."""
    try:
        with open_npz(folder / INDEX) as index:
            shapes, (fingerprint, checksum) = index["shapes"](), index["hashes"]().tolist()
        size = (folder / PIXELS).stat().st_size
        if size != shapes.prod(axis=1).sum() or (verify and file_digest(folder / PIXELS, xxhash.xxh3_64()) != checksum):
            return None
    except (OSError, KeyError, UserError):
        return None
    are_large = size > LARGE_IMAGE * len(shapes)
    mapping = _map(folder / PIXELS) if mapped or are_large or size > MEMORY_SHARE * host.available_memory() else None
    packed = np.frombuffer(mapping, np.uint8) if mapping else np.fromfile(folder / PIXELS, np.uint8)
    images: CachedImages
    if (shapes == shapes[0]).all():
        images = CachedArray(folder, fingerprint, packed.reshape(len(shapes), *shapes[0]))
    else:
        images = CachedRagged(folder, fingerprint, packed, shapes)
    images.transient = mapping if are_large else None
    return images


def _page_out(mapping: mmap.mmap, start: int, end: int) -> None:
    """Give pages back to the system's file cache, where they count against no process."""
    if hasattr(mmap, "MADV_DONTNEED"):
        start -= start % _BLOCK
        with suppress(OSError):  # such as for locked memory
            mapping.madvise(mmap.MADV_DONTNEED, start, end - start + _BLOCK)


def _reopen(folder: Path) -> CachedImages:
    if (images := open_images(folder, mapped=True, verify=False)) is None:
        raise RunError(f"The decoded images in {folder} were removed during the run. Resume it to rebuild them.")
    return images


def _map(path: Path) -> mmap.mmap:
    """Map a file, copy-on-write where the system allows it, because torch warns about read-only arrays."""
    with path.open("rb") as file:
        with suppress(OSError):
            if sys.platform == "linux":  # which otherwise refuses a private map larger than its memory
                return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
