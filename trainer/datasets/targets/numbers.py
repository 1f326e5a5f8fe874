"""One or more numbers for each image, however a spreadsheet wrote them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trainer.datasets.base import Indices, Labels
from trainer.datasets.label_checks import MAYBE_MISSING, is_flag, leave_out
from trainer.datasets.labels import BadLabel
from trainer.datasets.targets.columns import ColumnLabelling, Row, Value, is_bookkeeping
from trainer.datasets.targets.lists import is_list, parts_of
from trainer.errors import UserError
from trainer.reporting.text import listed

DecimalMark = Literal["auto", "point", "comma"]
MOST_STRATA, FEWEST_IN_STRATUM = 10, 10
LARGEST = 1e30  # leaves float32 room for a prediction that overshoots
WIDEST_GAP = 6  # beyond the other values, as a multiple of the way from their median to the last of them
COARSEST = 0.01  # what float32 may round away, in standard deviations

_UNKNOWN = MAYBE_MISSING | {"", "none", "unknown"}
_QUANTITY = re.compile(
    r"([-+]?)([$€£¥]?) ?([-+]?[.,]?\d(?:[\d.,'\u2019 ]*[\d.])?(?:[eE][-+]?\d{1,3})?) ?([^-+\d.,]{0,12})"
)
_STYLES = {
    name: (
        re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}'\u2019 ]\d{{3}})+)(\{mark}\d*)?([eE][-+]?\d+)?"),
        mark,
        group,
    )
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}


@dataclass(frozen=True)
class Reading:
    values: dict[str, float]  # by the decimal mark that gives each; none if the text is no number
    unit: str = ""

    @classmethod
    def of(cls, cell: str) -> "Reading":
        if not (match := _QUANTITY.fullmatch(" ".join(cell.replace("\u2212", "-").split()))):
            return cls({})
        number = match[1] + match[3]
        values = {
            name: float(re.sub(rf"[{group}'\u2019 ]", "", number).replace(mark, "."))
            for name, (pattern, mark, group) in _STYLES.items()
            if pattern.fullmatch(number)
        }
        return cls(values, match[2] + match[4].casefold())


class NumberLabelling(ColumnLabelling):
    noun = "target"
    delimiter = ""  # of the table

    def __init__(self, decimal: DecimalMark = "auto") -> None:
        self.decimal = decimal

    def choose(self, columns: Mapping[str, list[str]], usual: list[str]) -> list[str]:
        numeric = [name for name, cells in columns.items() if not is_bookkeeping(name) and are_numbers(cells)]
        for earlier in (self.headings, self.known):
            if earlier and {*earlier} <= columns.keys():
                return list(earlier)
        if any(name in numeric and re.search("target|label", name.casefold()) for name in usual):
            return []
        return self.all_of([name for name in numeric if not all(map(is_flag, columns[name]))] or numeric)

    def columns_of(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        rows = {split: list(map(_cells, each)) for split, each in labels.items()}
        classes = self.names_for(rows, names, "value")
        texts = {cell for each in rows.values() for row in each for cell in row if isinstance(cell, str)}
        unknown = _UNKNOWN | {str(each).casefold() for each in self.rules.missing_labels}
        readings = {cell: Reading.of(cell) for cell in texts if cell.casefold() not in unknown}
        columns: dict[str, list[list[float]]] = {split: [] for split in rows}
        for at, name in enumerate(classes):
            cells = {split: [row[at] for row in each] for split, each in rows.items()}
            unit = next((readings[cell].unit for cell in cells["train"] if cell in readings), None)
            for split, each in cells.items():
                mark = self._mark({cell: readings[cell] for cell in each if cell in readings}, readings)
                columns[split].append(self._numbers(split, name, each, readings, mark, unit))
            if self.rules.check_labels:
                self._refuse_far_values(name, {split: each[at] for split, each in columns.items()})
        arrays = {split: np.array(each, np.float32).T.copy() for split, each in columns.items()}
        if not self.known:
            for name, exact in zip(classes, columns["train"], strict=True):
                _refuse_lost_digits(name, np.array(exact))
            warnings += _doubts(classes, arrays["train"])
        return classes, arrays

    def _refuse_far_values(self, name: str, column: dict[str, list[float]]) -> None:
        distinct = np.unique(np.concatenate(list(column.values())))
        far = _far_values(distinct[~np.isnan(distinct)])
        self.doubt(
            column,
            far,
            f"{name} is {listed(f'{each:.15g}' for each in far)}, far outside its other values. Correct it, or if it "
            f"stands for no value, {leave_out(self.rules, far)}. If it is real, set dataset.check_labels=false.",
        )

    def _mark(self, own: dict[Any, Reading], every: dict[str, Reading]) -> str | None:
        """Choose the decimal mark for a cell such as 1,234, as the column's other cells show, or else the table's."""
        doubtful = [cell for cell, each in own.items() if len({*each.values.values()}) > 1]
        if self.decimal != "auto" or not doubtful:
            return self.decimal
        for readings in (own, every):
            if marks := {mark for each in readings.values() if len(each.values) == 1 for mark in each.values}:
                return marks.pop() if len(marks) == 1 else None
        # Thousands would leave the numbers under 1,000 without a mark, so a point in every cell is a decimal one. But
        # where commas are decimal, spreadsheets divide cells by semicolons.
        may_be_thousands = len(doubtful) < len(own) or (self.delimiter == ";" and self.rules.strict_reading)
        return None if may_be_thousands or any("," in cell for cell in doubtful) else "point"

    def _numbers(
        self,
        split: str,
        name: str,
        cells: list[Value],
        readings: dict[Any, Reading],
        mark: str | None,
        unit: str | None,
    ) -> list[float]:
        found: dict[Value, float] = {}
        for cell in dict.fromkeys(cells):
            try:
                value = self._number(readings[cell], mark, unit) if cell in readings else cell
                found[cell] = value if isinstance(value, float) and value not in self.rules.missing_labels else math.nan
                if abs(found[cell]) > LARGEST:
                    raise ValueError(f"which is past the limit of {LARGEST:g}. Use a larger unit, or leave it blank.")
            except ValueError as error:
                raise BadLabel.of(split, cells.index(cell), f"{name} is {cell!r}, {error}") from error
        return [found[cell] for cell in cells]

    def _number(self, reading: Reading, mark: str | None, unit: str | None) -> float:
        values = reading.values
        if not values:
            raise ValueError(
                "which is not a number. Correct it or leave it blank, or choose another dataset.label_column. "
                "For names, set objective=classification, or objective=multilabel if an image may have several."
            )
        if unit not in (None, reading.unit):
            raise ValueError(
                f"and the first training row has {f'the unit {unit}' if unit else 'no unit'}. Use one unit."
            )
        if mark in values:
            return values[mark]
        if self.decimal != "auto":
            raise ValueError(f"which is not a number with objective.decimal={self.decimal}. Correct one of them.")
        if len({*values.values()}) > 1:
            raise ValueError(
                f"which is {values['point']:g} with objective.decimal=point and {values['comma']:g} with "
                "objective.decimal=comma. Set the one that is right."
            )
        return next(iter(values.values()))

    def strata(self, labels: Labels) -> Indices:
        """Divide the first target into ranges that hold equal numbers of images."""
        values, count = labels[:, 0], max(1, min(MOST_STRATA, len(labels) // FEWEST_IN_STRATUM))
        known = values[~np.isnan(values)]
        edges = np.quantile(known, np.arange(1, count) / count) if len(known) else known
        return np.where(np.isnan(values), count, np.searchsorted(edges, values))

    def counts(self, labels: Labels, outputs: int) -> list[int]:
        return (~np.isnan(labels)).sum(0).tolist()

    def tabulated(self, labels: Labels, names: Sequence[str]) -> dict[str, Sequence[Any]]:
        headings = names if len(names) > 1 else ["label"]
        return {
            heading: [None if np.isnan(value) else value for value in column]
            for heading, column in zip(headings, labels.T, strict=True)
        }

    def remarks(self, labels: Labels) -> dict[str, list[str]]:
        known = [each[~np.isnan(each)] for each in labels.T]
        measures: dict[str, Any] = {"least": np.min, "mean": np.mean, "most": np.max}
        return {title: [f"{of(each):.6g}" if len(each) else "-" for each in known] for title, of in measures.items()}


def are_numbers(cells: list[str]) -> bool:
    """Tell whether most cells are numbers. Any others are then reported by their row, so no target is quietly lost."""
    known = [cell for cell in cells if cell.casefold() not in _UNKNOWN]
    return sum(bool(Reading.of(cell).values) for cell in known) * 2 > len(known)


def _cells(label: str | Row) -> Row:
    if not isinstance(label, str):
        return label
    return tuple(parts_of(label, None)) if is_list(label) else (label.strip(),)


def _far_values(distinct: Labels) -> list[float]:
    """Return the few ascending, distinct values that a wide gap parts from the rest, or a lone -1 or -999."""
    if (count := len(distinct)) < 4:
        return []
    if count > 4 and distinct[1] >= 0 and re.fullmatch("-(1|9+)", f"{distinct[0]:.15g}"):
        return distinct[:1].tolist()
    kept = np.arange(max(3, count - 3 - count // 20), count)
    for sign in (-1, 1):
        values = np.sort(sign * distinct)
        median, quartile, last = values[(kept - 1) // 2], values[kept * 3 // 4], values[kept - 1]
        # A long tail has wide gaps of its own, and so has a small sample.
        allowed = WIDEST_GAP + (last - median) / (quartile - median) + 200 / kept
        if (is_gap := values[kept] - last > allowed * (last - median)).any():
            return (sign * values[kept[is_gap][0] :]).tolist()
    return []


def _refuse_lost_digits(name: str, exact: Labels) -> None:
    known = exact[~np.isnan(exact)]
    if len(known) and np.ptp(known) and np.abs(known.astype(np.float32) - known).max() > COARSEST * known.std():
        raise UserError(
            f"{name} is from {known.min():.15g} to {known.max():.15g}, and targets keep only about seven digits. "
            f"Subtract {known.min():.15g} from every value, and add it to the predictions."
        )


def _doubts(classes: list[str], train: Labels) -> list[str]:
    if np.isin(known := train[~np.isnan(train)], (0, 1)).all() and len(np.unique(known)) > 1:
        better = "multilabel" if len(classes) > 1 else "classification"
        return [f"Every value of {listed(classes)} is 0 or 1. objective={better} suits that better."]
    constant = [name for name, each in zip(classes, train.T, strict=True) if len(np.unique(each[~np.isnan(each)])) == 1]
    return [f"Every training image has the same {listed(constant)}, so there is nothing to learn."] if constant else []
