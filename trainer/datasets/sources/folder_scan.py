"""Find the splits, classes and image files in a folder, without opening any file."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainer.datasets.images.decode import IMAGE_EXTENSIONS
from trainer.datasets.images.files import PathArray
from trainer.datasets.images.labelled_files import LabelledFiles
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import listed

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
LAYOUT = "Put each class's images in a folder of its own, such as cats/1.jpg or train/cats/1.jpg."

SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_OF)})(?![a-z])", re.IGNORECASE)  # as in seg_train or test1
_NOT_A_CLASS = re.compile(
    r"(test|val)(ing|id|idation)?[\W_]*(\d*|images|set)|images?|unknown|unlabell?ed", re.IGNORECASE
)
_SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"})


@dataclass(frozen=True)
class FolderScan:
    root: Path  # absolute, as are all the paths
    classes: list[str]
    splits: dict[str, LabelledFiles]  # "train", and "val" and "test" where they have labelled images
    passed_over: dict[str, int]  # how many files of each extension are not images
    warnings: list[str]


def scan_folder(root: Path) -> FolderScan:
    """The labelled images under `root`, with classes and files in the order of torchvision's ImageFolder."""
    root = root.expanduser().absolute()
    if not root.is_dir():
        state = "is a file" if root.exists() else "does not exist"
        raise UserError(f"{root} {state}. Set dataset.root to the folder that holds your class folders.")
    scanner = _Scanner()
    folders = scanner.split_folders(root)
    by_class = scanner.training_classes(folders.pop("train"))
    classes = list(by_class)
    splits = {"train": _labelled(by_class, classes)}
    for split, folder in folders.items():
        if by_class := scanner.held_out_classes(folder, classes):
            splits[split] = _labelled(by_class, classes)
    if scanner.passed_over:
        scanner.warnings.append(f"Passed over files that are not images: {_counts(scanner.passed_over)}.")
    return FolderScan(root, classes, splits, dict(scanner.passed_over), scanner.warnings)


def find_images(folder: Path, passed_over: Counter[str]) -> list[str]:
    """Every image at any depth, in order. Other files are counted by extension in `passed_over`."""
    found: list[tuple[str, list[str]]] = []
    pending = [(folder, [folder.parent.resolve()])]
    while pending:
        current, route = pending.pop()
        real = current.resolve()
        if any(visited.is_relative_to(real) for visited in route):  # a link back up the tree
            continue
        subfolders, files = _list(current)
        found.append((str(current), _images_among(files, passed_over)))
        pending += [(subfolder, [*route, real]) for subfolder in subfolders]
    return [path for _, paths in sorted(found) for path in paths]


