"""Decode images once and keep the pixels for later epochs, ranks and runs."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from trainer.console import console
from trainer.datasets.base import Images, Pixels
from trainer.datasets.cache.folder import place_of
from trainer.datasets.cache.format import FORMAT_VERSION, INDEX, CachedImages, open_images, write_images
from trainer.datasets.cache.store import Entry
from trainer.datasets.images.shrinking import shrunk
from trainer.datasets.images.threads import map_rows

DEFAULT_LIMIT_GB = 20.0
SAMPLE_SIZE = 64  # images decoded to estimate the size of them all
TASK_BYTES = 4 * 2**20
INDEX_BYTES_PER_IMAGE = 24


class Downscaled(Images):
    """Images shrunk until their shorter side is at most `shorter_side`, as torchvision's Resize would."""

    def __init__(self, images: Images, shorter_side: int) -> None:
        self.images = images
        self.shorter_side = shorter_side
        self.channels, self.namer = images.channels, images.namer
        self.runs_user_code, self.blocks = images.runs_user_code, images.blocks

    def __len__(self) -> int:
        return len(self.images)

    def read(self, row: int) -> Pixels:
        return self.shrink(self.images.read(row))

    def shrink(self, pixels: Pixels) -> Pixels:
        shorter = min(pixels.shape[:2])
        if shorter <= self.shorter_side:
            return pixels
        return shrunk(pixels, *(side * self.shorter_side // shorter for side in pixels.shape[:2]))

    def fingerprint(self) -> str:
        return f"{self.images.fingerprint()}, downscaled to {self.shorter_side}"


def cached(images: Images, key: str, limit: float, name: str) -> CachedImages:
    """Return uint8 `images` from the cache, decoding them into it if need be. Raises NoRoom or OSError.

    `key` must change whenever `images` would give other pixels. `name` is for messages, such as "train".
    """
    key = f"{key}, format {FORMAT_VERSION}"
    try:
        entry = Entry(key)
    except OSError:  # a cache that cannot be written may still hold them
        if (found := open_images(place_of(key))) is None:
            raise
        found.namer = images.namer
        return found
    if (found := open_images(entry.folder)) is None:
        with entry.writing():
            if (found := open_images(entry.folder)) is None:  # unless the writer before us built it
                if (entry.folder / INDEX).exists():
                    console.print(f"The cached {name} images are damaged, so they are decoded again.")
                _build(images, entry, limit, name)
                found = open_images(entry.folder, verify=False)
    if found is None:
        raise OSError("its files vanished")
    found.entry, found.namer = entry, images.namer
    return found


def _build(images: Images, entry: Entry, limit: float, name: str) -> None:
    count = len(images)

    def sizes(row: int) -> tuple[int, int]:
        """Return the bytes of an image as it is decoded, and as it is kept."""
        if isinstance(images, Downscaled):
            return (pixels := images.images.read(row)).nbytes, images.shrink(pixels).nbytes
        return (size := images.read(row).nbytes), size

    sample = np.random.default_rng(0).choice(count, min(count, SAMPLE_SIZE), replace=False).tolist()
    first = sizes(sample[0])
    found = np.array([first, *map_rows(sizes, sample[1:], rows_per_task=1, image_bytes=first[0])])
    largest, typical = int(found[:, 0].max()), float(found[:, 1].mean())

    def reserve(written: int, rows_left: int) -> int:
        expected = written + round(rows_left * typical)
        entry.reserve(expected + count * INDEX_BYTES_PER_IMAGE, limit)
        return expected

    def decoded(reserved: int) -> Iterator[Pixels]:
        written = 0
        rows_per_task = int(np.clip(TASK_BYTES // typical, 1, 256))
        title = f"Decoding {count:,} {name} images into the cache"
        in_order = map_rows(images.read, range(count), rows_per_task=rows_per_task, image_bytes=largest, title=title)
        with closing(in_order):  # which ends its progress bar if the room runs out
            for done, pixels in enumerate(in_order, start=1):
                written += pixels.nbytes
                if written > reserved:
                    reserved = reserve(written, count - done)
                yield pixels

    write_images(entry.folder, decoded(reserve(0, count)), count, images.fingerprint())
