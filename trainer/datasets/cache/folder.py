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
# An entry is a folder with this file in it, and a value is a file with this ending. A name alone would prove too
# little, as many tools name folders by a hash.
ENTRY_MARK, VALUE = ".trainer-cache", ".cached"
_HASH = "[0-9a-f]{32}"
# How earlier versions named what they put in an entry, and in the folders that they kept beside the store.
_EARLIER_CONTENT = re.compile(
    r"(pixels|features)\.bin|(unfinished-)?index\.npz|blocks|reserved\.txt|writer\.lock|\w+\.lease"
)
_EARLIER_FOLDERS = {
    "file-checks": rf"{_HASH}\.json",
    "choices": rf"{_HASH}\.json",
    "shard-indexes": _HASH,
    "downloads": "[0-9a-f]{16}",
}


def store_dir() -> Path:
    return host.cache_dir().absolute() / "decoded"


def place_of(key: str) -> Path:
    """Return the folder of a key's entry. The key itself is never written down."""
    return store_dir() / hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]


def value_file(key: str) -> Path:
    return place_of(key).with_suffix(VALUE)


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


def own_items(store: Path) -> list[Path]:
    """List this user's entries and values, with the drafts of values."""
    found = _named(store, rf"{_HASH}({re.escape(VALUE)}(\.\w+\.draft)?)?")
    return [path for path in found if path.suffix or (path / ENTRY_MARK).exists()]


def _named(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and is_own(path)]


@cache
def _owner_of_new_files(folder: Path) -> int:
    """Ask the disk, as a network drive may know this user by another number."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid


@cache
def _take_over_earlier_cache(store: Path) -> None:
    """Move what earlier versions kept outside the limit into the store, and close what they left open to others."""
    for name, pattern in _EARLIER_FOLDERS.items():
        with suppress(OSError):
            for item in _named(folder := store.with_name(name), pattern):
                if name == "downloads":
                    (item / ENTRY_MARK).touch()
                    shutil.move(item, place_of(f"downloads {item.name}"))
                else:
                    shutil.move(item, store / f"{item.stem}{VALUE}")
                with suppress(OSError):  # until it is empty
                    folder.rmdir()
    for folder in _named(store, _HASH):
        with suppress(OSError):
            if (names := [path.name for path in folder.iterdir()]) and all(map(_EARLIER_CONTENT.fullmatch, names)):
                (folder / ENTRY_MARK).touch()
    items = own_items(store)
    if left_open := list(filter(_is_open, items)):
        for folder, ours in ((store, {*items, store / STORE_LOCK}), (store.parent, {store})):
            if is_own(folder) and ours.issuperset(folder.iterdir()):
                left_open.append(folder)
        for path in left_open:
            with suppress(FileNotFoundError):
                path.chmod(path.stat().st_mode & PRIVATE)


def _is_open(path: Path) -> bool:
    with suppress(FileNotFoundError):  # another run may have evicted it
        return bool(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))
    return False
