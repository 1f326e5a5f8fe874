"""The image files in Parquet tables, laid end to end so that any can be read: in memory, or else in the cache."""

import io
import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO

import numpy as np
import xxhash

from trainer import host
from trainer.console import progress_bar
from trainer.datasets.base import Digests, Indices
from trainer.datasets.cache.format import INDEX, PIXELS
from trainer.datasets.cache.store import GB, Entry, NoRoom, replacing
from trainer.datasets.cache.values import load_checked, save_checked
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.options import ImageOptions
from trainer.datasets.sources.parquet_files import ParquetFile, locate
from trainer.errors import RunError, UserError

MEMORY_SHARE = 0.5  # of what is free, beyond which the images are better read from disk
_INDEX_ROW = struct.Struct("<3Q")


class ParquetImages(EncodedImages):
    """The images in one `column` of `files`, which take `size` bytes. `key` changes whenever they do."""

    def __init__(self, files: list[ParquetFile], column: str, key: str, size: int, options: ImageOptions) -> None:
        firsts = np.cumsum([0, *(file.rows for file in files)])
        super().__init__(options.decoding, partial(_name, files, firsts))
        self._key, self._content = key, b""

        def images() -> Iterable[bytes]:
            return (image for file in files for image in file.image_files(column))

        if size > MEMORY_SHARE * (free := host.available_memory()):
            try:
                self.entry, index = _in_cache(key, images(), int(firsts[-1]), size, options.cache_limit_gb * GB)
            except (NoRoom, OSError) as error:
                if size > free:
                    raise UserError(
                        f"The images in {files[0].path.parent} fit neither in memory nor in the cache: {error}. Use "
                        "dataset=shards, which reads the same files where they are, or raise dataset.cache_limit_gb."
                    ) from error
        self._folder = self.entry.folder if self.entry else None
        if not self._folder:
            index = _write(images(), memory := io.BytesIO())
            self._content = memory.getvalue()
        self._index = np.frombuffer(index, "<u8").reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._index)

    def encoded(self, row: int) -> bytes:
        start, size, digest = self._index[row].tolist()
        if not self._folder:
            return self._content[start : start + size]
        with (self._folder / PIXELS).open("rb", buffering=0) as file:
            file.seek(start)
            image = file.read(size)
        if xxhash.xxh3_64_intdigest(image) != digest:
            (self._folder / INDEX).unlink(missing_ok=True)
            raise RunError(f"The cache in {self._folder} is damaged. Run again, or resume, and it is written anew.")
        return image

    def fingerprint(self) -> str:
        return f"{self._key}, {self.decoding.key}"

    @property
    def cache_key(self) -> str:
        return f"{self._key}, {self.decoding.cache_key}"

    def digests(self) -> Digests:
        return self._index[:, 2].astype(np.uint64)


def _write(images: Iterable[bytes], file: IO[bytes], advance: Callable[[int], None] = lambda _: None) -> bytes:
    """Write the images end to end, and return their index: the start, the size and the digest of each."""
    index = bytearray()
    for image in images:
        index += _INDEX_ROW.pack(file.tell(), file.write(image), xxhash.xxh3_64_intdigest(image))
        advance(1)
    return bytes(index)


def _in_cache(key: str, images: Iterable[bytes], count: int, size: int, limit: float) -> tuple[Entry, bytes]:
    """Return the entry that holds the images, and its index. They are read only if it is new."""
    entry = Entry(f"image files of {key}")
    with entry.writing():
        if (index := load_checked(entry.folder / INDEX)) and (entry.folder / PIXELS).exists():
            return entry, index
        for name in (INDEX, PIXELS):
            (entry.folder / name).unlink(missing_ok=True)
        entry.reserve(size + count * _INDEX_ROW.size, limit)
        with (
            replacing(entry.folder / PIXELS) as file,
            progress_bar(f"Copying {count:,} images into the cache, as memory is short", count) as advance,
        ):
            index = _write(images, file, advance)
        save_checked(entry.folder / INDEX, index)
    return entry, index


def _name(files: list[ParquetFile], firsts: Indices, row: int) -> str:
    number, inner = locate(firsts, row)
    return f"row {inner} of {files[number].path}"
