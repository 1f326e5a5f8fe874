"""Finds the images that a pattern such as photos/**/*.jpg stands for."""

import os
from fnmatch import fnmatch
from pathlib import Path

from trainer.datasets.sources.layouts.tree import Folder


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
            images = [(folder, name) for folder in folders for name in folder.images if _fits(name, part)]
            folders = [inner for folder in folders for inner in folder.folders if _fits(inner.name, part)]
    images += [(inner, name) for folder in folders for inner in folder.walk() for name in inner.images]
    return sorted({str(folder.path / name) for folder, name in images})


def _split(path: Path) -> tuple[Path, list[str]]:
    start = next((each for each in (path, *path.parents) if os.path.lexists(each)), path)
    return start, list(path.parts[len(start.parts) :])


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatch(name, part)
