"""Chooses the image and label columns of a sharded data set, and reads the labels for the objective."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainer.datasets.base import Digests, Images, Indices
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest, Rows, ShardLabels
from trainer.datasets.options import ImageOptions
from trainer.datasets.sources.other_columns import Columns, SplitChoice, all_headings, paths_in
from trainer.datasets.sources.table.columns import by_name
from trainer.datasets.sources.table.labels import other_objective
from trainer.datasets.split_column import split_columns
from trainer.datasets.split_names import SPLITS
from trainer.datasets.targets.classes import is_one_hot
from trainer.datasets.targets.columns import is_bookkeeping
from trainer.errors import UserError
from trainer.reporting.text import listed

LabelChoice = str | Annotated[list[str], Field(min_length=1)]
NOT_EMBEDDED = (
    "Embed the image files as bytes, not as paths or base64 text, as Hugging Face's to_parquet does. "
    "For paths, you can also save the table as CSV and use dataset=csv."
)


@dataclass(frozen=True)
class Schema:
    """What a file tells before all its rows are read."""

    columns: list[str]
    image_columns: list[str]
    classes: dict[str, list[str]] = field(default_factory=dict)  # for each column whose class names are recorded
    listed_classes: dict[str, list[str]] = field(default_factory=dict)  # likewise, where a row holds a list of them
    texts: list[str] = field(default_factory=list)  # the columns of text, numbers or truths, nested ones too
    cells: dict[str, list[str]] = field(default_factory=dict)  # the first of each column of numbers or truths, as text


class FileLabels(NamedTuple):
    place: object
    survey: Schema
    values: NDArray[Any]  # with several label columns, a tuple for each row
    others: Columns  # the text of the columns that have no role
    source: Any  # the file, as its reader knows it
    kept: Indices | None = None  # its rows that these are, if not all

    def cells(self, heading: str) -> NDArray[Any]:
        """Return one of the other columns, with names in place of class numbers. It is blank if the file lacks it."""
        cells = self.others.get(heading, np.full(len(self.values), "", object))
        if names := {str(at): name for at, name in enumerate(self.survey.classes.get(heading, ()))}:
            return np.array([names.get(cell, cell) for cell in cells], object)
        return cells

    def only(self, kept: Indices) -> "FileLabels":
        others = {name: cells[kept] for name, cells in self.others.items()}
        return self._replace(values=self.values[kept], others=others, kept=kept)


class LabelColumns:
    """The label columns of a sharded data set, chosen by its first training file."""

    def __init__(
        self, first: Schema, choice: LabelChoice, labelling: Labelling, root: str, warnings: list[str]
    ) -> None:
        self._first, self._labelling, self._root, self._warnings = first, labelling, root, warnings
        self.columns = self._chosen(choice)
        self.title = listed(self.columns)
        self._read_with: dict[str, Any] = {"label_column": self.columns}  # so that a stored run guesses nothing

    def _chosen(self, choice: LabelChoice) -> list[str]:
        first, labelling, root = self._first, self._labelling, self._root
        usual = list(first.listed_classes if labelling.takes_lists else ()) or self._usual()
        if choice == "auto" and not labelling.are_classes:
            cells = {name: each for name, each in first.cells.items() if name not in first.classes}
            if chosen := labelling.choose(cells, usual):
                self._warnings.append(
                    f"{root}: took {listed(chosen)} for the labels. dataset.label_column chooses them."
                )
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
            columns = [cells for name, cells in first.cells.items() if not is_bookkeeping(name)]
            raise UserError(f"{error}{other_objective(columns)}") from error

    def _usual(self) -> list[str]:
        """Return the columns that record class names, or else those with a usual name, or both where they compete."""
        first, classes = self._first, list(self._first.classes)
        named = [name for name in first.columns if by_name([name], "label")]
        if self._labelling.rules.strict_reading:
            classes = [name for name in classes if not split_columns({name: first.classes[name]})]
            named = [name for name in named if name not in first.image_columns]
            best = [named[at] for at in by_name(named, "label")]
            if classes and {*classes}.isdisjoint(best):
                return classes + best
        return classes or named

    def are_in(self, surveys: dict[Any, Schema], split: str) -> bool:
        """Tell whether all of a split's files have the columns. If not, warn, or for training refuse."""
        lacking = [place for place, survey in surveys.items() if not {*self.columns} <= {*survey.columns}]
        if lacking and split == "train":
            raise UserError(f"{lacking[0]} has no column {self.title}, as the other training files do. Move it away.")
        if lacking:
            self._warnings.append(f"Passed over the {split} split: {lacking[0]} has no column {self.title}.")
        return not lacking

    def rows(
        self,
        found: dict[str, list[FileLabels]],
        choice: SplitChoice,
        open_images: Callable[[str, list[FileLabels]], tuple[Images, Digests | None]],
    ) -> dict[str, Rows]:
        """Return each split's rows, with those of the training files divided as a split column says."""
        parts, used = defaultdict[str, list[FileLabels]](list), list[str]()
        for split, files in found.items():
            if split == "train":
                alone = Path(str(files[0].place)) if len(found) == 1 else None
                used, splits = choice.splits(self._root, _joined(files), self._warnings, alone)
                if len(used) == 1 or not len(splits):  # several flags have no one name, and paths have none
                    self._read_with["split_column"] = used[0] if used else None
            if split != "train" or not len(splits):
                parts[split] += files
                continue
            for file, own in zip(files, np.split(splits, np.cumsum([len(f.values) for f in files])), strict=False):
                for name in filter(None, set(own)):
                    parts[name].append(file.only(np.flatnonzero(own == name)))
        if "train" not in parts:
            if not (self._labelling.known and parts):
                raise UserError(f"{self._root} has no training rows by {listed(used) or 'its lists'}. Add some.")
            parts["train"] = parts.pop(min(parts, key=SPLITS.index))  # it is only scored
        rows = {}
        for split in filter(parts.get, SPLITS):
            if labels := self._labels(parts[split], split):
                others = _joined(parts[split])
                columns = {name: cells for name, cells in others.items() if name and name not in used}
                opener = partial(open_images, split, parts[split])
                rows[split] = Rows(opener, shards=labels, columns=columns, paths=paths_in(others))
        return rows

    def _labels(self, files: list[FileLabels], split: str) -> list[ShardLabels]:
        """Return a split's raw labels. A held-out split that has only nulls is passed over, and gives none."""
        if split != "train" and all(_is_null(each) for file in files for each in file.values):
            count = sum(len(file.values) for file in files)
            self._warnings.append(f"Passed over the {split} split: its {count:,} images have no labels.")
            return []
        if self._labelling.are_classes:
            files = [file._replace(values=_with_lists_as_text(file.values)) for file in files]
        return [ShardLabels(file.place, file.values, self._names_in(file.survey)) for file in files]

    def manifest(self, splits: dict[str, Rows], image: str, options: ImageOptions) -> Manifest:
        return Manifest(
            splits,
            self._root,
            self._warnings,
            classes=self.columns if len(self.columns) > 1 else self._names_in(self._first),
            headings=self.columns,
            check_labels=self.title not in self._first.classes,
            details={**options.details, "columns": {"image": image, "label": self.title}, "read_with": self._read_with},
        )

    def _names_in(self, schema: Schema) -> list[str] | None:
        if self._labelling.takes_lists:
            return (schema.classes | schema.listed_classes).get(self.title)
        return schema.classes.get(self.title) if self._labelling.are_classes else None


