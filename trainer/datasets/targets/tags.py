"""Any number of labels for each image, as a row of 0 and 1."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np

from trainer.config.overrides import quote, shell_word
from trainer.datasets.base import Indices, Labels
from trainer.datasets.label_checks import are_measurements, is_flag, truth_of, words_combine
from trainer.datasets.labels import BadLabel, Cells, number_of, sorted_names
from trainer.datasets.spellings import meanings
from trainer.datasets.targets.columns import ColumnLabelling, Row, Value, is_bookkeeping, refuse_too_many
from trainer.datasets.targets.lists import SEPARATORS, LabelList, is_list, parts_of, separator_of
from trainer.errors import UserError, did_you_mean
from trainer.reporting.text import listed

Rows = dict[str, list[Row]]
Meaning = Literal["auto", "absent", "present", "unknown"]
MEANINGS = {"absent": 0.0, "present": 1.0, "unknown": math.nan}
IF_NUMBERS = "To predict numbers, set objective=regression."


class TagLabelling(ColumnLabelling):
    noun = "label"
    takes_lists = True

    def __init__(self, separator: str | None = "auto", blank: Meaning = "auto", minus_one: Meaning = "auto") -> None:
        self.separator, self.blank, self.minus_one = separator, blank, minus_one
        if minus_one == "unknown":
            self.unknown_cells = "Values of -1" if blank in ("absent", "present") else "Blank values and those of -1"

    def choose(self, columns: Mapping[str, list[str]], usual: list[str]) -> list[str]:
        flags = [name for name, cells in columns.items() if not is_bookkeeping(name) and _are_flags(cells)]
        filled = [name for name in flags if columns[name]]
        plural = [name for name in columns if re.search(r"[ _](labels|tags)$", name.casefold()) and name not in flags]
        lists = [name for name in usual if name not in flags]
        if len(plural) == 1 and not lists and len(filled) < 2:
            return plural
        if lists and len(filled) > 1 and not lists[0].casefold().endswith("s"):
            raise UserError(
                f"The labels could be in {lists[0]}, or in the columns of 0 and 1, {listed(flags)}. "
                "Set dataset.label_column to that name, or to a list of those."
            )
        return self.all_of(flags) if not lists and len(filled) > (len(columns) > len(flags)) else []

    def named(self, labels: list[Any], names: Sequence[str], split: str) -> list[Any]:
        if _is_matrix(labels, names):
            return labels
        return _mapped({split: labels}, lambda row: row if isinstance(row, str) else _tags(row, names))[split]

    def columns_of(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        rows = dict(labels) if len(self.headings) > 1 else self._split_up(labels, names)
        if len(self.headings) > 1 or _is_matrix([row for each in rows.values() for row in each], names):
            classes, arrays = self._from_flags(rows, names, warnings)
        else:
            classes, arrays = self._from_lists(_mapped(rows, lambda row: _tags(row, names)), names, warnings)
        if not self.known:
            warnings += _doubts(classes, arrays["train"])
        return classes, arrays

    def _split_up(self, labels: Mapping[str, list[Any]], names: Sequence[str] | None) -> Rows:
        distinct = {label for each in labels.values() for label in each if isinstance(label, str | Cells)}
        cells = {cell for label in distinct for cell in ([label] if isinstance(label, str) else label.cells)}
        bare, separator, known = {cell for cell in cells if not is_list(cell)}, self.separator, {*(names or self.known)}
        if separator == "auto":
            texts = [label for label in labels["train"] if isinstance(label, str) and label]
            if not known and are_measurements(texts):
                self.rules.doubt(
                    f"The labels look like measurements, such as {listed(texts[:4], 4, '; ')}. {IF_NUMBERS} "
                    "If they are labels, set objective.separator to what is between them, or to null."
                )
            separator = separator_of(bare, known, has_lists=bare != distinct)
            if separator == " " and self.rules.strict_reading and not known:
                separator = _space_between(bare)
        parts = {cell: [cell] if cell in known else parts_of(cell, separator) for cell in cells}
        tags = {tag for each in parts.values() for tag in each}

        def split_up(label: Any) -> Row:
            if not isinstance(label, str | Cells):
                return label
            own = [label] if isinstance(label, str) else label.cells
            for tag in (tag for cell in own if cell in bare and self.separator == "auto" for tag in parts[cell]):
                for mark in SEPARATORS:
                    if mark in tag and tag not in known and {*parts_of(tag, mark)} & tags:
                        raise ValueError(
                            f"{tag!r} has {mark!r} between its labels, unlike other rows. Use one separator "
                            "throughout, or set objective.separator if this is one name."
                        )
            return tuple(tag for cell in own for tag in parts[cell])

        return _mapped(labels, split_up)

    def _from_flags(
        self, rows: Rows, names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        rows = {split: [row or (None,) for row in each] for split, each in rows.items()}  # a lone column's blank
        classes = self.names_for(rows, names, "label")
        truths = {
            value: truth_of(value) for value in {value for each in rows.values() for row in each for value in row}
        }
        minus_ones = [value for value, truth in truths.items() if truth is None and is_flag(value)]
        blanks = [value for value, truth in truths.items() if truth is not None and math.isnan(truth)]
        # -1 is the no of a yes, unless a 0 or a blank could be that.
        has_no = 0 in truths.values() or (blanks and self.rules.strict_reading)
        minus_one = "absent" if self.minus_one == "auto" and not has_no else self.minus_one
        truths |= dict.fromkeys(minus_ones, MEANINGS.get(minus_one))
        truths |= dict.fromkeys(blanks, MEANINGS.get(self.blank, math.nan))

        def flags(row: Row) -> tuple[float, ...]:
            found = tuple(map(truths.__getitem__, row))
            if None in found:
                advice = (
                    "Say what that means: set objective.minus_one to absent, present or unknown."
                    if row[at := found.index(None)] in minus_ones
                    else "With a column for each label, write 1 or 0, and nothing (or NaN) where it is unknown."
                )
                raise ValueError(f"{classes[at]} is {row[at]!r}. {advice} {IF_NUMBERS}")
            return found  # type: ignore[return-value]

        arrays = {split: np.array(each, np.float32) for split, each in _mapped(rows, flags).items()}
        are_ticks = not any((each == 0).any() for each in arrays.values()) and 0 < (arrays["train"] == 1).mean() < 1
        if self.headings and are_ticks and self.blank == "auto" and not minus_ones:
            ticked = np.any([(each == 1).any(0) for each in arrays.values()], 0)
            for each in arrays.values():
                each[np.isnan(each) & ticked & (each == 1).any()] = 0
        train = arrays["train"]
        is_one_sided = np.isnan(train).any(0) & (train == 1).any(0) & ~(train == 0).any(0)
        if self.headings and blanks and self.blank == "auto" and is_one_sided.any() and not self.known:
            self.rules.doubt(
                f"{listed(compress(classes, is_one_sided))} is 1 or blank in every row, and other labels have zeros. "
                "Say what a blank means: set objective.blank=absent, or objective.blank=unknown."
            )
        return classes, arrays

    def _from_lists(
        self, rows: Rows, names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        counts = Counter(str(tag) for each in rows.values() for row in each for tag in row)
        trained = {str(tag) for row in set(rows["train"]) for tag in row}
        meant = meanings(counts, names or trained, {*self.known}, self.rules, partial(self.doubt, rows), warnings)
        rows = _mapped(rows, lambda row: tuple(meant[tag] for tag in row if tag in meant))
        trained = {meant[tag] for tag in trained if tag in meant}
        classes = list(names or [*self.known, *sorted_names(trained - {*self.known})])
        if not classes:
            raise UserError("No training image has a label. Add the labels, or choose another dataset.label_column.")
        refuse_too_many(sum(map(len, rows.values())), len(classes))
        index: dict[Value, int] = {name: at for at, name in enumerate(classes)}

        def places(row: Row) -> list[int]:
            if unknown := [str(tag) for tag in row if tag not in index]:
                raise ValueError(
                    f"{unknown[0]!r} is not among the training labels, {listed(classes)}."
                    f"{did_you_mean(unknown[0], classes)} Correct it, or add training images for it."
                )
            return [index[tag] for tag in row]

        arrays = {split: np.zeros((len(each), len(classes)), np.float32) for split, each in rows.items()}
        for split, each in _mapped(rows, places).items():
            arrays[split][[at for at, row in enumerate(each) for _ in row], [at for row in each for at in row]] = 1
            if split != "train" and not any(each):  # a test split whose labels are secret
                arrays[split][:] = np.nan
        return classes, arrays

    def strata(self, labels: Labels) -> Indices:
        """Return each image's rarest label, so that the rarest are shared out exactly. Having none is a label."""
        rarest_first = np.argsort((labels == 1).sum(0), kind="stable")
        has = (labels == 1)[:, rarest_first]
        return np.where(has.any(1), rarest_first[has.argmax(1)], labels.shape[1])

    def counts(self, labels: Labels, outputs: int) -> list[int]:
        return (labels == 1).sum(0).tolist()

    def caption(self, label: Any, names: Sequence[str]) -> str:
        return ", ".join(names[at] for at in np.flatnonzero(np.asarray(label) >= 0.5).tolist()) or "no label"

    def written(self, label: Any, names: Sequence[str]) -> str:
        return str(LabelList(names[at] for at in np.flatnonzero(np.asarray(label) >= 0.5).tolist())) or "[]"

    def tabulated(self, labels: Labels, names: Sequence[str]) -> dict[str, Sequence[Any]]:
        """Return a column of lists, or a column for each label where lists would lose something, such as a blank."""
        if np.isnan(labels).any() or not labels.any(0).all() or list(names) != sorted_names(set(names)):
            return {
                name: [None if np.isnan(flag) else int(flag) for flag in column]
                for name, column in zip(names, labels.T, strict=True)
            }
        if all(name.isidentifier() for name in names):
            return super().tabulated(labels, names)
        lists = ([names[at] for at in np.flatnonzero(label).tolist()] for label in labels)
        return {"label": [json.dumps(each, ensure_ascii=False) for each in lists]}

    def from_written(self, text: str, old: Any, names: Sequence[str]) -> Labels:
        """Read a list of labels. One that was unknown stays so, unless it is named."""
        label = old * 0
        try:
            label[[number_of(name, names) for name in parts_of(text, ";")]] = 1
        except ValueError as error:
            raise ValueError(f"{error} Write several labels as a;b, and none as [].") from error
        return label


