"""A tree of folders, each listed once and only when it is looked at."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trainer.datasets.images.decode import IMAGE_EXTENSIONS
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_ROUTES = 100
_SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"})


@dataclass
class _Listing:
    folders: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)
    routes: int = 0


class Folder:
    """Assigning to `folders` or `images` changes what is read, and nothing on the disk."""

    def __init__(self, path: Path, parent: "Folder | None" = None) -> None:
        self.path, self.name, self._parent = path, path.name, parent
        self._listings: dict[str, _Listing] = parent._listings if parent else {}

    @classmethod
    def of(cls, path: Path, folders: Iterable["Folder"] = (), images: Iterable[str] = (), name: str = "") -> "Folder":
        """One that is made up of other folders, and of images given relative to `path`."""
        folder = cls(path)
        folder.name, folder._listing = name or path.name, _Listing(images=list(images))
        folder.folders = sorted(folders, key=lambda each: each.name)
        return folder

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    @cached_property
    def folders(self) -> list["Folder"]:
        return [Folder(self.path / name, self) for name in self._listing.folders]

    @cached_property
    def images(self) -> list[str]:
        """The names of those that lie directly in it."""
        return self._listing.images

    @property
    def others(self) -> Counter[str]:
        """How many files of each extension are not images."""
        return self._listing.others

    @property
    def filled(self) -> list["Folder"]:
        """The subfolders with an image at any depth."""
        return [folder for folder in self.folders if folder.has_images]

    @cached_property
    def has_images(self) -> bool:
        try:
            return any(folder.images for folder in self.walk())
        except UserError:
            return True  # reading it will say what is wrong, and passing over it does no harm

    @property
    def size(self) -> int:
        return sum(len(folder.images) for folder in self.walk())

    @property
    def below_wrappers(self) -> "Folder":
        folder = self
        while len(folder.filled) == 1 and folder.filled[0].filled:
            folder = folder.filled[0]
        return folder

    def walk(self) -> Iterator["Folder"]:
        pending = [self]
        while pending:
            yield (folder := pending.pop())
            pending += reversed(folder.folders)

    def paths(self) -> Iterator[str]:
        """Every image at any depth, in the order of torchvision's ImageFolder."""
        for folder in sorted(self.walk(), key=lambda each: str(each.path)):
            start = os.path.join(folder.path, "")  # noqa: PTH118 (a Path for each file triples the scan)
            yield from (start + name for name in folder.images)

    @cached_property
    def _listing(self) -> _Listing:
        if self._leads_back():
            return _Listing()
        listing = self._listings[self.real_path] = self._listings.get(self.real_path) or _list(self.path)
        listing.routes += 1
        if listing.routes > MOST_ROUTES:
            raise UserError(
                f"Links lead to {self.real_path} by more than {MOST_ROUTES} paths, which is the limit. "
                f"One is {self.path}. Remove the links that repeat a folder."
            )
        return listing

    def _leads_back(self) -> bool:
        inside, above = os.path.join(self.real_path, ""), self._parent  # noqa: PTH118
        while above and not (above.real_path + os.sep).startswith(inside):
            above = above._parent
        return above is not None


def names(folders: Iterable[Folder]) -> str:
    return listed(folder.name for folder in folders)


def _list(folder: Path) -> _Listing:
    """What is visible, sorted by name. A broken link counts as a file, to be reported."""
    listing = _Listing()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                    continue
                extension = os.path.splitext(entry.name)[1].lower()  # noqa: PTH122
                if entry.is_dir():
                    listing.folders.append(entry.name)
                elif extension not in IMAGE_EXTENSIONS:
                    listing.others[extension or "without extension"] += 1
                elif entry.is_file() or not Path(entry).exists():
                    listing.images.append(entry.name)
                else:
                    listing.others[f"pipe, socket or device named {entry.name}"] += 1
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or folder}: {error.strerror}. Fix or remove it.") from error
    listing.folders.sort()
    listing.images.sort()
    return listing
