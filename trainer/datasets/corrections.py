"""dataset.corrections: a table of decisions on single images, applied to the data once it is read."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from trainer.config.paths import absolute
from trainer.config.schema import DatasetConfig
from trainer.datasets.base import Data, Split
from trainer.datasets.labels import Labelling
from trainer.datasets.names import Names, Place
from trainer.datasets.sources.table.formats import open_sheets
from trainer.datasets.sources.table.rows import trim
from trainer.errors import UserError
from trainer.reporting.spreadsheet import as_text, from_text, looks_like_a_formula
from trainer.reporting.text import counted, listed

ACTIONS = RELABEL, REMOVE, KEEP = "relabel", "remove", "keep"
TRAINING = "training"  # the scope of a row that spares the split which is scored


class Correction(NamedTuple):
    path: str
    action: str
    label: str = ""
    issue: str = ""  # that an audit raised, and need not raise again
    digest: str = ""  # of the image that it was made for
    scope: str = ""

    @property
    def line(self) -> str:
        needs_a_start = looks_like_a_formula(self.path) or not trim(self.path[:1])  # cells are read trimmed
        path = f"{os.curdir}/{self.path}" if needs_a_start else self.path
        return _line([path, *map(as_text, self[1:])])


Located = tuple[int, Correction, Place]  # with the number of its row


def _line(cells: Iterable[str]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().encode(errors="backslashreplace").decode()


HEADING = "\ufeff" + _line(Correction._fields)  # without the mark, Excel reads a file in the system's code page


def read_corrections(given: str) -> dict[int, Correction]:
    """Return a table's corrections, by the number of their row."""
    if not (file := absolute(given)).is_file():
        raise UserError(f"dataset.corrections={given}: {file} is not a file. Give the one that the audit's page saved.")
    with open_sheets(file, None, None) as sheets:
        sheet = next((each for each in sheets if {"path", "action"} <= set(map(str.lower, each.head[0][1]))), None)
        if sheet is None:
            raise UserError(
                f"{file} is not a table of corrections: its first row must name the columns path and action, and "
                "label if it relabels. Give the file that the audit's page saved, or its suggested.csv."
            )
        with closing(sheet.rows()) as rows:
            heading = [trim(cell).lower() for cell in next(rows)[1]]
            if twice := [name for name in Correction._fields if heading.count(name) > 1]:
                raise UserError(f"{file} has two columns named {twice[0]}. Rename the one that is not meant.")
            return {number: _checked(heading, cells, f"{file}, row {number}") for number, cells in rows}


def _checked(heading: list[str], cells: list[str], place: str) -> Correction:
    if any(map(trim, cells[len(heading) :])):
        raise UserError(f"{place} has more cells than the first row. Put a name that holds the delimiter in quotes.")
    row = dict(zip(heading, map(trim, cells), strict=False))
    path, action, label, issue, digest, scope = (row.get(name, "") for name in Correction._fields)
    if not path:
        raise UserError(f"{place} has no path. Fill it in, or delete the row.")
    if action.lower() not in ACTIONS:
        raise UserError(f"{place}: the action is {action or 'missing'}, and must be one of {', '.join(ACTIONS)}.")
    if scope not in ("", TRAINING):
        raise UserError(f"{place}: the scope is {scope}, and must be {TRAINING} or empty.")
    if action.lower() == RELABEL and not label:
        raise UserError(
            f"{place} relabels {path}, and gives no label. Fill it in, or delete the row. "
            "Under objective=multilabel, [] means that it has none."
        )
    return Correction(path, action.lower(), from_text(label), issue.lower(), digest, scope)


