"""Image files, decoded each time they are read."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Digests, digests_of
from trainer.datasets.cache.values import remembered
from trainer.datasets.images.decode import Decoding, Misfit, UnreadableImage, read_file
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.images.threads import map_rows
from trainer.errors import RunError

# A fingerprint covers every byte up to this total. Beyond it, each file gives its size and a block from its middle.
FINGERPRINT_BYTES = 4 * 2**30
SMALLEST_BLOCK = 4096
DIGESTED_BLOCK = 16384  # stored runs hold digests, so this never changes
KEPT_HASH = 8  # bytes of each file's hash, to tell whether it has been replaced


class PathArray:
    """Paths packed in two arrays. A forked worker would copy a list of strings merely by reading it."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        encoded = [os.fsencode(path) for path in paths]
        self._text = b"".join(encoded)
        self._bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> str:
        row = range(len(self))[row]
        return os.fsdecode(self._text[self._bounds[row] : self._bounds[row + 1]])

    def __iter__(self) -> Iterator[str]:
        return (os.fsdecode(self._text[start:end]) for start, end in pairwise(self._bounds.data))

    def first_ending_in(self, endings: Iterable[str]) -> int | None:
        """Return the row of the first path with one of these endings, in any letter case."""
        pattern = re.compile(b"|".join(re.escape(ending.encode()) for ending in endings), re.IGNORECASE)
        for match in pattern.finditer(self._text):
            after = int(np.searchsorted(self._bounds, match.end()))
            if self._bounds[after] == match.end():
                return after - 1
        return None

    def digest(self) -> bytes:
        return hashlib.sha256(self._text + self._bounds.tobytes()).digest()


