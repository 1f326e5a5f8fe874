"""One store with one size limit: who is using each thing in it, who may write it, and which go when room runs out.

It holds entries, which are folders, and single files. It knows nothing of what is in either.
"""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from trainer.console import console
from trainer.datasets.cache.folder import (
    ENTRY_MARK,
    PRIVATE,
    STORE_LOCK,
    is_own,
    open_store,
    own_items,
    place_of,
    store_dir,
)
from trainer.runs.files import move_into_place

GB = 10**9
RESERVED, DRAFT = "reserved.txt", ".draft"


class NoRoom(Exception):
    """The size cap or the disk cannot hold an entry. The message gives the figures."""


class Entry:
    """One key's folder, safe from eviction while this object lives.

    Every claim is an operating-system lock, so a killed run leaves none behind.
    """

    def __init__(self, key: str) -> None:
        self.folder = place_of(key)
        with _store_lock():
            self.folder.mkdir(PRIVATE, exist_ok=True)
            if not is_own(self.folder):
                raise PermissionError(f"{self.folder} belongs to another user")
            (self.folder / ENTRY_MARK).touch()
            lease = FileLock(self.folder / f"{uuid.uuid4().hex}.lease", thread_local=False)
            lease.acquire()
            os.utime(self.folder)  # the folder's time is its last use
        weakref.finalize(self, _end_lease, lease, os.getpid())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other writers out. Room that is reserved in here is given back at the end."""
        with locked(self.folder / "writer.lock", "Waiting for another process that is caching the same images", 1):
            _remove_drafts(self.folder)
            try:
                yield
            finally:
                (self.folder / RESERVED).unlink(missing_ok=True)

    def reserve(self, size: int, limit: float) -> None:
        """Make room for this entry to reach `size` bytes."""
        with room_for(size, limit, self.folder):
            (self.folder / RESERVED).write_text(str(size), encoding="ascii")


def locked(path: Path, waiting: str, silence: float = 0) -> AbstractContextManager[object]:
    """Take a lock between processes, and print `waiting` if that takes more than `silence` seconds."""
    lock = FileLock(path)
    try:
        return lock.acquire(timeout=silence)
    except Timeout:
        console.print(waiting)
        return lock.acquire()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a private file that takes the place of `path` once it is whole. Several writers may race."""
    descriptor, name = tempfile.mkstemp(DRAFT, f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb", buffering=2**20) as file:
            yield file
        move_into_place(Path(name), path)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def room_for(size: int, limit: float, place: Path | None = None) -> Iterator[None]:
    """Evict the least recently used until `place` can reach `size` bytes, and keep others from taking that room.

    Nothing is evicted unless that makes enough.
    """
    with _store_lock():
        others = sorted(_usage(path) for path in own_items(store_dir()) if path != place)
        idle = [each for each in others if not each.is_leased]
        held = sum(max(each.size, _reserved(each.path)) for each in others if each.is_leased)
        disk = shutil.disk_usage(store_dir())
        spare = min(GB, disk.total // 20)  # the run still has checkpoints to write
        disk_room = disk.free + sum(each.size for each in others) + (_size(place) if place else 0) - held - spare
        needs = f"they need about {_in_units(size)}"
        if size > limit - held:
            in_use = f", of which {_in_units(held)} is in use" if held else ""
            raise NoRoom(f"{needs} and dataset.cache_limit_gb allows {_in_units(limit)}{in_use}")
        if size > disk_room:
            raise NoRoom(f"{needs} and the disk of {store_dir()} can spare {_in_units(max(0, disk_room))}")

        excess = size + sum(each.size for each in idle) - min(limit - held, disk_room)
        for each in idle:
            if excess > 0 or not each.size:
                excess -= each.size
                _remove(each.path)
        yield


class _Usage(NamedTuple):
    last_use: int
    path: Path
    size: int
    is_leased: bool


def _usage(path: Path) -> _Usage:
    try:
        last_use = path.stat().st_mtime_ns
    except FileNotFoundError:  # a draft that has taken its place
        last_use = 0
    if not (is_leased := _is_leased(path)):
        _remove_drafts(path)
    return _Usage(last_use, path, _size(path), is_leased)


def _store_lock() -> BaseFileLock:
    return FileLock(open_store() / STORE_LOCK)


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


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _remove_drafts(folder: Path) -> None:
    """Remove what killed writers left. No writer may be at work."""
    for draft in folder.glob(f"*{DRAFT}"):
        _remove(draft)


def _size(path: Path) -> int:
    size = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):
            if file.is_file() and file.name != RESERVED:
                size += file.lstat().st_size
    return size


def _reserved(folder: Path) -> int:
    try:
        return int((folder / RESERVED).read_text(encoding="ascii"))
    except (OSError, ValueError):
        return 0


def _in_units(size: float) -> str:
    unit, name = (GB, "GB") if size >= GB else (10**6, "MB") if size >= 10**6 else (10**3, "kB")
    return f"{size / unit:,.1f} {name}"
