"""Rearrange the tree of folders, in memory, into splits that hold a folder for each class."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NoReturn

from trainer.config.schema import ReadingRules
from trainer.datasets.sources.layouts.advice import root_override, table_of
from trainer.datasets.sources.layouts.label_pattern import LabelPattern, certain_pattern, possible_patterns
from trainer.datasets.sources.layouts.masks import Masks
from trainer.datasets.sources.layouts.splits import Splits, inner_names, inner_splits, outer_splits, own_training_split
from trainer.datasets.sources.layouts.words import (
    are_parts,
    is_counted,
    is_part,
    is_structure,
    is_subject,
    says_images,
    says_mask,
    split_of,
    words,
)
from trainer.datasets.split_names import SPLIT_OF, SPLIT_WORD
from trainer.datasets.walking import Folder, names
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_ROOTS = 3
LAYOUT = "Put each class's images in a folder of its own, such as cats/1.jpg or train/cats/1.jpg."


@dataclass
class LayoutGuesser:
    """Works out which folders are splits, wrappers, parts and classes, and says what it took them for."""

    root: Folder
    pattern: LabelPattern | None  # the user's, or the one that was found
    known: set[str]  # The classes of a run. They settle doubts, and never change a reading that gives them.
    warnings: list[str]
    rules: ReadingRules
    masks: Masks = field(default_factory=Masks)
    held_out: Splits = field(default_factory=dict)

    def splits(self) -> tuple[Folder, Splits, Splits]:
        """Return the folder below any wrappers, the splits that lie in it, and the splits with their class folders."""
        top = self._unwrapped(self.root, self.known, stops_at_split=True)
        are_classes = self._are_classes(top, self.known) or (len(top.filled) > 1 and len(inner_splits(top)) > 1)
        outer = {} if are_classes else outer_splits(top, self._as_classes)
        for folder in (outer or {"train": top}).values():
            for each in folder.walk():
                self.masks.drop_from(each)
        splits = self.labelled(outer or self._inner_splits(top) or {"train": top})
        moved = {split: each for split, each in splits.items() if each.path != self.root.path}
        if not all(map(self._is_plain_split, moved.values())):
            places = (f"{each.path.relative_to(self.root.path)} as {split}" for split, each in moved.items())
            self.warnings.append(f"In {self.root.path}, read {listed(places)}.")
        self.warnings += self.masks.warnings(self.rules)
        return top, outer, splits

    def labelled(self, splits: Splits) -> Splits:
        """Return each split as a folder of class folders, but for those that turn out to have no labels."""
        self.held_out = {split: each for split, each in splits.items() if split != "train"}
        train = {"train": self._training_classes(splits["train"])} if "train" in splits else {}
        classes = set(train["train"].filled_names) if train else self.known
        held_out = {split: self._held_out_classes(each, classes) for split, each in self.held_out.items()}
        return train | {split: each for split, each in held_out.items() if each}

    def _unwrapped(self, folder: Folder, classes: set[str], *, stops_at_split: bool = False) -> Folder:
        """Go down through folders that only wrap one other, dropping masks and unlabelled images on the way."""
        while True:
            self.masks.drop_from(folder)
            self._drop_unlabelled(folder)
            if len(folder.filled) != 1 or not (only := folder.filled[0]).filled or self._are_classes(folder, classes):
                return folder
            is_split = split_of(only.name) and not all(map(split_of, only.filled_names))
            if (stops_at_split and is_split and is_structure(only.name)) or _is_mostly_loose(folder):
                return folder
            if folder.images:
                self.warnings.append(f"Passed over images that lie beside {only.path}: {len(folder.images):,}.")
            folder = only

    def _drop_unlabelled(self, folder: Folder) -> None:
        """Take out a folder such as unlabeled, unless it is one of only two classes."""
        named = [each for each in folder.filled if is_structure(each.name) and split_of(each.name) == "unlabelled"]
        rest = [each for each in folder.filled if each not in named]
        if self.rules.strict_reading and (len(rest) > 1 or any(each.filled for each in rest)):
            for each in (each for each in named if each.name not in self.known):
                self.warnings.append(f"Passed over {each.path}, whose name says that it has no labels.")
                folder.folders.remove(each)

    def _are_classes(self, folder: Folder, classes: set[str]) -> bool:
        """Tell whether the user's pattern, or the known `classes`, say that its subfolders are classes."""
        if self.pattern and all(self.pattern.label(next(each.paths())) == each.name for each in folder.filled):
            return True
        if not classes.issuperset(folder.filled_names):
            return False
        deeper = {inner.name for each in folder.filled for inner in islice(each.walk(), 1, None)} & classes
        return not deeper or (deeper < classes and not all(map(split_of, folder.filled_names)))

    def _inner_splits(self, top: Folder) -> Splits:
        if len(top.filled) < 2 and not self._are_classes(top, self.known):
            return {}
        splits = {} if are_parts(top.filled_names) else inner_splits(top)
        if len(splits) > 1 and not _shared_names(splits["train"]):
            self.warnings.append(f"Read the splits inside each class folder of {top.path}: {listed(splits)}.")
            return splits
        wholes = {each: train for each in top.filled if (train := own_training_split(each))}
        if wholes and not self._are_classes(top, self.known):
            problem = f"{top.path} holds folders with splits of their own: {names(wholes)}."
            roots = _roots(each for each, train in wholes.items() if len(inner_names(train)) > 1)
            raise UserError("\n".join([problem, *roots, self._as_classes(top)]))
        return splits if len(splits) > 1 else {}

    def _training_classes(self, folder: Folder) -> Folder:
        if self.pattern:
            return self.pattern.training_classes(folder, self.known, self.warnings)
        folder = self._without_copy(self._unwrapped(folder, self.known))
        if len(folder.filled) < 2:
            return self._by_file_names(folder) if folder.has_images else folder
        if self._are_classes(folder, self.known):
            return folder
        if _are_parts(folder):
            return self._pooled(folder) or self._by_file_names(folder)
        self._question(folder)
        return folder

    def _held_out_classes(self, folder: Folder, classes: set[str]) -> Folder | None:
        if self.pattern:
            return self.pattern.held_out_classes(folder, classes, self.warnings)
        found = self._without_copy(self._unwrapped(folder, classes))
        if _are_parts(found) and not self._are_classes(found, classes):
            found = self._pooled(found) or found
        unknown = [each for each in found.filled if each.name not in classes]
        # A guessed split with none of the classes is no error.
        is_other = len(unknown) == len(found.filled) or not self.rules.strict_reading
        if unknown and is_other and folder.name.lower() not in SPLIT_OF:
            self.warnings.append(f"Passed over {folder.path}: {names(unknown)} in it are not training classes.")
            return None
        return found if len(unknown) < len(found.filled) else folder

    def _without_copy(self, folder: Folder) -> Folder:
        """Drop a folder that repeats the class folders beside it, as some archives hold."""
        nested = [each for each in folder.filled if each.filled]
        if len(nested) == 1 and len(folder.filled) > 2:
            copy, others = nested[0], [each for each in folder.filled if each is not nested[0]]
            if copy.filled_names == [each.name for each in others]:
                self.warnings.append(f"Passed over {copy.path}, which repeats the class folders beside it.")
                folder.folders.remove(copy)
        return folder

    def _pooled(self, folder: Folder) -> Folder | None:
        """Join parts that hold folders of the same classes. None if they hold no such folders."""
        parts = [self._unwrapped(part, set()) for part in folder.filled]
        by_class = defaultdict(list)
        for each in (each for part in parts for each in part.filled):
            by_class[each.name].append(each)
        if any(not inner_names(part) or _is_mostly_loose(part) for part in parts):
            return None
        if all(len(each) == 1 for each in by_class.values()) and not split_of(folder.filled[0].name):
            deeper = LabelPattern.for_folders_in(parts[0].path, self.root.path)
            self._refuse(folder, [f"If {listed(by_class)} are the classes, add {deeper}"])
        self.warnings.append(f"Read {names(folder.filled)} in {folder.path} together, as parts of one set.")
        classes = (Folder.of(folder.path, each, name=name) for name, each in by_class.items())
        loose = (str((part.path / name).relative_to(folder.path)) for part in parts for name in part.images)
        return Folder.of(folder.path, classes, [*folder.images, *loose])

    def _by_file_names(self, folder: Folder) -> Folder:
        """Label images that are in no class folders by their names, or say how they could be labelled."""
        certain = certain_pattern(folder, self.root.path, self.known)
        if any(each.name in self.known for each in folder.filled or [folder]) and not (
            certain and {each.name for each in certain.sort(folder)[0].folders} == self.known
        ):
            return folder  # a class that is known, unless the names give the run's own data
        table = table_of(folder, self.root, self.held_out)
        if certain and (self.known or not table):
            self.pattern = certain
            self.warnings.append(f"Took the classes from the file names in {folder.path}, as with {certain}")
            return certain.training_classes(folder, self.known, self.warnings)
        advice = [*table, *possible_patterns(folder, self.root.path)]
        found = folder.filled_names
        if not advice and len(found) > 1 and all(words(name) in (["part"], ["set"]) for name in found):
            self._doubt(folder, [LAYOUT])
            return folder
        if advice or len(found) > 1 or any(map(is_structure, folder.filled_names)):
            self._refuse(folder, advice)
        return folder  # which has one class or none, as the scan will say

    def _question(self, folder: Folder) -> None:
        """Refuse class folders that look like something else."""
        found = folder.filled_names
        shared = _shared_names(folder)
        nested = [each for each in folder.filled if len(inner_names(each)) > 1]
        if any(says_images(each.name) for each in nested) or (
            all(map(is_structure, found)) and (shared or any(says_images(name) or says_mask(name) for name in found))
        ):
            self._refuse(folder, [*_roots(nested), *table_of(folder, self.root, {})])
        if len(parts := [each for each in folder.filled if is_part(each.name)]) > 1 and (
            inner := _shared_names(Folder.of(folder.path, parts))
        ):
            self._refuse(folder, [f"If {listed(inner)} are the classes, leave only {names(parts)} in it."])
        if all(map(inner_names, folder.filled)):
            self._question_deeper_classes(folder)
        if all(map(is_subject, found)):
            advice = [*table_of(folder, self.root, self.held_out), *possible_patterns(folder, self.root.path)]
            self._doubt(folder, advice or [LAYOUT])
        odd = list(filter(_is_odd_class, found))
        if odd and len(found) > 2 and not (split_of(folder.name) and is_structure(folder.name)):
            self.rules.doubt(
                f"{folder.path} holds {listed(odd)} among its classes. If that is none, move it out.\n"
                + self._as_classes(folder)
            )

    def _question_deeper_classes(self, folder: Folder) -> None:
        """Stop where the same names recur inside the folders, which may then be domains or patients."""
        counts = Counter(name for each in folder.filled for name in inner_names(each))
        recur = 2 * counts.total() >= 3 * len(counts)
        if len(counts) < 2 or all(map(is_counted, counts)) or not (recur or all(map(is_subject, folder.filled_names))):
            return
        deeper = {str(LabelPattern.for_folders_in(each.below_wrappers.path, self.root.path)) for each in folder.filled}
        advice = [f"If {listed(sorted(counts))} inside them are the classes, add {each}" for each in deeper]
        self._doubt(folder, (advice if len(advice) == 1 else []) + _roots(folder.filled[:1]))

    def _doubt(self, folder: Folder, advice: list[str]) -> None:
        if self.rules.strict_reading:
            self._refuse(folder, advice)

    def _refuse(self, folder: Folder, advice: list[str]) -> NoReturn:
        lines = advice or [LAYOUT]
        if len(folder.filled) > 1:
            problem = f"{folder.path} holds {names(folder.filled)}, which may not be classes."
            lines.append(self._as_classes(folder))
        else:
            problem = f"{folder.path} has {folder.size:,} images but no class folders."
        raise UserError("\n".join([problem, *lines]))

    def _as_classes(self, folder: Folder) -> str:
        is_plain = folder is self.root and not any(SPLIT_WORD.search(each.name) for each in folder.folders)
        override = (
            "dataset.infer_layout=false" if is_plain else LabelPattern.for_folders_in(folder.path, self.root.path)
        )
        return f"If {names(folder.filled)} really are the classes, add {override}"

    def _is_plain_split(self, folder: Folder) -> bool:
        return folder.path.parent == self.root.path and folder.name.lower() in SPLIT_OF


def _roots(folders: Iterable[Folder]) -> list[str]:
    for_training = (each for each in folders if split_of(each.name) in (None, "train"))
    photos = islice((each for each in for_training if not says_mask(each.name)), MOST_ROOTS)
    return [f"For the classes in {each.name}, set {root_override(each.path)}" for each in photos]


def _is_odd_class(name: str) -> bool:
    is_held_out = is_structure(name) and split_of(name) == "test"
    return is_held_out or (says_images(name) and not split_of(name)) or name.lower().startswith("annotation")


def _are_parts(folder: Folder) -> bool:
    found = folder.filled_names
    numbered_splits = len({tuple(words(name)) for name in found}) == 1 and split_of(found[0]) == "train"
    return are_parts(found) or (len(found) > 1 and numbered_splits)


def _is_mostly_loose(folder: Folder) -> bool:
    return bool(folder.images) and len(folder.images) > folder.size / 2


def _shared_names(folder: Folder) -> list[str]:
    """Return the names of folders that each subfolder holds, if there are several and they could be classes."""
    shared = set.intersection(*map(inner_names, folder.filled)) if len(folder.filled) > 1 else set()
    return sorted(shared) if len(shared) > 1 else []
