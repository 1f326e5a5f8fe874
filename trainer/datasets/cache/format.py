"""Decoded images on disk: all pixels end to end in one file, and an index of their shapes."""

import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainer import host
from trainer.datasets.base import ArrayImages, Images, Indices, Pixels
from trainer.datasets.cache.store import INDEX, PIXELS, Entry
from trainer.datasets.sources.numpy_files import open_npz
from trainer.errors import RunError, UserError
from trainer.runs.files import move_into_place

FORMAT_VERSION = 1
MEMORY_SHARE = 0.25  # of the available memory, for one split
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13


class CachedImages(Images):
    """Images read from a cache entry. They pickle as its path, and the process that unpickles them maps it."""

    entry: Entry | None = None  # held so that no run evicts the files

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder = folder
        self._fingerprint = fingerprint

    def fingerprint(self) -> str:
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder,), {"namer": self.namer}


class CachedArray(CachedImages, ArrayImages):
    """Images of one size."""

    def __init__(self, folder: Path, fingerprint: str, pixels: Pixels) -> None:
        CachedImages.__init__(self, folder, fingerprint)
        ArrayImages.__init__(self, pixels)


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
        return self.packed[self.bounds[row] : self.bounds[row + 1]].reshape(self.shapes[row])


def write_images(folder: Path, images: Iterable[Pixels], count: int, fingerprint: str) -> None:
    """Store `count` uint8 images. The index appears last and at once, so an entry that has one is whole."""
    for name in (INDEX, PIXELS):  # unlinked rather than overwritten, in case a process has them mapped
        (folder / name).unlink(missing_ok=True)
    shapes = np.empty((count, 3), np.int64)
    with (folder / PIXELS).open("wb", buffering=2**20) as file:
        for row, pixels in enumerate(images):
            shapes[row] = pixels.shape
            file.write(np.ascontiguousarray(pixels).data)
        file.flush()
        os.fsync(file.fileno())
    unfinished = folder / f"unfinished-{INDEX}"
    np.savez(unfinished, shapes=shapes, fingerprint=fingerprint)
    move_into_place(unfinished, folder / INDEX)


def open_images(folder: Path, *, mapped: bool = False) -> CachedImages | None:
    """An entry's images, in memory when they fit and `mapped` is false. None when it is absent or damaged."""
    try:
        with open_npz(folder / INDEX) as index:
            shapes, fingerprint = index["shapes"](), str(index["fingerprint"]())
        size = (folder / PIXELS).stat().st_size
    except (OSError, UserError):
        return None
    if size != shapes.prod(axis=1).sum():
        return None
    if mapped or size > MEMORY_SHARE * host.available_memory():
        packed = np.frombuffer(_map(folder / PIXELS), np.uint8)
    else:
        packed = np.fromfile(folder / PIXELS, np.uint8)
    if (shapes == shapes[0]).all():
        return CachedArray(folder, fingerprint, packed.reshape(len(shapes), *shapes[0]))
    return CachedRagged(folder, fingerprint, packed, shapes)


def _reopen(folder: Path) -> CachedImages:
    if (images := open_images(folder, mapped=True)) is None:
        raise RunError(f"The decoded images in {folder} were removed during the run. Resume it to rebuild them.")
    return images


def _map(path: Path) -> mmap.mmap:
    """Copy-on-write where the system allows it, because torch warns about read-only arrays."""
    with path.open("rb") as file:
        with suppress(OSError):
            if sys.platform == "linux":  # which otherwise refuses a private map larger than its memory
                return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
