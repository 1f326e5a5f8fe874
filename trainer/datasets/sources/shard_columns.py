"""Chooses the image and label columns of a sharded data set, and reads the labels for the objective."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainer.datasets.base import Data, Digests, Images
from trainer.datasets.label_checks import check_classes
from trainer.datasets.labels import Labelling
from trainer.datasets.sources.arrays import labelled_data
from trainer.datasets.sources.table.columns import USUAL_NAMES, plain
from trainer.datasets.sources.table.labels import other_objective
from trainer.datasets.targets.columns import is_bookkeeping
from trainer.errors import UserError
from trainer.reporting.text import listed

LabelChoice = str | Annotated[list[str], Field(min_length=1)]
FirstCells = Callable[[], dict[str, list[str]]]  # the first values of each column of numbers or truths, as text


@dataclass(frozen=True)
class Survey:
    """What a file tells before its rows are read."""

    columns: list[str]
    image_columns: list[str]
    classes: dict[str, list[str]] = field(default_factory=dict)  # for each column whose class names are recorded
    listed_classes: dict[str, list[str]] = field(default_factory=dict)  # likewise, where a row holds a list of them


class FileLabels(NamedTuple):
    place: object
    survey: Survey
    values: NDArray[Any]  # with several label columns, a tuple for each row


class LabelColumns:
    """Collects each split's labels, and joins them with the images at the end."""

    def __init__(
        self,
        first: Survey,
        cells: FirstCells,
        choice: LabelChoice,
        labelling: Labelling,
        root: str,
        warnings: list[str],
        *,
        check: bool,
    ) -> None:
        """`first` and `cells` are of the first training file. `check` refuses labels that do not look like classes."""
        self._first, self._root, self._warnings, self._check = first, root, warnings, check
        self._labels: dict[str, list[Any]] = {}
        self.columns = _label_columns(first, cells, choice, labelling, root, warnings)
        self.title, self.labelling = listed(self.columns), labelling.told(headings=self.columns)

    def are_in(self, surveys: dict[Any, Survey], split: str) -> bool:
        """Whether all of a split's files have them. If not, there is a warning, or for training an error."""
        lacking = [place for place, survey in surveys.items() if not {*self.columns} <= {*survey.columns}]
        if lacking and split == "train":
            raise UserError(f"{lacking[0]} has no column {self.title}, as the other training files do. Move it away.")
        if lacking:
            self._warnings.append(f"Passed over the {split} split: {lacking[0]} has no column {self.title}.")
        return not lacking

    def add(self, files: list[FileLabels], split: str) -> bool:
        """Read a split's labels. A held-out split that has only nulls is passed over, and gives False."""
        if split != "train" and all(_is_null(each) for file in files for each in file.values):
            count = sum(len(file.values) for file in files)
            self._warnings.append(f"Passed over the {split} split: its {count:,} images have no labels.")
            return False
        if self.labelling.are_classes:
            files = [file._replace(values=_with_lists_as_text(file.values)) for file in files]
            if self._check and split == "train" and self.title not in self._first.classes:
                texts = (_text(each) for file in files for each in file.values)
                check_classes(texts, self.title, self._root, self._warnings)
        self._labels[split] = [each for file in files for each in self._plain(file, split)]
        return True

    def data(
        self, images: dict[str, Images], digests: Mapping[str, Digests | None], image_column: str, **details: Any
    ) -> Data:
        names = self.columns if len(self.columns) > 1 else self._names_in(self._first)
        data = labelled_data(images, self._labels, names, self._root, self._warnings, self.labelling)
        splits = {name: replace(split, digests=digests[name]) for name, split in data.splits.items()}
        columns = {"image": image_column, "label": self.title}
        return Data.of(data.classes, splits, data.source, data.warnings, **details, columns=columns)

    def _names_in(self, survey: Survey) -> list[str] | None:
        if self.labelling.takes_lists:
            return (survey.classes | survey.listed_classes).get(self.title)
        return survey.classes.get(self.title) if self.labelling.are_classes else None

    def _plain(self, file: FileLabels, split: str) -> list[Any]:
        try:
            labels, names = self.labelling.plain(file.values.tolist(), split), self._names_in(file.survey)
            return self.labelling.named(labels, names, split) if names else labels
        except UserError as error:
            raise UserError(f"{file.place}: {error}") from error


def choose_column(role: str, choice: str, candidates: list[str], columns: list[str], root: str) -> str:
    if choice in columns:
        return choice
    if choice == "auto" and len(candidates) == 1:
        return candidates[0]
    problem = f"Cannot tell which column of {root} holds the {role}"
    if choice != "auto":
        problem = f"dataset.{role}_column={choice}: {root} has no such column"
    raise UserError(f"{problem}. Its columns are {listed(columns, 30)}. Set dataset.{role}_column to one of them.")


def _usual_labels(columns: list[str]) -> list[str]:
    return [name for name in columns if any(re.fullmatch(each, plain(name)) for each in USUAL_NAMES["label"])]


def _label_columns(
    first: Survey, first_cells: FirstCells, choice: LabelChoice, labelling: Labelling, root: str, warnings: list[str]
) -> list[str]:
    usual = list(first.listed_classes if labelling.takes_lists else ()) or list(first.classes)
    usual = usual or _usual_labels(first.columns)
    if choice == "auto" and not labelling.are_classes:
        cells = {name: each for name, each in first_cells().items() if name not in first.classes}
        if chosen := labelling.choose(cells, usual):
            warnings.append(f"{root}: took {listed(chosen)} for the labels. dataset.label_column chooses them.")
            return chosen
    choices = [choice] if isinstance(choice, str) else list(dict.fromkeys(choice))
    if labelling.are_classes and len(choices) > 1:
        raise UserError(
            "dataset.label_column names several columns. Name one, or set objective=multilabel or regression."
        )
    try:
        return [choose_column("label", each, usual, first.columns, root) for each in choices]
    except UserError as error:
        if choice != "auto" or not labelling.are_classes or usual:
            raise
        cells = {name: each for name, each in first_cells().items() if not is_bookkeeping(name)}
        raise UserError(f"{error}{other_objective(list(cells.values()))}") from error


def _with_lists_as_text(labels: NDArray[Any]) -> NDArray[Any]:
    """Lists of tags, as a table's cell would hold them. One-hot rows and lists of one are left to the labelling."""
    if not all(isinstance(row, np.ndarray) for row in labels):
        return labels
    lengths = set(map(len, labels))
    if lengths == {1} or (len(lengths) == 1 and all(set(row) <= {0, 1} and row.sum() == 1 for row in labels)):
        return labels
    return np.array([str(row.tolist()) for row in labels], object)


def _is_null(label: Any) -> bool:
    if isinstance(label, tuple):
        return all(map(_is_null, label))
    return label is None or (isinstance(label, float | np.floating) and np.isnan(label))


def _text(label: Any) -> str:
    return "" if isinstance(label, np.ndarray) else str(label).removesuffix(".0")
