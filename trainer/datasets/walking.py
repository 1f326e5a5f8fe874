"""Lists folders, walks trees of them and matches patterns, for every source that reads from a disk."""

# A Path for each of a million files costs seconds.
# ruff: noqa: PTH110, PTH118, PTH122
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from trainer.datasets.images.decode import has_image_extension
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_ROUTES = 100
_SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"})


def is_visible(name: str) -> bool:
    """Tell whether a name is neither hidden nor one that a system leaves beside users' files."""
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def extension_of(name: str) -> str:
    return os.path.splitext(name)[1].lower() or "without extension"


@dataclass
class Listing:
    """The names in one folder, hidden ones included, in no order."""

    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # with broken links, which whoever opens them reports
    special: list[str] = field(default_factory=list)  # pipes and the like, which could take for ever to open
    routes: int = 0  # by which a walk has reached it


def list_folder(path: str | Path, *, strict: bool = False) -> Listing:
    """List a folder. One that cannot be read is refused if `strict`, and is otherwise taken for empty."""
    listing = Listing()
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_symlink() and not os.path.exists(entry):
                    listing.files.append(entry.name)
                elif entry.is_dir():
                    listing.folders.append(entry.name)
                else:
                    (listing.files if entry.is_file() else listing.special).append(entry.name)
    except (OSError, ValueError) as error:
        if strict:
            raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Fix or remove it.") from error
    return listing


class Folder:
    """A tree of visible folders, each listed once and only when it is looked at.

    Links are followed unless they lead back. Assigning to `folders` or `images` changes nothing on the disk.
    """

    def __init__(self, path: Path, parent: "Folder | None" = None, *, strict: bool = True) -> None:
        self.path, self.name, self._parent, self._strict = path, path.name, parent, strict
        self._listings: dict[str, Listing] = parent._listings if parent else {}

    @classmethod
    def of(cls, path: Path, folders: Iterable["Folder"] = (), images: Iterable[str] = (), name: str = "") -> "Folder":
        """Make a folder out of other folders, and of images given relative to `path`."""
        folder = cls(path)
        folder.name, folder._listing, folder.images = name or path.name, Listing(), list(images)
        folder.folders = sorted(folders, key=lambda each: each.name)
        return folder

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    @cached_property
    def folders(self) -> list["Folder"]:
        visible = sorted(filter(is_visible, self._listing.folders))
        return [Folder(self.path / name, self, strict=self._strict) for name in visible]

    @cached_property
    def files(self) -> list[str]:
        """The names of the files that lie directly in it, hidden ones included."""
        return sorted(self._listing.files)

    @cached_property
    def images(self) -> list[str]:
        """The names of the visible images that lie directly in it."""
        return [name for name in self.files if has_image_extension(name) and not name.startswith(".")]

    @cached_property
    def others(self) -> Counter[str]:
        """How many visible files of each extension are not images."""
        rest = sorted({*self.files, *self._listing.special}.difference(self.images))
        return Counter(
            f"pipe, socket or device named {name}" if has_image_extension(name) else extension_of(name)
            for name in filter(is_visible, rest)
        )

    @property
    def filled(self) -> list["Folder"]:
        """The subfolders with an image at any depth."""
        return [folder for folder in self.folders if folder.has_images]

    @property
    def filled_names(self) -> list[str]:
        return [folder.name for folder in self.filled]

    @cached_property
    def has_images(self) -> bool:
        try:
            return any(folder.images for folder in self.walk())
        except UserError:
            return True  # reading it will say what is wrong, and passing over it does no harm

    @property
    def size(self) -> int:
        """The number of images at any depth."""
        return sum(len(folder.images) for folder in self.walk())

    @property
    def below_wrappers(self) -> "Folder":
        """The first folder on the way down that holds more than one folder of folders."""
        folder = self
        while len(folder.filled) == 1 and folder.filled[0].filled:
            folder = folder.filled[0]
        return folder

    def walk(self, *, follow_links: bool = True) -> Iterator["Folder"]:
        """Yield this folder and all below it, depth first."""
        pending = [self]
        while pending:
            yield (folder := pending.pop())
            pending += [each for each in reversed(folder.folders) if follow_links or not each.path.is_symlink()]

    def paths(self) -> Iterator[str]:
        """Yield every image at any depth, in the order of torchvision's ImageFolder."""
        for folder in sorted(self.walk(), key=lambda each: str(each.path)):
            start = os.path.join(folder.path, "")
            yield from (start + name for name in folder.images)

    def matching(self, pattern: str) -> list[Path]:
        """Return what lies directly in it, is no folder and fits a pattern such as *.csv."""
        return [self.path / name for name in sorted(self.files + self._listing.special) if _fits(name, pattern)]

    @cached_property
    def _listing(self) -> Listing:
        if self._leads_back():
            return Listing()
        if self.real_path not in self._listings:
            self._listings[self.real_path] = list_folder(self.path, strict=self._strict)
        listing = self._listings[self.real_path]
        listing.routes += 1
        if listing.routes > MOST_ROUTES:
            raise UserError(
                f"Links lead to {self.real_path} by more than {MOST_ROUTES} paths, which is the limit. "
                f"One is {self.path}. Remove the links that repeat a folder."
            )
        return listing

    def _leads_back(self) -> bool:
        inside, above = os.path.join(self.real_path, ""), self._parent
        while above and not (above.real_path + os.sep).startswith(inside):
            above = above._parent
        return above is not None


def names(folders: Iterable[Folder]) -> str:
    return listed(folder.name for folder in folders)


def is_pattern(path: Path) -> bool:
    """Tell whether a path has wildcards. The part of it that exists is taken as it is, whatever it holds."""
    return any(mark in part for part in _existing_and_rest(path)[1] for mark in "*?[")


def glob(pattern: Path, *, strict: bool = True) -> tuple[list[Path], list[Folder]]:
    """Return the files and the folders that match a pattern, in which ** stands for folders to any depth.

    Python's own would go round in links that lead back, and into the folders that systems leave beside photos.
    """
    start, parts = _existing_and_rest(pattern)
    if not parts:
        return ([], [Folder(start, strict=strict)]) if start.is_dir() else ([start], [])
    if parts[-1] == "**":
        parts.append("*")
    files, folders = [], [Folder(start, strict=strict)] if start.is_dir() else []
    for part in parts:
        if part == "**":
            folders = list(dict.fromkeys(inner for folder in folders for inner in folder.walk()))
        else:
            files = [path for folder in folders for path in folder.matching(part)]
            folders = [inner for folder in folders for inner in folder.folders if _fits(inner.name, part)]
    return files, folders


def _existing_and_rest(path: Path) -> tuple[Path, list[str]]:
    start = next((each for each in (path, *path.parents) if os.path.lexists(each)), path)
    return start, list(path.parts[len(start.parts) :])


def _fits(name: str, part: str) -> bool:
    """Match one name as a shell does, where only a part that begins with a dot fits a hidden name."""
    return name == part or (fnmatch(name, part) and (part.startswith(".") or not name.startswith(".")))
