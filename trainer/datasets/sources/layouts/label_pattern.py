"""Labels in the names or paths of files."""

import os
import re
from collections import defaultdict
from pathlib import Path

from trainer.config.overrides import shell_word
from trainer.datasets.sources.layouts.words import is_structure, own_words
from trainer.datasets.walking import Folder, names
from trainer.errors import UserError
from trainer.reporting.text import counted, listed

FEWEST_OF_A_CLASS = 3
NAME_THEN_NUMBER = r"^(\D+?)[-_. (]*\d+\)?\.\w+$"
# Up to the last number, the first field, and the last one.
_OTHER_PATTERNS = (
    r"^(.+?)[-_. ]+\d+\.\w+$",
    r"^([^-_. ]+)[-_. ].*\.",
    r"^\d+[-_. ]+(\D+)\.\w+$",
    r"[-_. ]([^-_. ]+)\.\w+$",
)
_CAMERA = re.compile(
    r"_?(dsc[fn]?|mg|pxl|dji|gopr|mvimg|pano|vid|pict?|cimg|sam|scan|screenshot|untitled|file|download|p|left|right)"
)


class LabelPattern:
    """A regular expression that finds the label in a file's name or, if it holds a /, in its path from the root."""

    def __init__(self, text: str, root: Path, *, gives_classes: bool = True) -> None:
        self.text, self._root, self._gives_classes = text, root, gives_classes
        self._root_length = len(str(root / "_")) - 1
        try:
            self._regex = re.compile(text)
        except re.error as error:
            raise UserError(f"{self} is not a regular expression: {error}.") from error
        if self._regex.groups != 1:
            raise UserError(
                f"{self} has {self._regex.groups} groups, and needs one, around the label. "
                f"For cat.1.jpg, write {LabelPattern(NAME_THEN_NUMBER, root)}"
            )

    @classmethod
    def for_folders_in(cls, folder: Path, root: Path) -> "LabelPattern":
        return cls("^" + "[^/]+/" * len(folder.relative_to(root).parts) + "([^/]+)/", root)

    def __str__(self) -> str:
        return shell_word(f"dataset.label_pattern={self.text}")

    def searched(self, path: str) -> str:
        return path[self._root_length :].replace(os.sep, "/") if "/" in self.text else path.rpartition(os.sep)[2]

    def label(self, path: str) -> str:
        """Return a file's label, which is empty if the pattern misses it."""
        match = self._regex.search(self.searched(path))
        return (match and match[1]) or ""

    def sort(self, folder: Folder) -> tuple[Folder, list[str]]:
        """Return `folder` as if it had a subfolder for each label, and the paths that have none."""
        by_label, start = defaultdict(list), len(str(folder.path / "_")) - 1
        for path in folder.paths():
            by_label[self.label(path)].append(path)
        unmatched = by_label.pop("", [])
        classes = (Folder.of(folder.path, (), (path[start:] for path in by_label[name]), name) for name in by_label)
        labelled = Folder.of(folder.path, classes)
        for each in folder.walk():
            labelled.others.update(each.others)
        return labelled, unmatched

    def training_classes(self, folder: Folder, known: set[str], warnings: list[str]) -> Folder:
        labelled, unmatched = self.sort(folder)
        if folder.has_images and len(labelled.folders) < (1 if known else 2):
            found = f"only the class {labelled.folders[0].name}" if labelled.folders else "no label"
            problem = f"{self} finds {found} in {folder.path}, where it searches {self.searched(next(folder.paths()))}."
            advice = possible_patterns(folder, self._root) or ["For class folders, set dataset.label_pattern=null"]
            raise UserError("\n".join([problem, *advice]))
        are_lone = len(labelled.folders) > FEWEST_OF_A_CLASS and all(len(c.images) == 1 for c in labelled.folders)
        if are_lone and self._gives_classes and not known:
            problem = f"{self} gives each image a class of its own: {names(labelled.folders)}. Narrow its group."
            raise UserError("\n".join([problem, *possible_patterns(folder, self._root)]))
        warnings += _unmatched_warning(unmatched)
        return labelled

    def held_out_classes(self, folder: Folder, classes: set[str], warnings: list[str]) -> Folder | None:
        labelled, unmatched = self.sort(folder)
        if not any(each.name in classes or not self._gives_classes for each in labelled.folders):
            warnings.append(f"Passed over {folder.path}: the names of its files give none of the classes.")
            return None
        warnings += _unmatched_warning(unmatched)
        return labelled


def _unmatched_warning(paths: list[str]) -> list[str]:
    if not paths:
        return []
    return [f"Passed over {counted(len(paths), 'image')} that the label pattern misses, such as {paths[0]}."]


def certain_pattern(folder: Folder, root: Path, known: set[str]) -> LabelPattern | None:
    """Return the pattern for names such as cat.1.jpg, if all are so and give the known classes or several."""
    pattern = LabelPattern(NAME_THEN_NUMBER, root)
    if not (classes := _classes(pattern, folder)):
        return None
    if known:
        return pattern if {each.name for each in classes} <= known else None
    are_names = all(own_words(each.name) or each.name.lower() == "train" for each in classes)
    is_doubtful = any(len(each.images) < FEWEST_OF_A_CLASS or _CAMERA.fullmatch(each.name.lower()) for each in classes)
    return pattern if are_names and len(classes) > 1 and not is_doubtful else None


def possible_patterns(folder: Folder, root: Path) -> list[str]:
    """Return a sentence for each pattern that labels every image, with classes of its own."""
    found: dict[str, str] = {}
    for text in (NAME_THEN_NUMBER, *_OTHER_PATTERNS):
        classes = _classes(pattern := LabelPattern(text, root), folder)
        repeats = 1 < len(classes) <= sum(len(each.images) for each in classes) / 2
        counts_up = all(  # the 1 in cat_1
            each.name.isdigit() and (found or len(each.images) < len(classes)) for each in classes
        )
        are_names = not all(_names_no_class(each.name) for each in classes)
        if repeats and are_names and not counts_up:
            shown = listed(each.name for each in classes)
            found.setdefault(shown, f"If the file names give the classes {shown}, add {pattern}")
    return list(found.values())


def _classes(pattern: LabelPattern, folder: Folder) -> list[Folder]:
    return pattern.sort(folder)[0].folders if all(map(pattern.label, folder.paths())) else []


def _names_no_class(label: str) -> bool:
    return is_structure(label) or bool(_CAMERA.fullmatch(label.lower()))
