"""What an objective must say about the labels that a reader finds. The built-in kinds are in `targets/`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.config.schema import DEFAULT_RULES
from trainer.datasets.base import Indices, Labels
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import listed


class BadLabel(UserError):
    """A fault in one image's label. For a table, the message names the row in place of the image's position."""

    split: str
    positions: list[int]
    problem: str

    @classmethod
    def of(cls, split: str, at: int | list[int], problem: str) -> "BadLabel":
        positions = at if isinstance(at, list) else [at]
        error = cls(f"The {split} label at position {listed(positions)}: {problem}")
        error.split, error.positions, error.problem = split, positions, problem
        return error


@dataclass(frozen=True)
class Cells:
    """The label cells of the rows that list one image."""

    cells: tuple[str, ...]


class Labelling(ABC):
    """An objective's side of reading data. The readers find each image's label, and this says what it means."""

    # Only then can the labels be the names of folders, and are spellings and unseen values checked.
    are_classes = False
    # Then a table's empty cell is a label like any other, and the rows that list one image are gathered as `Cells`.
    takes_lists = False
    # Then a table's cells come as they are written, where otherwise 3.0 and 3,0 come as 3.
    reads_numbers_itself = False
    noun = "output"  # what each of the model's outputs stands for
    known: Sequence[str] = ()  # the output names of the run that the data is read for, if that has begun
    headings: Sequence[str] = ()  # of the label columns
    rules = DEFAULT_RULES

    def told(self, **facts: Any) -> "Labelling":
        """Return the labelling to go on with, given facts such as the `headings` of the label columns."""
        return self

    def choose(self, columns: Mapping[str, list[str]], usual: list[str]) -> list[str]:
        """Choose the label columns, from the first filled cells of each. `usual` have names such as "label".

        With none, the reader chooses as it does for classes.
        """
        return []

    @abstractmethod
    def plain(self, values: Any, split: str) -> list[Any]:
        """Return a checked Python value for each image, from an array, a list, or the text of a table's cells."""

    @abstractmethod
    def numbered(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        """Return a name for each of the model's outputs, and each split's labels as one array."""

    def named(self, labels: list[Any], names: Sequence[str], split: str) -> list[Any]:
        """Return the labels of a source with its own list of `names`, in a form that does not depend on that list."""
        return labels

    def renumbered(self, labels: Labels, rows: Indices, names: list[str], model_names: list[str]) -> Labels:
        """Return other data's labels as a model that knows `model_names` counts them. Only `rows` matter."""
        if names != model_names:
            raise UserError(f"The data has labels for {listed(names)}, and the model for {listed(model_names)}.")
        return labels

    def strata(self, labels: Labels) -> Indices | None:
        """Return numbers that the validation split keeps in proportion, or None if the labels are those numbers."""
        return np.zeros(len(labels), np.int64)

    def counts(self, labels: Labels, outputs: int) -> list[int]:
        """Count the images that have something to teach each output."""
        return [len(labels)] * outputs

    def remarks(self, labels: Labels) -> dict[str, list[str]]:
        """Return further columns for `task=check`, with a cell for each output."""
        return {}

    def caption(self, label: Any, names: Sequence[str]) -> str:
        return " ".join(f"{each:.6g}" for each in np.ravel(label))

    def written(self, label: Any, names: Sequence[str]) -> str:
        """Return one image's label as a cell of `dataset.corrections`."""
        return " ".join(str(each).removesuffix(".0") for each in np.ravel(label))

    def tabulated(self, labels: Labels, names: Sequence[str]) -> dict[str, Sequence[Any]]:
        """Return the label columns of `task=check output=samples.csv`, by their headings."""
        return {"label": [self.written(label, names) for label in labels]}

    def from_written(self, text: str, old: Any, names: Sequence[str]) -> Any:
        """Return the label that takes the place of `old`. A ValueError says what is wrong with the text."""
        with suppress(ValueError):
            if not np.isinf(values := np.array(text.split(), np.asarray(old).dtype)).any():
                return values.reshape(np.shape(old))
        raise ValueError(f"the label {text} must be a number for each of {listed(names)}, written as in 2.5 or 2.5 30")


class BuiltInLabelling(Labelling):
    """A labelling that follows the dataset's `rules`. It keeps no state, so what it is told goes into a copy."""

    def told(self, **facts: Any) -> Labelling:
        labelling = copy(self)
        vars(labelling).update(facts)
        return labelling

    def doubt(self, labels: Mapping[str, list[Any]], doubted: Collection[Any], problem: str) -> None:
        """Stop at the first split that has any of the `doubted` labels, and name its rows."""
        if not (doubted and self.rules.strict_reading):
            return
        for split, each in labels.items():
            rows = (row if isinstance(row, tuple) else [row] for row in each)
            if positions := [at for at, row in enumerate(rows) if any(label in doubted for label in row)]:
                raise BadLabel.of(split, positions, problem)


def refuse_unknown(names: list[str], model_names: list[str], plural: str) -> None:
    """Refuse data that has classes, or whatever else `plural` says, for which a model has no output."""
    if unknown := sorted({*names} - {*model_names}):
        hint = did_you_mean(unknown[0], model_names) or f" It knows {listed(model_names)}."
        raise UserError(
            f"The data has {plural} that the model was not trained on: {listed(unknown, 3)}.{hint} "
            "Rename or remove them."
        )


def number_of(name: str, names: Sequence[str]) -> int:
    """Return a name's position. A table's cells come without the spaces around them, which a folder's name may have."""
    for spellings in (names, [each.strip() for each in names]):
        if name in spellings:
            return spellings.index(name)
    raise ValueError(f"{name} is not one of {listed(names)}.{did_you_mean(name, names) or ' Give one of those.'}")


def as_array(values: Any) -> NDArray[Any]:
    """Return the values as an array, from a tensor on any device too."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if "bfloat" in str(values.dtype) else values).numpy()
    return np.asarray(values)


def sorted_names(names: set[str]) -> list[str]:
    numeric = all(re.fullmatch(r"-?\d{1,30}", name) for name in names)
    return sorted(sorted(names), key=int) if numeric else sorted(names)
