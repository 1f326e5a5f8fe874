"""The image files of Parquet tables that are too large for memory, copied to the cache so that any can be read."""

from collections.abc import Iterable

import numpy as np
import xxhash

from trainer.console import progress_bar
from trainer.datasets.base import Digests, Namer
from trainer.datasets.cache.format import INDEX, PIXELS
from trainer.datasets.cache.store import Entry, replacing
from trainer.datasets.cache.values import load_checked, save_checked
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.encoded import EncodedImages
from trainer.errors import RunError


class UnpackedImages(EncodedImages):
    def __init__(self, entry: Entry, index: bytes, decoding: Decoding, fingerprint: str, namer: Namer) -> None:
        self.decoding, self.channels, self.namer = decoding, decoding.channels, namer
        self._entry, self._folder, self._fingerprint = entry, entry.folder, fingerprint
        self._starts, self._sizes, self._digests = np.frombuffer(index, "<u8").reshape(-1, 3).T

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_entry": None}

    def __len__(self) -> int:
        return len(self._starts)

    def encoded(self, row: int) -> bytes:
        with (self._folder / PIXELS).open("rb", buffering=0) as file:
            file.seek(int(self._starts[row]))
            image = file.read(int(self._sizes[row]))
        if xxhash.xxh3_64_intdigest(image) != int(self._digests[row]):
            (self._folder / INDEX).unlink(missing_ok=True)
            raise RunError(f"The cache in {self._folder} is damaged. Run again, or resume, and it is written anew.")
        return image

    def fingerprint(self) -> str:
        return self._fingerprint

    def digests(self) -> Digests:
        return self._digests.astype(np.uint64)


def unpack(key: str, images: Iterable[bytes], count: int, size: int, limit: float) -> tuple[Entry, bytes]:
    """The entry that holds them, and its index. `images` is read only if it is new. Raises NoRoom or OSError."""
    entry = Entry(f"image files of {key}")
    with entry.writing():
        if (index := load_checked(entry.folder / INDEX)) and (entry.folder / PIXELS).exists():
            return entry, index
        for name in (INDEX, PIXELS):
            (entry.folder / name).unlink(missing_ok=True)
        rows = np.empty((count, 3), "<u8")
        entry.reserve(size + rows.nbytes, limit)
        with (
            replacing(entry.folder / PIXELS) as file,
            progress_bar(f"Copying {count:,} images into the cache, as memory is short", count) as advance,
        ):
            for row, image in zip(rows, images, strict=True):
                row[:] = np.array([file.tell(), file.write(image), xxhash.xxh3_64_intdigest(image)], np.uint64)
                advance(1)
        save_checked(entry.folder / INDEX, index := rows.tobytes())
    return entry, index
