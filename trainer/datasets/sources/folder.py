"""Images in a folder for each class, with or without split folders above them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainer.config.paths import absolute
from trainer.datasets.images.files import PathArray
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.layouts.advice import unpack_file, unpack_files_in
from trainer.datasets.sources.layouts.inference import LAYOUT, LayoutGuesser
from trainer.datasets.sources.layouts.label_pattern import LabelPattern
from trainer.datasets.sources.layouts.splits import Splits, exact_splits, refuse_without_train
from trainer.datasets.split_names import SPLIT_OF
from trainer.datasets.walking import Folder, names
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import listed

_NOT_A_CLASS = re.compile(
    r"(test|val)(ing|id|idation)?[\W_]*(\d*|images|set)|images?|unknown|unlabell?ed", re.IGNORECASE
)


@reader
@flattened("options")
def load_folder(
    root: Path,
    infer_layout: bool = True,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    known_classes: Sequence[str] = (),
    *,
    options: ImageOptions,
) -> Manifest:
    """List the labelled images under `root`, with classes and files in the order of torchvision's ImageFolder.

    With `known_classes`, a folder of one class or without training images is no mistake.
    """
    root = absolute(root)
    if not root.is_dir():
        state, advice = ("is a file", unpack_file(root)) if root.exists() else ("does not exist", "")
        raise UserError(f"{root} {state}. {advice or 'Set dataset.root to the folder that holds your class folders.'}")
    scanner = _Scanner(set(known_classes))
    pattern = LabelPattern(label_pattern, root) if label_pattern else None
    folders = scanner.split_folders(Folder(root), infer_layout, pattern)
    classes, splits = list(known_classes), {}
    if "train" in folders:
        by_class = scanner.training_classes(folders.pop("train"))
        classes = list(by_class)
        splits["train"] = _labelled(by_class, classes)
    for split, folder in folders.items():
        if by_class := scanner.held_out_classes(folder, classes):
            splits[split] = _labelled(by_class, classes)
    if not splits:
        raise UserError(" ".join([f"{root} has no labelled images.", *scanner.warnings, LAYOUT]))
    if scanner.repeated:
        scanner.warnings.append(
            f"Links lead to these folders again, so they count again: {listed(scanner.repeated, 3)}."
        )
    if scanner.passed_over:
        scanner.warnings.append(f"Passed over files that are not images: {_counts(scanner.passed_over)}.")
    return Manifest(
        splits,
        str(root),
        scanner.warnings,
        classes,
        options=options,
        skip_unreadable=skip_unreadable,
        details={"passed_over": dict(scanner.passed_over)},
    )


@dataclass
class _Scanner:
    known: set[str]
    passed_over: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    repeated: list[Path] = field(default_factory=list)
    _first_routes: dict[str, Path] = field(default_factory=dict)

    def split_folders(self, root: Folder, infer_layout: bool, pattern: LabelPattern | None) -> Splits:
        inference = LayoutGuesser(root, pattern, self.known, self.warnings)
        if infer_layout:
            root, outer, splits = inference.splits()
        else:
            outer = exact_splits(root)
            splits = inference.labelled(outer or {"train": root}) if pattern else dict(outer or {"train": root})
        if "train" not in splits and not self.known:
            refuse_without_train(root, unpack_files_in(root))
        if outer:
            read = {each for split in outer.values() for each in (split, *split.folders)}
            if others := [each for each in root.folders if each not in read]:
                self.warnings.append(
                    f"Passed over folders in {root.path} that are not train, val or test: {names(others)}."
                )
            self.passed_over.update(root.others)
            self._warn_of_loose(root)
        return splits

    def training_classes(self, folder: Folder) -> dict[str, list[str]]:
        by_class, path = self._class_folders(folder), folder.path
        if not by_class and folder.images:
            if folder.name in self.known:
                return {folder.name: list(folder.paths())}
            raise UserError(f"{path} has {len(folder.images):,} images but no class folders. {LAYOUT}")
        if not by_class:
            seen = f", only other files ({_counts(self.passed_over)})" if self.passed_over else ""
            raise UserError(f"{path} has no images{seen}. {unpack_files_in(folder) or LAYOUT}")
        if len(by_class) == 1 and not by_class.keys() <= self.known:
            only = folder.filled[0]
            if self.known and not only.filled:
                return by_class  # the model's own message about an unknown class says more
            fix = f"If the classes or splits are inside it, set dataset.root to {only.path}." if only.filled else LAYOUT
            raise UserError(f"{path} has only one class, {only.name}, and a classifier needs two or more. {fix}")
        for name, paths in by_class.items():
            if re.search("[\ud800-\udfff]", name):  # how Python keeps bytes that it could not decode
                raise UserError(f"The name of the class of {paths[0]!a} is not UTF-8. Rename it.")
        if empty := [each for each in folder.folders if each.name not in by_class]:
            self.warnings.append(f"Folders in {path} without images are not classes: {names(empty)}.")
        if all(any(SPLIT_OF.get(inner.name.lower()) == "train" for inner in each.folders) for each in folder.filled):
            self.warnings.append(
                f"Each class folder in {path} has splits inside it, and all of them count as training data. "
                "To keep them apart, put the splits first, as in train/cats/1.jpg."
            )
        self._warn_of_loose(folder)
        return by_class

    def held_out_classes(self, folder: Folder, classes: list[str]) -> dict[str, list[str]]:
        by_class = self._class_folders(folder)
        unknown = sorted(by_class.keys() - set(classes))
        if len(unknown) == len(by_class) and all(map(_NOT_A_CLASS.fullmatch, unknown)):
            count = len(folder.images) + sum(map(len, by_class.values()))
            reason = (
                f"its {count:,} images are not in class folders, so they have no labels"
                if count
                else "it has no images"
            )
            self.warnings.append(f"Passed over {folder.path}: {reason}.")
            return {}
        if unknown:
            raise UserError(
                f"{folder.path} has classes that the training data lacks: {listed(unknown)}."
                f"{did_you_mean(unknown[0], classes)} Rename or remove those folders, or add training images for them."
            )
        self._warn_of_loose(folder)
        return by_class

    def images_in(self, top: Folder) -> list[str]:
        for folder in top.walk():
            self.passed_over.update(folder.others)
            if folder.images and self._first_routes.setdefault(folder.real_path, folder.path) != folder.path:
                self.repeated.append(folder.path)
        return list(top.paths())

    def _class_folders(self, folder: Folder) -> dict[str, list[str]]:
        """Return the images in each subfolder that has any."""
        self.passed_over.update(folder.others)
        return {each.name: paths for each in folder.folders if (paths := self.images_in(each))}

    def _warn_of_loose(self, folder: Folder) -> None:
        if folder.images:
            count = len(folder.images)
            self.warnings.append(f"Passed over images in {folder.path} that are in no class folder: {count:,}.")


def _labelled(by_class: dict[str, list[str]], classes: list[str]) -> Rows:
    counts = [len(by_class.get(name, ())) for name in classes]
    paths = PathArray(path for name in classes for path in by_class.get(name, ()))
    return Rows(paths, np.repeat(np.arange(len(classes), dtype=np.int64), counts))


def _counts(extensions: Counter[str]) -> str:
    return listed((f"{count:,} {extension}" for extension, count in extensions.most_common()), 20)
