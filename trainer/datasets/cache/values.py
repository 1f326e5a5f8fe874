"""Values that are cached as one file each, with a checksum, so that a damaged one counts as missing.

Where the cache cannot be written or has no room, nothing is kept and nothing is said.
"""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from trainer.datasets.cache.folder import open_store, value_file
from trainer.datasets.cache.store import GB, NoRoom, replacing, room_for

T = TypeVar("T")

CHECKSUM_BYTES = 8
# What the whole cache is held to when a value is added: dataset.cache_limit_gb of the data that was read last.
limit_gb = ContextVar("limit_gb", default=math.inf)


def remembered(key: str, compute: Callable[[], T]) -> T:
    """Return a JSON value that is slow to compute, from the cache if it is there."""
    if (value := recall(key)) is None:
        remember(key, value := compute())
    return value


def recall(key: str) -> Any:
    """Return the JSON value that was last kept under `key`, or None."""
    return json.loads(recall_bytes(key) or b"null")


def remember(key: str, value: Any) -> None:
    keep_bytes(key, json.dumps(value).encode())


def recall_bytes(key: str) -> bytes | None:
    return load_checked(value_file(key))


def keep_bytes(key: str, content: bytes) -> None:
    place = value_file(key)
    with suppress(OSError, NoRoom), room_for(CHECKSUM_BYTES + len(content), float(limit_gb.get()) * GB, place):
        save_checked(place, content)


def trim() -> None:
    """Bring the cache back under its limit, after files were saved for which no room was made."""
    with suppress(OSError, NoRoom), room_for(0, float(limit_gb.get()) * GB):
        pass


def load_checked(file: Path) -> bytes | None:
    with suppress(OSError), file.open("rb", buffering=0) as stream:
        checksum, content = stream.read(CHECKSUM_BYTES), stream.read()
        with suppress(OSError):
            os.utime(file)  # its time is its last use
        return content if xxhash.xxh3_64_digest(content) == checksum else None
    return None


def save_checked(file: Path, content: bytes) -> None:
    with suppress(OSError):
        open_store()
        with replacing(file) as stream:
            stream.writelines([xxhash.xxh3_64_digest(content), content])