class Corrections:
    """A table of corrections, matched with the images of some data. Without one it changes nothing."""

    def __init__(self, data: Data, config: DatasetConfig, labelling: Labelling) -> None:
        self._file, self._labelling = config.corrections, labelling
        self._found, self._unknown = _located(data, self._file, config) if self._file else ([], [])

    def before_holdout(self, data: Data) -> Data:
        """Apply the rows that hold for any split."""
        if self._unknown:
            lacking = f"{counted(len(self._unknown), 'image')} that the data lacks: {listed(self._unknown, 3)}"
            data = replace(data, warnings=[*data.warnings, f"{self._file} names {lacking}."])
        return self._applied(data, [each for each in self._found if not each[1].scope])

    def after_holdout(self, data: Data) -> Data:
        """Apply the other rows too, except in the split that is scored."""
        if not any(correction.scope for _, correction, _ in self._found):
            return data
        scored = data.test or data.val
        spared = {(scored.images, row) for row in scored.rows.tolist()} if scored else set()
        return self._applied(data, [each for each in self._found if not (each[1].scope and each[2] in spared)])

    def _applied(self, data: Data, rows: list[Located]) -> Data:
        """Removal outranks any other row on an image, and a later label an earlier one."""
        if not self._file:
            return data
        removed = {place for _, correction, place in rows if correction.action == REMOVE}
        new = {place: (number, correction.label) for number, correction, place in rows if correction.action == RELABEL}
        labels = {split.images: split.labels.copy() for split in data.splits.values()}  # held-out rows share theirs
        for (images, row), (number, text) in new.items():
            try:
                if images in labels:
                    labels[images][row] = self._labelling.from_written(text, labels[images][row], data.classes)
            except ValueError as error:
                raise UserError(f"{self._file}, row {number}: {error}") from error

        def applied(split: Split) -> Split:
            gone, own = [row for images, row in removed if images is split.images], labels[split.images]
            strata = None if split.strata is None else self._labelling.strata(own)
            return replace(split, labels=own, strata=strata, rows=split.rows[~np.isin(split.rows, gone)])

        splits = {name: applied(split) for name, split in data.splits.items()}
        for loss in _losses(data, splits, self._labelling):
            raise UserError(f"{self._file} leaves {loss}. Keep some, or take them out of the data itself.")
        counts = {"relabelled": len(new.keys() - removed), "removed": len(removed)}
        return replace(data, **splits, details={**data.details, "corrections": counts})  # type: ignore[arg-type]


def digests_as_text(data: Data) -> Callable[[Place], str]:
    """Return what gives an image's digest as a cell, in a form that no spreadsheet takes for a number."""
    splits = {split.images: split for split in data.splits.values()}
    digests = cache(lambda images: splits[images].all_digests())
    return lambda place: "" if (own := digests(place[0])) is None else f"x{own[place[1]]:016x}"


def _located(data: Data, file: str, config: DatasetConfig) -> tuple[list[Located], list[str]]:
    """Return each correction with its row's number and an image that it names, and the paths that name none."""
    names, digest_of, found, unknown = Names(data), digests_as_text(data), [], []
    for number, correction in read_corrections(file).items():
        places = names.find(correction.path)
        if correction.digest:
            places = [place for place in places if digest_of(place) in (correction.digest, "")]
        if len(meant := dict.fromkeys(names.short(*place) for place in places)) > 1:
            raise UserError(f"{file}, row {number}: {correction.path} could be {listed(meant, 3, ' or ')}. Say which.")
        if places and not (correction.digest or names.is_whole(correction.path, places[0])):
            places = list(filter(names.is_certain, places))
            if places and names.is_vague(correction.path):
                config.doubt(
                    f"{file}, row {number}: {correction.path} could be {listed(meant)}, or an image of another folder "
                    "that is gone. Give its folder too."
                )
        found += [(number, correction, place) for place in places]
        if not places:
            unknown.append(correction.path)
    if unknown and not found:
        example = names.short((split := next(iter(data.splits.values()))).images, int(split.rows[0]))
        raise UserError(
            f"{file} names no image of this data: the data lacks the {unknown[0]} that it was made for, and has names "
            f"such as {example}. Give the corrections that were made for it, or set dataset.corrections=null."
        )
    return found, unknown


def _losses(before: Data, after: dict[str, Split], labelling: Labelling) -> Iterator[str]:
    yield from (f"no {name} images" for name, split in after.items() if not split)
    if labelling.are_classes and (train := after.get("train")):
        lost = np.setdiff1d(before.train.labels[before.train.rows], train.labels[train.rows])
        yield from (f"no training image of the class {before.classes[label]}" for label in lost)
