"""Clean a table's cells, and make one class of its one-hot columns."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from trainer.datasets.label_checks import TAKE_AS_CLASSES, is_flag, several_tags
from trainer.datasets.sources.table.rows import trim
from trainer.datasets.targets.numbers import are_numbers
from trainer.errors import UserError
from trainer.reporting.spreadsheet import from_text
from trainer.reporting.text import listed

# The cleaned cells of a one-hot column.
FLAGS = dict.fromkeys(("1", "true", "1e+00"), True) | dict.fromkeys(("0", "false", "0e+00", ""), False)
NO_CLASS = "none"

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_THOUSANDS = re.compile(r"-?\d{1,3}[.,]000")
_SAVED_BY_NUMPY = re.compile(r"-?\d\.\d+[eE]\+0\d")
_EXCEL_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")


def clean_cells(
    cells: Sequence[str], keep_thousands: bool = False, keep_numbers: bool = False, *, quoted: bool = False
) -> list[str]:
    """Return the cells trimmed, with one form of accents, 3.0 as 3, and nothing where a formula failed.

    If they are `quoted`, an apostrophe stands before text that a spreadsheet would take for a formula.
    """

    def clean(cell: str) -> str:
        text = unicodedata.normalize("NFC", trim(from_text(cell) if quoted else cell)).replace("\u00a0", " ")
        if _EXCEL_ERROR.fullmatch(text):
            return ""
        if keep_numbers:
            return text
        if _SAVED_BY_NUMPY.fullmatch(text):
            text = str(float(text))
        if (whole := _WHOLE_NUMBER.fullmatch(text)) and not (keep_thousands and _THOUSANDS.fullmatch(text)):
            return whole[1]
        return text

    cleaned = {cell: clean(cell) for cell in set(cells)}
    return [cleaned[cell] for cell in cells]


def from_one_hot(
    path: Path, rows: list[tuple[str, ...]], numbers: Sequence[int], names: list[str], check: bool
) -> list[str]:
    """Return the heading of the column that is 1 in each row. Without `check`, any combination of them is a class."""
    subject, labels = f"{path}: the label columns", {}
    for row in dict.fromkeys(rows):
        flags = [FLAGS.get(cell.casefold()) for cell in clean_cells(row)]
        if None in flags:
            raise UserError(
                f"{path}, row {numbers[rows.index(row)]}: {names[flags.index(None)]} is {row[flags.index(None)]!r}. "
                f"The label is taken from the columns {listed(names)}, so each must hold 0 or 1."
                f"{other_objective([[cell] for cell in row])}"
            )
        ones = sorted(compress(names, flags))
        if check and len(ones) > 1:
            raise UserError(f"{subject} " + several_tags(names, f"row {numbers[rows.index(row)]} ({listed(ones)})"))
        labels[row] = "+".join(ones) or ("" if check else NO_CLASS)
    found = [labels[row] for row in rows]
    if (empty := found.count("")) > len(found) / 5:
        raise UserError(
            f"{subject} {listed(names)} are all 0 in {empty:,} of {len(found):,} rows. If those are a class of "
            f"their own, {TAKE_AS_CLASSES} to name it {NO_CLASS}. If they have no label, remove them, or set "
            "objective=multilabel, which allows that."
        )
    return found


def other_objective(columns: Sequence[list[str]]) -> str:
    """Return advice for the cells of several columns that are not one class, if another objective would read them."""
    others = [cells for cells in columns if not all(map(is_flag, cells))]
    advice = ""
    if sum(map(bool, columns)) - len(others) > 1:
        advice += " For a label in each column, set objective=multilabel."
    if any(map(are_numbers, others)):
        advice += " To predict the numbers, set objective=regression."
    return advice
