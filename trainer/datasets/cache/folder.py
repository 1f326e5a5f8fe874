"""The cache's folder: where it is, which things in it are ours, and who may read them.

It may be shared with other users, or hold somebody's own files. Those are never counted, changed or removed.
"""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from trainer import host

PRIVATE = 0o700
STORE_LOCK = "store.lock"
OWN_NAME = r"[0-9a-f]{32}(\.\w+\.draft)?"
# The folders that earlier versions kept beside the store, and how they named what they put there.
EARLIER_FOLDERS = {
    "file-checks": r"[0-9a-f]{32}\.json",
    "shard-indexes": r"[0-9a-f]{32}",
    "downloads": r"[0-9a-f]{16}",
}


def store_dir() -> Path:
    return host.cache_dir().absolute() / "decoded"


def place_of(key: str) -> Path:
    """Return the file or folder for a key. The key itself is never written down."""
    return store_dir() / hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]


def open_store() -> Path:
    """Make the store's folder if it is missing, and return it."""
    store = store_dir()
    store.parent.mkdir(PRIVATE, parents=True, exist_ok=True)
    store.mkdir(PRIVATE, exist_ok=True)
    _take_over_earlier_cache(store)
    return store


def is_own(path: Path) -> bool:
    """Tell whether `path` exists, belongs to this user and is no link."""
    with suppress(FileNotFoundError):
        return path.lstat().st_uid == _owner_of_new_files(store_dir()) and not path.is_symlink()
    return False


def own_items(folder: Path, names: str = OWN_NAME) -> list[Path]:
    return [path for path in folder.iterdir() if re.fullmatch(names, path.name) and is_own(path)]


@cache
def _owner_of_new_files(folder: Path) -> int:
    """Ask the disk, as a network drive may know this user by another number."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid


@cache
def _take_over_earlier_cache(store: Path) -> None:
    """Move what earlier versions kept outside the limit into the store, and close what they left open to others."""
    for name, names in EARLIER_FOLDERS.items():
        with suppress(OSError):
            for item in own_items(folder := store.with_name(name), names):
                shutil.move(item, place_of(f"downloads {item.name}") if name == "downloads" else store / item.stem)
                with suppress(OSError):  # until it is empty
                    folder.rmdir()
    items = own_items(store)
    if left_open := [item for item in items if item.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]:
        for folder, ours in ((store, {*items, store / STORE_LOCK}), (store.parent, {store})):
            if is_own(folder) and ours.issuperset(folder.iterdir()):
                left_open.append(folder)
        for path in left_open:
            path.chmod(path.stat().st_mode & PRIVATE)
