"""Finds the images in a folder, or those that a pattern such as photos/**/*.jpg stands for."""

import os
import re
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from trainer.datasets.sources.layouts.tree import Folder

# Few of these can be read. They are listed all the same, so that no photo goes unanswered in silence.
OTHER_FORMATS = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
    *(".dcm", ".exr", ".ico", ".jp2", ".jxl", ".pbm", ".pcx", ".psd", ".svg", ".tga"),
)
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftyp(avif|hei|mif1)", re.DOTALL
)


def images_below(top: Folder, passed_over: Counter[str]) -> list[str]:
    """Return the images at any depth, in order. Other files are counted by their endings in `passed_over`."""
    paths = []
    for folder in sorted(top.walk(), key=lambda each: str(each.path)):
        names = _images_in(folder)
        paths += [os.path.join(folder.path, name) for name in names]  # noqa: PTH118 (a Path for each file is slow)
        passed_over += folder.others - Counter(_ending(name) for name in names if not name.startswith("."))
    return paths


def is_pattern(path: Path) -> bool:
    """Whatever part of a path exists is taken as it is, whichever characters it holds."""
    return any(mark in part for part in _split(path)[1] for mark in "*?[")


def matching_images(pattern: Path, *, only_folders: bool) -> list[str]:
    """Each once, in order. A folder that matches gives all that it holds.

    `glob` would go round in links that lead back, and into the folders that systems leave beside photos.
    """
    start, parts = _split(pattern)
    if only_folders or parts[-1] == "**":
        parts.append("*")
    folders, images = [Folder(start)] if start.is_dir() else [], []
    for part in parts:
        if part == "**":
            folders = list(dict.fromkeys(inner for folder in folders for inner in folder.walk()))
        else:
            images = [each.path / name for each in folders for name in _images_in(each) if _fits(name, part)]
            folders = [inner for folder in folders for inner in folder.folders if _fits(inner.name, part)]
    images += [Path(path) for folder in folders for path in images_below(folder, Counter())]
    return sorted(set(map(str, images)))


def _split(path: Path) -> tuple[Path, list[str]]:
    start = next((each for each in (path, *path.parents) if os.path.lexists(each)), path)
    return start, list(path.parts[len(start.parts) :])


def _fits(name: str, part: str) -> bool:
    """As in a shell, only a part that begins with a dot fits a hidden name."""
    return name == part or (fnmatch(name, part) and (part.startswith(".") or not name.startswith(".")))


def _images_in(folder: Folder) -> list[str]:
    """Return the names of the images that training would take, and of those with other endings or hidden names."""
    if not (folder.images or folder.others) and folder.path.is_symlink():  # it may lead back
        return []
    others = set(os.listdir(folder.path)).difference(folder.images)  # noqa: PTH208
    return sorted([*folder.images, *(name for name in others if _looks_like_an_image(folder.path / name))])


def _looks_like_an_image(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        if path.suffix.lower() in OTHER_FORMATS and not path.name.startswith("."):
            return True
        with path.open("rb") as file:
            return bool(SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def _ending(name: str) -> str:
    return Path(name).suffix.lower() or "without extension"
