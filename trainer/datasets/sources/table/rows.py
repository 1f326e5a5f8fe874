"""The rows of a delimited text file or an Excel workbook, as text."""

import codecs
import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from trainer import zips
from trainer.datasets.damage import MAX_UNPACKED_BYTES, check_unpacked_size, reading
from trainer.errors import UserError
from trainer.reporting.text import listed

MAX_ROW_BYTES = 16 * 2**20
HEAD_ROWS = 100
DELIMITERS = "\t;,| "  # the first wins a tie, since labels hold commas and spaces more often than tabs
SAVE_AGAIN = "Fix it, or save it again as CSV UTF-8 or .xlsx."

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "it is an .xls file, or a workbook with a password",
    b"\x1f\x8b": "it is compressed, so unpack it first",
    b"PAR1": "it is a Parquet file, which dataset=parquet reads",
}

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Sheet:
    """One way to read a file: a worksheet, or the text split at one delimiter."""

    rows: Callable[[], Rows]  # without the blank ones
    name: str = ""  # of a worksheet
    guessed_encoding: str = ""

    @cached_property
    def head(self) -> list[Row]:
        """The first rows, trimmed. A fault among them is left for the reading of the whole table to report."""
        head: list[Row] = []
        with closing(self.rows()) as rows, suppress(_BrokenQuotes):
            for number, cells in islice(rows, HEAD_ROWS):
                head.append((number, [trim(cell) for cell in cells]))
        return head


class _BrokenQuotes(ValueError):
    pass


def trim(cell: str) -> str:
    """Without the spaces around it, invisible ones included."""
    return cell.strip() if cell.isascii() else cell.strip().strip("\ufeff\u200b\u200e\u200f").strip()


@contextmanager
def open_sheets(path: Path, encoding: str | None, sheet: str | None, guess: str | None = None) -> Iterator[list[Sheet]]:
    """The ways to read the file, the likeliest first. `guess` replaces our own, for a file that needs one."""
    # The caller's own work runs inside too, and a bug there is not the file's fault.
    with reading(path, "a table", SAVE_AGAIN, blamed=(OSError, ValueError, csv.Error)), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        stack.callback(csv.field_size_limit, csv.field_size_limit(MAX_ROW_BYTES))  # one setting for the whole process
        start = file.read(4)
        for magic, problem in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise ValueError(problem)
        file.seek(0)
        if start == zips.MAGIC:
            check_unpacked_size(path, MAX_UNPACKED_BYTES, "Save the table as CSV.")
            sheets = _worksheets(path, file, sheet)
        elif encoding:
            sheets = _delimited(path, _known(encoding), guessed=False)
        else:
            detected = _detected(file.read(MAX_ROW_BYTES))
            guessed = not detected.startswith("utf")
            sheets = _delimited(path, guess if guessed and guess else detected, guessed)
        if not any(each.head for each in sheets):
            next(sheets[0].rows(), None)
            raise ValueError("it has no rows")
        yield [each for each in sheets if each.head]


def _detected(start: bytes) -> str:
    era = chardet.EncodingEra.MODERN_WEB
    if not (
        encoding := chardet.detect(start, encoding_era=era, max_bytes=MAX_ROW_BYTES, compat_names=False)["encoding"]
    ):
        raise ValueError("it is not text")
    return "utf-8" if encoding == "ascii" else encoding


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError as error:
        raise UserError(f"dataset.encoding={encoding}: must be an encoding, such as utf-8, gbk or cp1252.") from error
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _delimited(path: Path, encoding: str, guessed: bool) -> list[Sheet]:
    def regularity(sheet: Sheet) -> int:
        return max(Counter(len(cells) for _, cells in sheet.head if len(cells) > 1).values(), default=0)

    *usual, spaced = (Sheet(partial(_split, path, encoding, each), "", encoding * guessed) for each in DELIMITERS)
    usual.sort(key=regularity, reverse=True)
    return [spaced, *usual] if regularity(usual[0]) * 2 < regularity(spaced) else usual


def _split(path: Path, encoding: str, delimiter: str) -> Rows:
    lines: list[str] = []  # of the row being read
    number = 0

    def bounded_lines() -> Iterator[str]:
        size = 0
        while line := file.readline(MAX_ROW_BYTES + 1):
            size = (size if lines else 0) + (len(line) if line.isascii() else len(line.encode(errors="replace")))
            if size > MAX_ROW_BYTES:
                raise ValueError(f"row {number + 1} is longer than the limit of {MAX_ROW_BYTES:,} bytes")
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise ValueError(f"row {number + 1} is not {encoding} text, so set dataset.encoding")
            lines.append(line)
            yield line.rstrip("\x1a\0")  # the end-of-file mark of DOS

    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        for number, cells in enumerate(csv.reader(bounded_lines(), delimiter=delimiter, skipinitialspace=True), 1):
            if len(lines) > 1:
                _check_quotes(lines, delimiter, number)
            if "".join(cells).strip() and not (number == 1 and re.fullmatch(r'"?sep=."?\s*', lines[0])):
                yield number, cells
            lines.clear()


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """A stray quote swallows the rows after it. Only such rows are read strictly, which forbids harmless spaces."""
    try:
        list(csv.reader(map(str.strip, lines), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise _BrokenQuotes(f"row {number} opens a quote that it does not close") from error


def _worksheets(path: Path, file: Any, wanted: str | None) -> list[Sheet]:
    from openpyxl import load_workbook  # only workbooks pay for importing it

    with _as_workbook(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that it would not save
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    chosen = [each for each in book.worksheets if (each.title == wanted if wanted else each.sheet_state == "visible")]
    if not chosen:
        raise UserError(f"Set dataset.sheet to one of the sheets in {path}: {listed(book.sheetnames)}.")
    return [Sheet(partial(_cells, path, each), each.title) for each in chosen]


def _cells(path: Path, worksheet: Any) -> Rows:
    worksheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    with _as_workbook(path):
        for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            cells = ["" if value is None else str(value) for value in values]
            if "".join(cells).strip():
                yield number, cells


def _as_workbook(path: Path) -> Any:
    return reading(path, "an .xlsx workbook", f"If it is an archive, unpack it. {SAVE_AGAIN}")