def _mapped(rows: Mapping[str, list[Any]], change: Callable[[Any], Any]) -> dict[str, list[Any]]:
    """Change each distinct row once. A ValueError is reported with the place of the first row that gives it."""
    changed: dict[Any, Any] = {}
    for split, each in rows.items():
        for row in dict.fromkeys(each):
            try:
                changed[row] = changed[row] if row in changed else change(row)
            except ValueError as error:
                raise BadLabel.of(split, each.index(row), str(error)) from error
    return {split: [changed[row] for row in each] for split, each in rows.items()}


def _space_between(cells: set[str]) -> str | None:
    """Return a space if it divides labels, or None if it is inside names such as "red fox"."""
    words = [word for cell in cells for word in cell.split()]
    if words_combine(cells) or all(map(str.isdecimal, words)):
        return " "
    if len({*words}) < len(words):
        raise UserError(
            f"Cannot tell whether {max(sorted(cells), key=len)!r} is one label or several. Set "
            f"objective.separator=null for one, or {shell_word('objective.separator=' + quote(' '))} for several."
        )
    return None


def _are_flags(cells: list[str]) -> bool:
    """Tell whether most cells are flags. Any others are then reported by their row, so no label is quietly lost."""
    return not cells or sum(map(is_flag, cells)) * 2 > len(cells)