def _joined(files: list[FileLabels]) -> Columns:
    """Return the files' other columns, end to end."""
    headings = all_headings([file.others for file in files])
    return {name: np.concatenate([file.cells(name) for file in files]) for name in headings}


def choose_column(role: str, choice: str, candidates: list[str], columns: list[str], root: str) -> str:
    if choice in columns:
        return choice
    if choice == "auto" and len(candidates) == 1:
        return candidates[0]
    if role == "image" and not candidates and choice == "auto":
        raise UserError(f"No column of {root} holds image files. {NOT_EMBEDDED}")
    problem = f"Cannot tell which column of {root} holds the {role}"
    if choice != "auto":
        problem = f"dataset.{role}_column={choice}: {root} has no such column"
    raise UserError(f"{problem}. Its columns are {listed(columns, 30)}. Set dataset.{role}_column to one of them.")


def _with_lists_as_text(labels: NDArray[Any]) -> NDArray[Any]:
    """Write lists of tags as a table's cell would hold them. One-hot rows and lists of one stay as they are."""
    if not all(isinstance(row, np.ndarray) for row in labels):
        return labels
    lengths = set(map(len, labels))
    if lengths == {1} or (len(lengths) == 1 and is_one_hot(np.stack(list(labels)))):
        return labels
    return np.array([str(row.tolist()) for row in labels], object)


def _is_null(label: Any) -> bool:
    if isinstance(label, tuple):
        return all(map(_is_null, label))
    return label is None or (isinstance(label, float | np.floating) and np.isnan(label))