class FileImages(EncodedImages):
    """Image files at absolute paths. Only those are held, so data of any size streams in bounded memory."""

    def __init__(self, paths: PathArray | Iterable[str | Path], channels: int | Decoding, advice: str = "") -> None:
        self.paths = paths if isinstance(paths, PathArray) else PathArray(paths)
        super().__init__(channels if isinstance(channels, Decoding) else Decoding(channels), self.paths.__getitem__)
        self._hashes = b""  # known once there is a fingerprint, to which every later read is held
        self.advice = advice  # a sentence to follow the message about an unreadable file

    def __len__(self) -> int:
        return len(self.paths)

    def called(self, row: int) -> str:
        return self.paths[row]

    @contextmanager
    def opened(self, row: int) -> Iterator[bytes]:
        try:
            with super().opened(row) as data:
                yield data
        except Misfit:
            raise
        except UnreadableImage as error:
            raise UnreadableImage(f"{error} {self.advice}".rstrip()) from error

    def encoded(self, row: int) -> bytes:
        path = self.paths[row]
        if not self._hashes:
            return read_file(path, path)
        try:
            data = read_file(path, path)
        except UnreadableImage as error:
            raise _changed(path, "was removed or became unreadable") from error
        if _size_and_times(path) != tuple(self._stats[row].tolist()):
            start, count = self._hashed_part(row)
            found = hashlib.sha256(memoryview(data)[start : start + count]).digest()[:KEPT_HASH]
            if len(data) != self._stats[row, 0] or not self._hashes.startswith(found, row * KEPT_HASH):
                raise _changed(path, "was replaced or edited")
        return data

    def fingerprint(self) -> str:
        """Hash the files' contents, which are read again only when `cache_key` has changed."""
        fingerprint, hashes = remembered(f"contents {self.cache_key}", self._hash_contents)
        self._hashes = bytes.fromhex(hashes)
        return fingerprint

    def only(self, kept: NDArray[np.bool_]) -> "FileImages":
        return self if kept.all() else FileImages(compress(self.paths, kept), self.decoding, self.advice)

    def exist(self) -> NDArray[np.bool_]:
        """Return a mask of the files that are there and not empty."""
        return self._stats[:, 0] > 0

    def checksums(self) -> Digests:
        """Return a number for each file, from the same bytes as the fingerprint."""
        if not self._hashes:
            self.fingerprint()
        return np.frombuffer(self._hashes, "<u8") ^ self._stats[:, 0].astype(np.uint64)

    def stamps(self) -> Digests:
        """Return a number for each file that changes when it is written, replaced or moved."""
        return digests_of(map(os.fsencode, self.paths)) ^ digests_of(self._stats)

    def digests(self) -> Digests:
        """Return a digest of each file's size and a block from its middle."""

        def sample(row: int) -> bytes:
            path, size = self.paths[row], int(self._stats[row, 0])
            with suppress(UnreadableImage):  # decoding it will say so
                return b"%d %b" % (
                    size,
                    read_file(path, path, start=max(0, size - DIGESTED_BLOCK) // 2, count=DIGESTED_BLOCK),
                )
            return b""

        found = remembered(f"digests {self.cache_key}", lambda: digests_of(map_rows(sample, range(len(self)))).tolist())
        return np.array(found, np.uint64)

    @cached_property
    def cache_key(self) -> str:
        """Text that changes when a file is written, replaced or moved, or would be decoded differently."""
        digest = hashlib.sha256(self.paths.digest())
        digest.update(self._stats.data)
        return f"{digest.hexdigest()}, {self.decoding.cache_key}"

    def unreadable(self) -> dict[int, str]:
        """Say what is wrong with each row that cannot be decoded. Sound files are remembered until any changes."""
        suspects = remembered(f"unreadable {self.cache_key}", self._find_unreadable)
        return {row: problem for row in suspects if (problem := self._problem(row))}

    @cached_property
    def _stats(self) -> NDArray[np.int64]:
        """A row for each file: its size and times."""
        return np.fromiter(map(_size_and_times, self.paths), np.dtype((np.int64, 3)), len(self))

    @cached_property
    def _block(self) -> int:
        whole = self._stats[:, 0].sum() <= FINGERPRINT_BYTES
        return FINGERPRINT_BYTES if whole else max(SMALLEST_BLOCK, FINGERPRINT_BYTES // len(self))

    def _hashed_part(self, row: int) -> tuple[int, int]:
        size = int(self._stats[row, 0])
        return max(0, size - self._block) // 2, min(size, self._block)

    def _hash_contents(self) -> tuple[str, str]:
        """Return the fingerprint, and the start of each file's hash."""

        def hash_file(row: int) -> bytes:
            path, (start, count) = self.paths[row], self._hashed_part(row)
            if not count:
                self.read(row)  # empty or missing, which this reports
            return hashlib.sha256(read_file(path, path, start=start, count=count)).digest()

        digest, kept = hashlib.sha256(self._stats[:, 0].astype("<i8").tobytes()), bytearray()
        for file_hash in map_rows(hash_file, range(len(self)), title=f"Fingerprinting {len(self):,} files"):
            digest.update(file_hash)
            kept += file_hash[:KEPT_HASH]
        return f"{len(self)} files, {self.decoding.key}:{digest.hexdigest()[:16]}", kept.hex()

    def _find_unreadable(self) -> list[int]:
        problems = map_rows(self._problem, range(len(self)), rows_per_task=16, title=f"Checking {len(self):,} images")
        return [row for row, problem in enumerate(problems) if problem]

    def _problem(self, row: int) -> str | None:
        try:
            self.read(row)
        except UnreadableImage as error:
            return str(error)
        return None


def _changed(path: str, what: str) -> RunError:
    return RunError(
        f"The image {path} {what} during the run. Put the original back, then continue with task=resume "
        "run=FOLDER. To train on the files as they are now, start a new run."
    )


def _size_and_times(path: str) -> tuple[int, int, int]:
    try:
        stat = os.stat(path)  # noqa: PTH116 (a Path for each of a million files costs seconds)
    except OSError:
        return 0, 0, 0  # reading the file will say what is wrong
    # Archives and `cp -p` restore the modification time, but nothing restores the change time.
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
