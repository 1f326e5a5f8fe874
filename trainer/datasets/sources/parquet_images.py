"""The image files in Parquet tables, laid end to end so that any can be read: in memory, or else in the cache."""

import io
from array import array
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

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
_INDEX_ROW = np.dtype(("<u8", 3))


class _Packed(NamedTuple):
    rows: NDArray[np.uint64]  # the start, the size and the digest of each image
    content: bytes | Path  # or the folder in the cache that holds it


class ParquetImages(EncodedImages):
    """The images in one `column` of `files`, or in the `kept` rows of each, which take `size` bytes.

    `key` changes whenever they do. They are read when the first is asked for, which is never if the cache has them
    decoded.
    """

    def __init__(
        self,
        files: list[ParquetFile],
        column: str,
        key: str,
        size: int,
        options: ImageOptions,
        kept: list[Indices | None] | None = None,
    ) -> None:
        chosen = zip(files, kept or [None] * len(files), strict=True)
        self._kept = [np.arange(file.rows) if rows is None else rows for file, rows in chosen]
        self._firsts = np.cumsum([0, *map(len, self._kept)])
        super().__init__(options.decoding, partial(_name, files, self._kept, self._firsts))
        self._files, self._column, self._key, self._size = files, column, key, size
        self._limit = options.cache_limit_gb * GB

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def encoded(self, row: int) -> bytes:
        rows, content = self._packed
        start, size, digest = rows[row].tolist()
        if isinstance(content, bytes):
            return content[start : start + size]
        with (content / PIXELS).open("rb", buffering=0) as file:
            file.seek(start)
            image = file.read(size)
        if xxhash.xxh3_64_intdigest(image) != digest:
            (content / INDEX).unlink(missing_ok=True)
            raise RunError(f"The cache in {content} is damaged. Run again, or resume, and it is written anew.")
        return image

    def fingerprint(self) -> str:
        return f"{self._key}, {self.decoding.key}"

    @property
    def cache_key(self) -> str:
        return f"{self._key}, {self.decoding.cache_key}"

    def digests(self) -> Digests:
        return self._packed.rows[:, 2].astype(np.uint64)

    @cached_property
    def _packed(self) -> _Packed:
        if self._size > MEMORY_SHARE * (free := host.available_memory()):
            try:
                return self._in_cache()
            except (NoRoom, OSError) as error:
                if self._size > free:
                    raise UserError(
                        f"The images in {self._files[0].path.parent} fit neither in memory nor in the cache: {error}. "
                        "Use dataset=shards, which reads the same files where they are, or raise "
                        "dataset.cache_limit_gb."
                    ) from error
        index = self._write(memory := io.BytesIO())
        return _Packed(np.frombuffer(index, _INDEX_ROW), memory.getvalue())

    def _in_cache(self) -> _Packed:
        entry, count = Entry(f"image files of {self._key}"), len(self)
        with entry.writing():
            if not ((index := load_checked(entry.folder / INDEX)) and (entry.folder / PIXELS).exists()):
                for name in (INDEX, PIXELS):
                    (entry.folder / name).unlink(missing_ok=True)
                entry.reserve(self._size + count * _INDEX_ROW.itemsize, self._limit)
                with (
                    replacing(entry.folder / PIXELS) as file,
                    progress_bar(f"Copying {count:,} images into the cache, as memory is short", count) as advance,
                ):
                    index = self._write(file, advance)
                save_checked(entry.folder / INDEX, index)
        self.entry = entry
        return _Packed(np.frombuffer(index, _INDEX_ROW), entry.folder)

    def _write(self, target: IO[bytes], advance: Callable[[int], None] = lambda _: None) -> bytes:
        """Write the images end to end, and return their index."""
        sizes, digests = array("Q"), array("Q")
        for file, kept in zip(self._files, self._kept, strict=True):
            is_kept = np.isin(np.arange(file.rows), kept)
            for image, wanted in zip(chain.from_iterable(file.image_files(self._column)), is_kept, strict=True):
                if wanted:
                    sizes.append(target.write(image))
                    digests.append(xxhash.xxh3_64_intdigest(image))
            advance(len(kept))
        return np.column_stack([np.cumsum(sizes) - sizes, sizes, digests]).astype("<u8").tobytes()


def _name(files: list[ParquetFile], kept: list[Indices], firsts: Indices, row: int) -> str:
    number, inner = locate(firsts, row)
    return f"row {kept[number][inner]} of {files[number].path}"
