"""Images in a folder for each class, with or without split folders above them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainer.config.paths import absolute
from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.formats import READ_THE_REST, SMALL_SHARE, way_on
from trainer.datasets.images.files import PathArray
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.layouts.advice import refuse_lost_formats, unpack_file, unpack_files_in
from trainer.datasets.sources.layouts.inference import LAYOUT, LayoutGuesser
from trainer.datasets.sources.layouts.label_pattern import LabelPattern
from trainer.datasets.sources.layouts.split_lists import ListChoice, SplitLists, inner_marks
from trainer.datasets.sources.layouts.splits import Splits, exact_splits, inner_names, refuse_without_train
from trainer.datasets.sources.layouts.words import is_structure, split_of
from trainer.datasets.split_column import SplitValues
from trainer.datasets.split_names import SPLITS
from trainer.datasets.targets.classes import CLASSES
from trainer.datasets.walking import Folder, names
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import listed

FEW_IMAGES = 4  # that may be left out of the smallest data set, such as its cover
ByLabel = dict[str, list[str]]  # the paths of each label's images


@reader
@flattened("options")
def load_folder(
    root: Path,
    infer_layout: bool = True,
    label_pattern: str | None = None,
    skip_unreadable: bool = False,
    known_classes: Sequence[str] = (),
    split_lists: ListChoice | None = "auto",
    split_values: SplitValues = None,
    labelling: Labelling = CLASSES,
    rules: ReadingRules = DEFAULT_RULES,
    *,
    options: ImageOptions,
) -> Manifest:
    """List the labelled images under `root`, with classes and files in the order of torchvision's ImageFolder.

    With `known_classes`, a folder of one class or without training images is no mistake.
    """
    root = absolute(root)
    advice = "Set dataset.root to the folder that holds your class folders."
    if not root.exists():
        raise UserError(f"{root} does not exist. {advice}")
    if not root.is_dir():
        raise UserError(f"{root} is a file. {unpack_file(root) or way_on([root.name]) or advice}")
    if not (labelling.are_classes or label_pattern):
        raise UserError(
            "Folders give one class for each image, and the objective needs other labels. Use dataset=csv, or find "
            "them in the files' names with dataset.label_pattern."
        )
    scanner = _Scanner(Folder(root), set(known_classes if labelling.are_classes else ()), rules)
    if not skip_unreadable:
        refuse_lost_formats(scanner.root, rules)
    pattern = LabelPattern(label_pattern, root, gives_classes=labelling.are_classes) if label_pattern else None
    folders = scanner.split_folders(infer_layout, pattern, needs_train=not known_classes)
    classes, found = list(known_classes), {}
    for split, folder in folders.items():
        if not labelling.are_classes:
            found[split] = scanner.class_folders(folder)
        elif split == "train":
            found[split] = scanner.training_classes(folder)
            classes = list(found[split])
        elif by_class := scanner.held_out_classes(folder, classes):
            found[split] = by_class
    if not found:
        raise UserError(" ".join([f"{root} has no labelled images.", *scanner.warnings, LAYOUT]))
    scanner.account_for(found)
    if split_lists and list(found) == ["train"] and not scanner.outer.keys() - {"train"}:
        found = _divided(found["train"], scanner, split_lists, split_values)
    return Manifest(
        {split: _labelled(each, classes if labelling.are_classes else None) for split, each in found.items()},
        str(root),
        scanner.warnings,
        classes if labelling.are_classes else None,
        options=options,
        skip_unreadable=skip_unreadable,
        details={"passed_over": dict(scanner.passed_over)},
    )


@dataclass
class _Scanner:
    root: Folder
    known: set[str]
    rules: ReadingRules
    outer: Splits = field(default_factory=dict)  # the split folders above the classes
    passed_over: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    repeated: list[Path] = field(default_factory=list)
    _first_routes: dict[str, Path] = field(default_factory=dict)

    def split_folders(self, infer_layout: bool, pattern: LabelPattern | None, *, needs_train: bool) -> Splits:
        root = self.root
        inference = LayoutGuesser(root, pattern, self.known, self.warnings, self.rules)
        if infer_layout:
            root, outer, splits = inference.splits()
        else:
            outer = exact_splits(root)
            splits = inference.labelled(outer or {"train": root}) if pattern else dict(outer or {"train": root})
        self.outer = outer
        if "train" not in splits and needs_train:
            refuse_without_train(root, unpack_files_in(root))
        if outer:
            read = {each for split in outer.values() for each in (split, *split.folders)}
            if others := [each for each in root.folders if each not in read]:
                self.warnings.append(
                    f"Passed over folders in {root.path} that are not train, val or test: {names(others)}."
                )
            for each in others:
                train = outer.get("train", each)
                if not split_of(each.name) and inner_names(each) & inner_names(train) and each.size > train.size:
                    self.rules.doubt(
                        f"{each.path} has more images than {train.name}. Move them into a split, {READ_THE_REST}"
                    )
            self.passed_over.update(root.others)
            self._warn_of_loose(root)
        return splits

    def account_for(self, found: dict[str, ByLabel]) -> None:
        """Say what was passed over, and stop if that is many of the images."""
        read = sum(len(paths) for by_label in found.values() for paths in by_label.values())
        present = sum(each.size for split, each in self.outer.items() if split in found) or self.root.size
        if present - read > max(FEW_IMAGES, read * SMALL_SHARE):
            problem = f"{present - read:,} of the {present:,} images in {self.root.path} have no label."
            causes = (each for each in self.warnings if each.startswith("Passed over"))
            self.rules.doubt(" ".join([problem, *causes, f"Label them, {READ_THE_REST}"]))
        if self.repeated:
            self.warnings.append(f"Links lead to these folders again, so they count again: {listed(self.repeated, 3)}.")
        if self.passed_over:
            self.warnings.append(f"Passed over files that are not images: {_counts(self.passed_over)}.")

    def training_classes(self, folder: Folder) -> ByLabel:
        by_class, path = self.class_folders(folder), folder.path
        if not by_class and folder.images:
            if folder.name in self.known:
                return {folder.name: list(folder.paths())}
            raise UserError(f"{path} has {len(folder.images):,} images but no class folders. {LAYOUT}")
        if not by_class:
            seen = f", only other files ({_counts(self.passed_over)})" if self.passed_over else ""
            raise UserError(
                f"{path} has no images{seen}. {unpack_files_in(folder) or way_on(self.passed_over) or LAYOUT}"
            )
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
        self._warn_of_loose(folder)
        return by_class

    def held_out_classes(self, folder: Folder, classes: list[str]) -> ByLabel:
        by_class = self.class_folders(folder)
        unknown = sorted(by_class.keys() - set(classes))
        if len(unknown) == len(by_class) and all(is_structure(name) or name.lower() == "unknown" for name in unknown):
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

    def class_folders(self, folder: Folder) -> ByLabel:
        """Return the images in each subfolder that has any."""
        self.passed_over.update(folder.others)
        return {each.name: paths for each in folder.folders if (paths := self.images_in(each))}

    def _warn_of_loose(self, folder: Folder) -> None:
        if folder.images:
            count = len(folder.images)
            self.warnings.append(f"Passed over images in {folder.path} that are in no class folder: {count:,}.")


def _divided(by_label: ByLabel, scanner: _Scanner, lists: ListChoice, values: SplitValues) -> dict[str, ByLabel]:
    """Move training images to the splits that a folder inside their class, or a list, gives them."""
    rows = [(label, path) for label, paths in by_label.items() for path in paths]
    finder = SplitLists(scanner.root, [path for _, path in rows], values, classes=by_label)
    marks = inner_marks(scanner.root, rows) | finder.marks(lists, scanner.warnings)
    found: dict[str | None, ByLabel] = defaultdict(dict)
    for row, (label, path) in enumerate(rows):
        found[marks.get(row, "train")].setdefault(label, []).append(path)
    if "train" not in found and not scanner.known:
        raise UserError(f"All the images in {scanner.root.path} are listed as held out. Add the training images.")
    return {split: found[split] for split in SPLITS if split in found}


def _labelled(by_label: ByLabel, classes: list[str] | None) -> Rows:
    """Number the rows by `classes`. Without those, the labels stay text."""
    parts = [by_label.get(name, []) for name in classes or by_label]
    paths, counts = PathArray(path for part in parts for path in part), list(map(len, parts))
    if classes is None:
        return Rows(paths, np.repeat(np.array(list(by_label), object), counts).tolist())
    return Rows(paths, np.repeat(np.arange(len(classes), dtype=np.int64), counts))


def _counts(extensions: Counter[str]) -> str:
    return listed((f"{count:,} {extension}" for extension, count in extensions.most_common()), 20)
