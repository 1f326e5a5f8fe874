"""Find the image file that a table's cell means."""

# A Path for each of a million rows costs seconds.
# ruff: noqa: PTH111, PTH112, PTH118
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from trainer.datasets.images.decode import IMAGE_EXTENSIONS

_NUMBER = re.compile(r"0*(\d+?)(?:[.,]0+)?")


class ImageFinder:
    """Lists each folder once, so that a row costs a look-up and no system call."""

    def __init__(self, bases: Sequence[Path]) -> None:
        self.bases = list(dict.fromkeys(bases))
        self._listings: dict[str, list[_Listing]] = {}

    def find(self, cell: str) -> list[str]:
        """The absolute paths that fit best: none, one, or several when the cell is ambiguous."""
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        folder += slash
        if (listings := self._listings.get(folder)) is None:
            places = dict.fromkeys(_locate(os.path.join(base, os.path.expanduser(folder))) for base in self.bases)
            listings = self._listings[folder] = [_Listing(place) for place in places]
        for listing in listings:
            if found := listing.find(name):
                return found
        return []

    def folders_with(self, cell: str) -> list[Path]:
        """The subfolders that would do as the root for this cell."""
        inside = [Path(entry.path) for base in self.bases for entry in _entries(str(base)) if entry.is_dir()]
        return [folder for folder in sorted(inside) if ImageFinder([folder]).find(cell)]


def has_image_extension(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_EXTENSIONS


class _Listing:
    def __init__(self, folder: str) -> None:
        self.prefix = os.path.join(folder, "")
        self.names = {entry.name for entry in _entries(folder) if not entry.is_dir()}

    def find(self, name: str) -> list[str]:
        if name in self.names:
            return [self.prefix + name]
        if has_image_extension(name):
            stem, _, extension = name.rpartition(".")
            alike = [each for each in self._by_stem.get(_loose(stem), ()) if each.lower().endswith(extension.lower())]
        else:
            stem, alike = name, self._by_stem.get(_loose(name), [])
        if len(alike) > 1:
            alike = sorted([each for each in alike if each.rpartition(".")[0] == stem] or alike)
        return [self.prefix + each for each in alike]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for name in filter(has_image_extension, self.names):
            by_stem[_loose(name.rpartition(".")[0])].append(name)
        return by_stem


def _loose(name: str) -> str:
    """What survives Windows, macOS and Excel: no letter case, one form of accents, and numbers without padding."""
    name = unicodedata.normalize("NFKC", name)
    return number[1] if (number := _NUMBER.fullmatch(name)) else name.casefold()


def _locate(folder: str) -> str:
    """The folder's one true spelling, so that two routes to an image are seen to be the same image."""
    if os.path.isdir(folder):
        return os.path.realpath(folder)
    parent, name = os.path.split(folder.rstrip("/"))
    if not name or "\0" in folder:
        return folder
    parent = _locate(parent)
    alike = [entry.path for entry in _entries(parent) if entry.is_dir() and _loose(entry.name) == _loose(name)]
    return os.path.realpath(alike[0]) if len(alike) == 1 else folder


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (OSError, ValueError):  # its images are then reported as missing
        return []
