"""Features on disk, found again by the pixels that they were computed from, whichever data set those come from."""

import time
from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.config import Config
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB
from trainer.datasets.cache.store import GB, Entry, NoRoom
from trainer.reporting.log import log

FEATURES = "features.bin"
WRITE_SECONDS = 2.0
Values = NDArray[np.float32]


def cache_limit(config: Config) -> float:
    """Return dataset.cache_limit_gb in bytes."""
    return config.dataset.arguments.get("cache_limit_gb", DEFAULT_LIMIT_GB) * GB


def key_of(image: Values) -> bytes:
    """Return the key of a C×H×W image."""
    return xxhash.xxh3_128_digest(np.ascontiguousarray(image.transpose(1, 2, 0)).data)


class FeatureCache:
    """One backbone's features, in records that are only ever appended, so a killed run keeps what it had computed.

    Where the cache is full or cannot be used, it warns once and keeps nothing more.
    """

    def __init__(self, backbone: str, width: int, limit: float) -> None:
        self._limit, self._written_at, self._is_usable = limit, time.monotonic(), True
        self._record = np.dtype([("key", "V16"), ("check", "<u8"), ("values", "<f4", (width,))])
        self._places: dict[bytes, int] = {}
        self._unwritten: dict[bytes, Values] = {}
        try:
            self._entry = Entry(backbone)
            self._path = self._entry.folder / FEATURES
            if count := self._whole_records():
                self._records = np.memmap(self._path, self._record, "r", shape=count)
                self._places = {key: place for place, key in enumerate(self._records["key"].tolist())}
        except OSError as error:
            self._give_up(error)

    def find(self, key: bytes) -> Values | None:
        """Return an image's features, or None if their record is absent or damaged."""
        if (place := self._places.get(key)) is None:
            return None
        record = self._records[place]
        return record["values"] if record["check"] == _check(key, record["values"]) else None

    def add(self, keys: Iterable[bytes], features: Values) -> None:
        self._unwritten.update(zip(keys, features, strict=True))
        if time.monotonic() - self._written_at >= WRITE_SECONDS:
            self.flush()

    def flush(self) -> None:
        unwritten, self._unwritten, self._written_at = self._unwritten, {}, time.monotonic()
        if not (unwritten and self._is_usable):
            return
        records = np.array([(key, _check(key, each), each) for key, each in unwritten.items()], self._record)
        try:
            with self._entry.writing():
                end = self._whole_records() * self._record.itemsize
                self._entry.reserve(end + records.nbytes, self._limit)
                self._path.touch(0o600)
                with self._path.open("r+b") as file:
                    file.seek(end)  # over what a killed writer left of a record
                    file.write(records.tobytes())
        except (OSError, NoRoom) as error:
            self._give_up(error)

    def _whole_records(self) -> int:
        return self._path.stat().st_size // self._record.itemsize if self._path.exists() else 0

    def _give_up(self, error: Exception) -> None:
        self._is_usable = False
        log.warning(
            f"The features cannot be kept for later runs: {error}. Raise dataset.cache_limit_gb, or point "
            "XDG_CACHE_HOME at another disk."
        )


def _check(key: bytes, values: Values) -> int:
    return xxhash.xxh3_64_intdigest(key + values.tobytes())
