"""The cache's folders on disk: who is using each, who may write it, and which go when room runs out."""

import hashlib
import json
import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import BaseFileLock, FileLock, Timeout

from trainer import host
from trainer.console import console

T = TypeVar("T")

GB = 10**9
PIXELS, INDEX, FEATURES, RESERVED = "pixels.bin", "index.npz", "features.bin", "reserved.txt"
BLOCKS = "blocks"  # a folder


class NoRoom(Exception):
    """The size cap or the disk cannot hold an entry. The message gives the figures."""


def store_dir() -> Path:
    return host.cache_dir().absolute() / "decoded"


def entry_folder(key: str) -> Path:
    return store_dir() / name_for(key)


def remembered(key: str, compute: Callable[[], T]) -> T:
    """A small JSON value that is slow to compute, kept for later runs where the cache folder can be written."""
    file = host.cache_dir() / "file-checks" / f"{name_for(key)}.json"
    with suppress(OSError, ValueError):  # half a file is not JSON
        return json.loads(file.read_text(encoding="utf-8"))
    value = compute()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value), encoding="utf-8")
    return value


class Entry:
    """One key's folder, safe from eviction while this object lives. It counts once it holds finished data.

    Every claim is an operating-system lock, so a killed run leaves none behind.
    """

    def __init__(self, key: str) -> None:
        self.folder = entry_folder(key)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self._store_lock():
            self.folder.mkdir(exist_ok=True)
            lease = FileLock(self.folder / f"{uuid.uuid4().hex}.lease", thread_local=False)
            lease.acquire()
            os.utime(self.folder)  # the folder's time is its last use
        weakref.finalize(self, _end_lease, lease, os.getpid())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other writers out, and leave no data behind after a failure."""
        lock = FileLock(self.folder / "writer.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            console.print("Waiting for another process that is decoding the same images")
            lock.acquire()
        try:
            yield
        finally:
            try:
                if not (self.folder / INDEX).exists():
                    (self.folder / PIXELS).unlink(missing_ok=True)
                (self.folder / RESERVED).unlink(missing_ok=True)
            finally:
                lock.release()

    def reserve(self, size: int, limit: float) -> None:
        """Make room for this entry to reach `size` bytes. Nothing is evicted unless that makes enough."""
        with self._store_lock():
            others = [folder for folder in self.folder.parent.iterdir() if folder.is_dir() and folder != self.folder]
            others.sort(key=lambda folder: folder.stat().st_mtime_ns)
            idle = [folder for folder in others if not _is_leased(folder)]
            busy = [folder for folder in others if folder not in idle]
            for abandoned in (
                folder for folder in idle if not any((folder / name).exists() for name in (INDEX, FEATURES, BLOCKS))
            ):
                shutil.rmtree(abandoned, ignore_errors=True)

            held = sum(max(_written(folder), _reserved(folder)) for folder in busy)
            promised = held - sum(map(_written, busy))
            evictable = sum(map(_written, idle))
            disk = shutil.disk_usage(self.folder)
            spare = min(GB, disk.total // 20)  # the run still has checkpoints to write
            disk_room = disk.free + evictable + _written(self.folder) - promised - spare
            needs = f"they need about {_in_units(size)}"
            if size > limit - held:
                in_use = f", of which {_in_units(held)} is in use" if held else ""
                raise NoRoom(f"{needs} and dataset.cache_limit_gb allows {_in_units(limit)}{in_use}")
            if size > disk_room:
                raise NoRoom(f"{needs} and the disk of {self.folder.parent} can spare {_in_units(max(0, disk_room))}")

            for folder in idle:
                if size + evictable <= min(limit - held, disk_room):
                    break
                evictable -= _written(folder)
                shutil.rmtree(folder, ignore_errors=True)
            (self.folder / RESERVED).write_text(str(size), encoding="ascii")

    def _store_lock(self) -> BaseFileLock:
        return FileLock(self.folder.parent / "store.lock")


def name_for(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]


def _end_lease(lease: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker shares the lock, and must leave it held
        with suppress(OSError):
            lease.release()
            Path(lease.lock_file).unlink()


def _is_leased(folder: Path) -> bool:
    for file in folder.glob("*.lease"):
        try:
            with FileLock(file, timeout=0):
                pass
            file.unlink(missing_ok=True)  # left by a run that was killed
        except OSError:  # Timeout is one
            return True
    return False


def _written(folder: Path) -> int:
    size = 0
    for file in (folder / PIXELS, folder / INDEX, folder / FEATURES, *folder.glob(f"{BLOCKS}/*")):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def _reserved(folder: Path) -> int:
    try:
        return int((folder / RESERVED).read_text(encoding="ascii"))
    except (OSError, ValueError):
        return 0


def _in_units(size: float) -> str:
    unit, name = (GB, "GB") if size >= GB else (10**6, "MB") if size >= 10**6 else (10**3, "kB")
    return f"{size / unit:,.1f} {name}"