def _is_matrix(labels: Iterable[Any], names: Sequence[str] | None) -> bool:
    """Tell whether the rows have a place for each label, rather than list those that are present."""
    rows = {row for row in labels if row != ()}
    if not rows or not all(isinstance(row, tuple) for row in rows) or len(widths := set(map(len, rows))) > 1:
        return False
    if widths == {1} and names and len(names) > 1:
        return False
    values = {value for row in rows for value in row}
    if all(map(is_flag, values)):
        return widths == {1} or () not in labels
    # A list of numbered labels would name none of them twice.
    return not any(isinstance(value, str) for value in values) and any(len({*row}) < len(row) for row in rows)


def _tags(row: Row, names: Sequence[str] | None) -> Row:
    """Return a row's labels as names. Numbers are positions in `names`, if there are any."""
    tags = []
    for value in row:
        if isinstance(value, float):
            if not value.is_integer():
                raise ValueError(f"{value:g} is no label: give names, whole numbers or rows of 0 and 1. {IF_NUMBERS}")
            if value < 0 or (names and value >= len(names)):
                limit = f" to {len(names) - 1}" if names else ""
                raise ValueError(f"{value:g} is no label: they are numbered from 0{limit}.")
            tags.append(names[int(value)] if names else str(int(value)))
        elif value and value.strip():
            tags.append(value.strip())
    return tuple(tags)


def _doubts(classes: list[str], train: Labels) -> list[str]:
    present, doubts = train == 1, []
    if len(classes) > 1 and (present.sum(1) == 1).all():
        doubts.append("Every training image has exactly one label. objective=classification suits that better.")
    if absent := [name for name, each in zip(classes, train.T, strict=True) if np.nansum(each) == 0 and 0 in each]:
        doubts.append(f"No training image has {listed(absent)}, so that cannot be learnt.")
    if always := [name for name, each in zip(classes, train.T, strict=True) if 1 in each and 0 not in each]:
        doubts.append(f"No training image lacks {listed(always)}, so the answer will always be yes.")
    return doubts
