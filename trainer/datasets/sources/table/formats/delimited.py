"""CSV, TSV and other text whose cells are divided by one character."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from trainer.datasets.sources.table.rows import COMMENT_MARKS, MAX_ROW_BYTES, BrokenQuotes, Rows, Sheet, TableFile

DELIMITERS = "\t;,| "  # the first wins a tie, since labels hold commas and spaces more often than tabs


def sheets(file: TableFile) -> list[Sheet]:
    *usual, spaced = (
        Sheet(partial(_rows, file, each), "", file.guessed_encoding, file.has_comments, each) for each in DELIMITERS
    )
    usual.sort(key=_regularity, reverse=True)
    return [spaced, *usual] if _regularity(usual[0]) * 2 < _regularity(spaced) else usual


def _regularity(sheet: Sheet) -> int:
    """Count the first rows that have the commonest number of cells, other than one."""
    return max(Counter(len(cells) for _, cells in sheet.head if len(cells) > 1).values(), default=0)


def _rows(file: TableFile, delimiter: str) -> Rows:
    lines: list[str] = []  # of the row being read
    number = 0

    def bounded_lines() -> Iterator[str]:
        size = 0
        while line := text.readline(MAX_ROW_BYTES + 1):
            size = file.checked_size(line, number + 1, size if lines else 0)
            if file.has_comments and not lines and line.startswith(COMMENT_MARKS) and line.count('"') % 2:
                line = line.replace('"', "")  # it would swallow the rows below
            lines.append(line)
            yield line.rstrip("\x1a\0")  # the end-of-file mark of DOS

    with file.open_text(newline="") as text:
        for number, cells in enumerate(csv.reader(bounded_lines(), delimiter=delimiter, skipinitialspace=True), 1):
            if len(lines) > 1:
                _check_quotes(lines, delimiter, number)
            if "".join(cells).strip() and not (number == 1 and re.fullmatch(r'"?sep=."?\s*', lines[0])):
                yield number, cells
            lines.clear()


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """Refuse a stray quote, which swallows the rows after it. Reading all rows so would forbid harmless spaces."""
    try:
        list(csv.reader(map(str.strip, lines), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise BrokenQuotes(f"row {number} opens a quote that it does not close") from error
