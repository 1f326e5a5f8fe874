"""Features on disk, found again by the pixels that they were computed from, whichever data set those come from."""

from collections.abc import Mapping

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.datasets.cache.store import Entry

FEATURES = "features.bin"
Key = bytes


def key_of(pixels: NDArray[np.float32]) -> Key:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data)


class FeatureFile:
    """Records of one size that are only ever appended, so a killed run keeps what it had computed.

    It raises OSError where the cache cannot be used, and NoRoom where it is full.
    """

    def __init__(self, key: str, width: int, limit: float) -> None:
        self._entry, self._limit = Entry(key), limit
        self._path = self._entry.folder / FEATURES
        self._record = np.dtype([("key", "V16"), ("check", "<u8"), ("values", "<f4", (width,))])
        count = self._whole_records()
        self._records = np.memmap(self._path, self._record, "r", shape=count) if count else np.empty(0, self._record)
        self._places = {key: place for place, key in enumerate(self._records["key"].tolist())}

    def find(self, key: Key) -> NDArray[np.float32] | None:
        """None for a damaged record too."""
        if (place := self._places.get(key)) is None:
            return None
        record = self._records[place]
        return record["values"] if record["check"] == _check(key, record["values"]) else None

    def add(self, features: Mapping[Key, NDArray[np.float32]]) -> None:
        records = np.array([(key, _check(key, each), each) for key, each in features.items()], self._record)
        with self._entry.writing():
            end = self._whole_records() * self._record.itemsize
            self._entry.reserve(end + records.nbytes, self._limit)
            self._path.touch(0o600)
            with self._path.open("r+b") as file:
                file.seek(end)  # over what a killed writer left of a record
                file.write(records.tobytes())

    def _whole_records(self) -> int:
        return self._path.stat().st_size // self._record.itemsize if self._path.exists() else 0


def _check(key: Key, values: NDArray[np.float32]) -> int:
    return xxhash.xxh3_64_intdigest(key + values.tobytes())
