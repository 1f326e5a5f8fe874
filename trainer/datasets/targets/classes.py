"""One class for each image, as its number."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices, Labels
from trainer.datasets.label_checks import not_classes, one_each
from trainer.datasets.labels import BadLabel, BuiltInLabelling, as_array, number_of, refuse_unknown, sorted_names
from trainer.datasets.spellings import meanings, placeholders
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import counted, listed

UNLABELLED = -1  # how Hugging Face and torchvision mark a test split whose labels are secret


class ClassLabelling(BuiltInLabelling):
    """One class for each image."""

    are_classes = True
    noun = "class"
    source: object = "The data"
    are_typed = False  # in a column, and so may not be classes at all

    def plain(self, values: Any, split: str) -> list[Any]:
        """Return a whole number or a name for each image, from those or from one-hot rows."""
        if isinstance(values, list) and all(type(each) is str for each in values):
            values = np.array(values, object)  # NumPy's own text would give every label the room of the longest
        try:
            array = as_array(values)
        except ValueError as error:
            raise UserError(
                f"The {split} labels differ in length. Give one class for each image, or set objective=multilabel."
            ) from error
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if is_one_hot(array):
            array = array.argmax(1)
        if array.ndim != 1:
            are_tags = array.dtype.kind not in "iuf" or np.isin(array[~np.isnan(array)], (0, 1)).all()
            other = f", or set objective={'multilabel' if are_tags else 'regression'}" if array.ndim == 2 else ""
            raise UserError(
                f"The {split} labels have the shape {array.shape} and are not one-hot. "
                f"Give one class for each image{other}."
            )
        labels = array.tolist()
        plain = {label: _plain(label, split) for label in dict.fromkeys(labels)}
        return [plain[label] for label in labels]

    def named(self, labels: list[Any], names: Sequence[str], split: str) -> list[Any]:
        """Put names in place of numbers, so that splits that number their classes differently still agree."""
        numbers = {each for each in labels if isinstance(each, int)}
        if outside := sorted(numbers.difference(range(UNLABELLED, len(names)))):
            raise UserError(
                f"The {split} labels include {listed(outside)}, but there are {len(names)} class names. "
                f"Labels must be from 0 to {len(names) - 1}."
            )
        return [names[label] if isinstance(label, int) and label >= 0 else label for label in labels]

    def numbered(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Indices]]:
        """Return the classes and each split's numbers. Without `names`, the classes are the training labels, sorted.

        A validation or test split that has no labels is left out, and a row without one gets UNLABELLED.
        """
        if names is not None:
            labels = {split: self.named(each, names, split) for split, each in labels.items()}
        trained = {*(names or map(str, labels["train"]))}
        texts = _as_texts(labels, trained, warnings)
        counts = Counter(chain(*texts.values()))
        every = Counter(dict.fromkeys(names or (), 0) | counts)
        meant = meanings(every, trained, {*self.known}, self.rules, partial(self.doubt, texts), warnings)
        if self.rules.check_labels and not self.known:  # a run that has begun has had its labels accepted
            self._check(Counter({label: count for label, count in counts.items() if label in meant}))
        if names:
            classes = list(dict.fromkeys(meant[name] for name in names if name in meant))
        else:
            classes = sorted_names({meant[name] for name in trained if name in meant})
        if len(classes) < (1 if self.known else 2):
            raise UserError(
                f"The training labels hold only the class {listed(classes)}, and a classifier needs two or more."
            )
        index = {name: number for number, name in enumerate(classes)}
        numbers = dict.fromkeys(counts, UNLABELLED) | {label: index.get(name) for label, name in meant.items()}
        _refuse_untrained(texts, numbers, classes)
        if left_out := sum(counts[label] for label in counts.keys() - meant):
            warnings.append(f"Left out {counted(left_out, 'image')} for dataset.missing_labels.")
        if names is None and isinstance(labels["train"][0], int) and classes != [str(n) for n in range(len(classes))]:
            warnings.append(f"The labels {listed(classes)} are the class names, and batches number them from 0.")
        return classes, {split: np.array([numbers[label] for label in each], np.int64) for split, each in texts.items()}

    def _check(self, counts: Counter[str]) -> None:
        if problem := (self.are_typed and not_classes(counts, listed(self.headings))) or one_each(counts):
            self.rules.doubt(f"{self.source}: the labels {problem}")

    def renumbered(self, labels: Labels, rows: Indices, names: list[str], model_names: list[str]) -> Labels:
        refuse_unknown([names[label] for label in np.unique(labels[rows])], model_names, "classes")
        numbers = {name: number for number, name in enumerate(model_names)}
        return np.array([numbers.get(name, 0) for name in names], np.int64)[labels]

    def strata(self, labels: Labels) -> None:
        return None

    def counts(self, labels: Labels, outputs: int) -> list[int]:
        return np.bincount(labels, minlength=outputs).tolist()

    def caption(self, label: Any, names: Sequence[str]) -> str:
        return names[int(np.argmax(label) if np.ndim(label) else label)]  # a mixed sample is its larger part

    def written(self, label: Any, names: Sequence[str]) -> str:
        return self.caption(label, names)

    def from_written(self, text: str, old: Any, names: Sequence[str]) -> int:
        return number_of(text, names)


CLASSES = ClassLabelling()


def _as_texts(labels: Mapping[str, list[Any]], trained: set[str], warnings: list[str]) -> dict[str, list[str]]:
    """Return each split's labels as text. A held-out split that has nothing but a placeholder is passed over."""
    texts = {}
    for split, each in labels.items():
        distinct = {label: str(label) for label in set(each)}
        if split != "train" and len(distinct) == 1 and placeholders(distinct.values()) - trained:
            warnings.append(f"Passed over the {split} split: its {len(each):,} images have no labels.")
        else:
            texts[split] = [distinct[label] for label in each]
    return texts


def _refuse_untrained(texts: dict[str, list[str]], numbers: Mapping[str, int | None], classes: list[str]) -> None:
    for split, each in texts.items():
        if positions := [at for at, label in enumerate(each) if numbers[label] is None]:
            unknown = sorted({each[at] for at in positions})
            problem = f"no training image has {listed(map(repr, unknown))}, and the classes are {listed(classes)}."
            hint = did_you_mean(unknown[0], classes)
            raise BadLabel.of(split, positions, f"{problem}{hint} Correct them, or add training images for them.")


def is_one_hot(array: NDArray[Any]) -> bool:
    is_matrix = array.ndim == 2 and array.dtype.kind in "biuf"
    return bool(is_matrix and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all())


def _plain(label: Any, split: str) -> int | str:
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, str) and label.strip():
        return label
    if isinstance(label, int | float | np.number) and float(label).is_integer():
        return int(label)
    other = (
        " To predict numbers, set objective=regression." if isinstance(label, float) and math.isfinite(label) else ""
    )
    raise UserError(f"The {split} labels include {label!r}. Each label must be a whole number or a class name.{other}")
