"""Find the image file that a table's cell means."""

# A Path for each of a million rows costs seconds.
# ruff: noqa: PTH111, PTH112, PTH118
import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from trainer.datasets.formats import UNREAD_IMAGES, way_on
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.split_names import only_split_in
from trainer.datasets.walking import is_visible, list_folder

MAX_FOLDERS = 50_000

_FOREIGN = re.compile(r"[/\\~]|\.\.[/\\]|\w+:[/\\]")
_NUMBER = re.compile(r"0*(\d+?)(?:[.,]0+)?")


class Fit(NamedTuple):
    start: str  # the folder that the cell's path starts from
    path: str


class ImageFinder:
    """Finds images by name. It lists each folder once, so that a row costs a look-up and no system call."""

    def __init__(self, bases: Sequence[Path], moved: bool = True, most_folders: int = MAX_FOLDERS) -> None:
        self.bases = list(dict.fromkeys(bases))
        self.moved = moved  # whether a path may start on another machine
        self.most_folders, self.gave_up = most_folders, False
        self._listings: dict[str, list[_FilesByName]] = {}
        self._indexes: dict[str, dict[str, list[tuple[str, _FilesByName]]]] = {}

    def find(self, cell: str) -> list[str]:
        """Return the absolute paths that fit best: none, one, or several when the cell is ambiguous."""
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        folder += slash
        if (listings := self._listings.get(folder)) is None:
            route = os.path.expanduser(self._without_lost_top(folder))
            places = dict.fromkeys(_locate(os.path.join(base, route)) for base in self.bases)
            listings = self._listings[folder] = [_FilesByName(place) for place in places]
        for listing in listings:
            if found := listing.find(name):
                return found
        return []

    def search(self, cell: str) -> list[Fit]:
        """Return the images at any depth whose paths end as the cell does, without what another machine put first."""
        is_foreign = self.moved and _FOREIGN.match(cell)
        folder, _, name = (_url_path(cell) if is_foreign else cell).replace("\\", "/").rpartition("/")
        if (index := self._indexes.get(folder)) is None:
            ending = [_loose(part) for part in folder.split("/") if part not in ("", ".")]
            endings = (ending[start:] for start in range(len(ending) + 1 if is_foreign else 1))
            index = self._indexes[folder] = next(filter(None, map(self._index, endings)), {})
        places = index.get(_loose(name.rpartition(".")[0] if has_image_extension(name) else name), ())
        return [Fit(start, path) for start, listing in places for path in listing.find(name)]

    def find_anywhere(self, cell: str) -> list[str]:
        return self.find(cell) or [fit.path for fit in self.search(cell)]

    def unread_format(self, cells: Iterable[str]) -> str:
        """Say what to do if the cells name files of a format that is not read. Empty if they do not."""
        names = {cell.replace("\\", "/").rpartition("/")[2] for cell in cells}
        for route, listing in self._tree.get("", ()):
            unread = (each for each in listing.names if each.lower().endswith(UNREAD_IMAGES))
            if named := [each for each in unread if each in names or each.rpartition(".")[0] in names]:
                return f"The images seem to be in {route}. {way_on(named)}"
        return ""

    def _without_lost_top(self, folder: str) -> str:
        """Drop the first of several folders if no base holds it, since it may be what a base was once called."""
        top, _, rest = folder.partition("/")
        if not (self.moved and rest) or _FOREIGN.match(folder) or top == "." or only_split_in(top):
            return folder
        return folder if _loose(top) in self._top_folders else rest

    @cached_property
    def _top_folders(self) -> set[str]:
        return {_loose(name) for base in self.bases for name in list_folder(base).folders}

    def _index(self, ending: list[str]) -> dict[str, list[tuple[str, "_FilesByName"]]]:
        """Map each stem to the folders that have it and end in these names, each with the folder above those."""
        index = defaultdict(list)
        for route, listing in self._tree.get(ending[-1] if ending else "", ()):
            kept = len(route.parts) - len(ending)
            if kept > 0 and list(map(_loose, route.parts[kept:])) == ending:
                place = str(Path(*route.parts[:kept])), listing
                for stem in listing.by_stem:
                    index[stem].append(place)
        return index

    @cached_property
    def _tree(self) -> dict[str, list[tuple[Path, "_FilesByName"]]]:
        """The folders under the bases, by name, and all of them under "". Each is seen once, whatever links to it."""
        tree = defaultdict(list)
        seen: set[str] = set()
        for base in self.bases:
            pending = deque([base.resolve()])
            found: list[tuple[Path, _FilesByName]] = []
            while pending and len(found) + len(pending) <= self.most_folders:
                if (real := os.path.realpath(route := pending.popleft())) in seen:
                    continue
                seen.add(real)
                found.append((route, listing := _FilesByName(real)))
                pending += [route / name for name in sorted(listing.folders) if is_visible(name)]
            if pending:  # a part of the tree cannot tell whether a name is ambiguous
                self.gave_up = True
                break
            for route, listing in found:
                for key in {"", _loose(route.name)}:
                    tree[key].append((route, listing))
        return tree


class _FilesByName:
    """The files of one folder, found by their exact or their loose names."""

    def __init__(self, folder: str) -> None:
        self.prefix = os.path.join(folder, "")
        listing = list_folder(folder)
        self.names, self.folders = set(listing.files), listing.folders

    def find(self, name: str) -> list[str]:
        if name in self.names:
            return [self.prefix + name]
        if has_image_extension(name):
            stem, _, extension = name.rpartition(".")
            alike = [each for each in self.by_stem.get(_loose(stem), ()) if each.lower().endswith(extension.lower())]
        else:
            stem, alike = name, self.by_stem.get(_loose(name), [])
        if len(alike) > 1:
            alike = sorted([each for each in alike if each.rpartition(".")[0] == stem] or alike)
        return [self.prefix + each for each in alike]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for name in filter(has_image_extension, self.names):
            by_stem[_loose(name.rpartition(".")[0])].append(name)
        return by_stem


def _url_path(cell: str) -> str:
    """Return the path in a server's address. A labelling tool may give it as a query, as in /files/?d=cats/1.jpg."""
    if "://" not in cell and "?" not in cell:
        return cell
    path, _, query = cell.partition("?")
    return next((value for _, value in parse_qsl(query) if has_image_extension(value)), unquote(path))


def _loose(name: str) -> str:
    """Reduce a name to what survives Windows, macOS and Excel: no case, one form of accents, no padded numbers."""
    name = unicodedata.normalize("NFKC", name)
    return number[1] if (number := _NUMBER.fullmatch(name)) else name.casefold()


def _locate(folder: str) -> str:
    """Return a folder's one true spelling, so that two routes to an image are seen to be the same image."""
    if os.path.isdir(folder):
        return os.path.realpath(folder)
    parent, name = os.path.split(folder.rstrip("/"))
    if not name or "\0" in folder:
        return folder
    parent = _locate(parent)
    alike = [each for each in list_folder(parent).folders if _loose(each) == _loose(name)]
    return os.path.realpath(os.path.join(parent, alike[0])) if len(alike) == 1 else folder