@dataclass
class _Scanner:
    passed_over: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def split_folders(self, root: Path) -> dict[str, Path]:
        subfolders, files = _list(root)
        named = {
            split: [path for path in subfolders if path.name.lower() in SPLIT_NAMES[split]] for split in SPLIT_NAMES
        }
        others = [path for path in subfolders if path.name.lower() not in SPLIT_OF]
        only_splits = bool(subfolders) and all(SPLIT_WORD.search(path.name) for path in subfolders)
        # Among cars and planes, a folder of images named "train" is a class.
        candidates = [path for paths in named.values() for path in paths]
        if not (only_splits or len(candidates) > 1 or any(len(_list(path)[0]) > 1 for path in candidates)):
            return {"train": root}
        if not named["train"]:
            raise UserError(
                f"{root} seems to hold splits ({_names(subfolders)}), but none is named train. "
                "Name the split folders train, val and test, or set dataset.root to the one to train on."
            )
        for split, paths in named.items():
            if len(paths) > 1:
                raise UserError(f"{root} has more than one {split} folder: {_names(paths)}. Merge them or move one.")
        if others:
            self.warnings.append(f"Passed over folders in {root} that are not train, val or test: {_names(others)}.")
        self._warn_of_loose(root, _images_among(files, self.passed_over))
        return {split: paths[0] for split, paths in named.items() if paths}

    def training_classes(self, folder: Path) -> dict[str, list[str]]:
        found, loose = self._class_folders(folder)
        by_class = {name: paths for name, paths in found.items() if paths}
        if not by_class and loose:
            raise UserError(f"{folder} has {len(loose):,} images but no class folders. {LAYOUT}")
        if not by_class:
            seen = f", only other files ({_counts(self.passed_over)})" if self.passed_over else ""
            raise UserError(f"{folder} has no images{seen}. {LAYOUT}")
        if len(by_class) == 1:
            only = folder / next(iter(by_class))
            fix = f"If the classes or splits are inside it, set dataset.root to {only}." if _list(only)[0] else LAYOUT
            raise UserError(f"{folder} has only one class, {only.name}, and a classifier needs two or more. {fix}")
        for name in by_class:
            if re.search("[\ud800-\udfff]", name):  # how Python keeps bytes that it could not decode
                raise UserError(f"The name of the class folder {str(folder / name)!a} is not UTF-8. Rename it.")
        if empty := [folder / name for name in found if name not in by_class]:
            self.warnings.append(f"Folders in {folder} without images are not classes: {_names(empty)}.")
        if all("train" in {SPLIT_OF.get(path.name.lower()) for path in _list(folder / name)[0]} for name in by_class):
            self.warnings.append(
                f"Each class folder in {folder} has splits inside it, and all of them count as training data. "
                "To keep them apart, put the splits first, as in train/cats/1.jpg."
            )
        self._warn_of_loose(folder, loose)
        return by_class

    def held_out_classes(self, folder: Path, classes: list[str]) -> dict[str, list[str]]:
        found, loose = self._class_folders(folder)
        by_class = {name: paths for name, paths in found.items() if paths}
        unknown = sorted(by_class.keys() - set(classes))
        if len(unknown) == len(by_class) and all(map(_NOT_A_CLASS.fullmatch, unknown)):
            count = len(loose) + sum(map(len, by_class.values()))
            reason = (
                f"its {count:,} images are not in class folders, so they have no labels"
                if count
                else "it has no images"
            )
            self.warnings.append(f"Passed over {folder}: {reason}.")
            return {}
        if unknown:
            raise UserError(
                f"{folder} has classes that the training data lacks: {_names(map(Path, unknown))}."
                f"{did_you_mean(unknown[0], classes)} Rename or remove those folders, or add training images for them."
            )
        self._warn_of_loose(folder, loose)
        return by_class

    def _class_folders(self, folder: Path) -> tuple[dict[str, list[str]], list[str]]:
        """The images in each subfolder, and those that lie beside the subfolders."""
        subfolders, files = _list(folder)
        found = {subfolder.name: find_images(subfolder, self.passed_over) for subfolder in subfolders}
        return found, _images_among(files, self.passed_over)

    def _warn_of_loose(self, folder: Path, images: list[str]) -> None:
        if images:
            self.warnings.append(f"Passed over images in {folder} that are in no class folder: {len(images):,}.")


def _list(folder: Path) -> tuple[list[Path], list[str]]:
    """The visible subfolders and files, each sorted by name. A broken link counts as a file, to be reported."""
    subfolders, files = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                    continue
                if entry.is_dir():
                    subfolders.append(entry.name)
                elif entry.is_file() or entry.is_symlink():
                    files.append(entry.path)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or folder}: {error.strerror}. Fix or remove it.") from error
    return [folder / name for name in sorted(subfolders)], sorted(files)


def _images_among(files: list[str], passed_over: Counter[str]) -> list[str]:
    images = []
    for path in files:
        extension = os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path for each file triples the scan)
        if extension in IMAGE_EXTENSIONS:
            images.append(path)
        else:
            passed_over[extension or "without extension"] += 1
    return images


def _labelled(by_class: dict[str, list[str]], classes: list[str]) -> LabelledFiles:
    counts = [len(by_class.get(name, ())) for name in classes]
    paths = PathArray(path for name in classes for path in by_class.get(name, ()))
    return LabelledFiles(paths, np.repeat(np.arange(len(classes), dtype=np.int64), counts))


def _counts(extensions: Counter[str]) -> str:
    return ", ".join(f"{count:,} {extension}" for extension, count in extensions.most_common())


def _names(paths: Iterable[Path]) -> str:
    return listed(path.name for path in paths)
