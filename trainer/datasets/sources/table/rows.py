"""The rows of a delimited text file, a JSON Lines file or an Excel workbook, as text."""

import codecs
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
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
MAX_SHEET_ROWS = 2**20  # Excel's own
MAX_BLANK_CELLS = 50_000_000  # in the rows of a sheet that have over WIDE_ROW of them
WIDE_ROW = 1000
MAX_JSON_KEYS = 4096
HEAD_ROWS = 100
COMMENT_MARKS = ("#", "// ", "% ")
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
    has_comments: bool = False  # whether a row that starts with a comment mark may be one

    def is_comment(self, cells: list[str]) -> bool:
        return self.has_comments and _is_marked(cells)

    @cached_property
    def head(self) -> list[Row]:
        """The first rows, trimmed, without comments. If all but a header start with #, they are the data."""
        head = self._first(lambda cells: not self.is_comment(cells))
        return head if len(head) > 1 or not self.has_comments else self.top

    @cached_property
    def top(self) -> list[Row]:
        return self._first(bool)

    def _first(self, wanted: Callable[[list[str]], bool]) -> list[Row]:
        """A fault among them is left for the reading of the whole table to report."""
        first: list[Row] = []
        with closing(self.rows()) as rows, suppress(_BrokenQuotes):
            for number, cells in islice((row for row in rows if wanted(row[1])), HEAD_ROWS):
                first.append((number, [trim(cell) for cell in cells]))
        return first


class _BrokenQuotes(ValueError):
    pass


def trim(cell: str) -> str:
    """Without the spaces around it, invisible ones included."""
    return cell.strip() if cell.isascii() else cell.strip().strip("\ufeff\u200b\u200e\u200f").strip()


def _is_marked(cells: list[str]) -> bool:
    return f"{cells[0].lstrip()} ".startswith(COMMENT_MARKS)


@contextmanager
def open_sheets(
    path: Path, encoding: str | None, sheet: str | None, guess: str | None = None, comments: bool = False
) -> Iterator[list[Sheet]]:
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
            sheets = [replace(each, has_comments=comments) for each in _worksheets(path, file, sheet)]
        elif encoding:
            sheets = _text(path, _known(encoding), False, comments)
        else:
            detected = _detected(file.read(MAX_ROW_BYTES))
            guessed = not detected.startswith("utf")
            sheets = _text(path, guess if guessed and guess else detected, guessed, comments)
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


def _text(path: Path, encoding: str, guessed: bool, comments: bool) -> list[Sheet]:
    def regularity(sheet: Sheet) -> int:
        return max(Counter(len(cells) for _, cells in sheet.head if len(cells) > 1).values(), default=0)

    with path.open(encoding=encoding, errors="replace") as file:
        start = file.read(2**16)
    if re.match(r'\s*\[\s*\{\s*"', start):
        raise ValueError("it is one JSON list, where JSON Lines has an object on each line")
    if path.suffix.lower() in (".jsonl", ".ndjson") or re.match(r'\s*((#|// ).*\n\s*)*\{\s*"', start):
        return [Sheet(partial(_json_rows, path, encoding), "", encoding * guessed)]
    *usual, spaced = (
        Sheet(partial(_split, path, encoding, each, comments), "", encoding * guessed, comments) for each in DELIMITERS
    )
    usual.sort(key=regularity, reverse=True)
    return [spaced, *usual] if regularity(usual[0]) * 2 < regularity(spaced) else usual


def _checked_size(line: str, size: int, number: int, encoding: str) -> int:
    """The size of a row with one more line."""
    size += len(line) if line.isascii() else len(line.encode(errors="replace"))
    if size > MAX_ROW_BYTES:
        raise ValueError(f"row {number} is longer than the limit of {MAX_ROW_BYTES:,} bytes")
    if not line.isascii() and re.search("[\udc80-\udcff]", line):
        raise ValueError(f"row {number} is not {encoding} text, so set dataset.encoding")
    return size


def _split(path: Path, encoding: str, delimiter: str, comments: bool) -> Rows:
    lines: list[str] = []  # of the row being read
    number = 0

    def bounded_lines() -> Iterator[str]:
        size = 0
        while line := file.readline(MAX_ROW_BYTES + 1):
            size = _checked_size(line, size if lines else 0, number + 1, encoding)
            if comments and not lines and line.startswith(COMMENT_MARKS) and line.count('"') % 2:
                line = line.replace('"', "")  # it would swallow the rows below
            lines.append(line)
            yield line.rstrip("\x1a\0")  # the end-of-file mark of DOS

    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        for number, cells in enumerate(csv.reader(bounded_lines(), delimiter=delimiter, skipinitialspace=True), 1):
            if len(lines) > 1:
                _check_quotes(lines, delimiter, number)
            if "".join(cells).strip() and not (number == 1 and re.fullmatch(r'"?sep=."?\s*', lines[0])):
                yield number, cells
            lines.clear()


def _json_rows(path: Path, encoding: str) -> Rows:
    """The keys are the header, as row 0. They are those of all lines, since the first may lack some."""
    keys: dict[str, str] = {}
    for _, record in _json_records(path, encoding):
        keys |= record
        if len(keys) > MAX_JSON_KEYS:
            raise ValueError(f"it has more than the limit of {MAX_JSON_KEYS:,} different keys")
    yield 0, list(keys) or [""]
    for number, record in _json_records(path, encoding):
        yield number, [record.get(key, "") for key in keys]


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, str]]]:
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None).decode
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_ROW_BYTES + 1), ""), 1):
            _checked_size(line, 0, number, encoding)
            if not (text := trim(line.rstrip("\x1a\0"))) or text.startswith(COMMENT_MARKS):
                continue
            try:
                record = dict(_json_cells(decode(text).items()))
                "".join(record.values()).encode()  # an escape may give half a character
            except (ValueError, AttributeError, RecursionError) as error:
                raise ValueError(f"row {number} is not one whole JSON object, as JSON Lines needs") from error
            if record:
                yield number, record


def _json_cells(items: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, given in items:
        value = next(iter(given), None) if isinstance(given, list) and len(given) < 2 else given
        if isinstance(value, dict):
            yield from _json_cells(value.items(), f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield prefix + key, value or ""
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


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
    blank_cells = 0
    with _as_workbook(path):
        # openpyxl makes up every row and cell that the file leaves out.
        for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            blank = values.count(None)
            blank_cells += blank if blank > WIDE_ROW else 0
            if number > MAX_SHEET_ROWS or blank_cells > MAX_BLANK_CELLS:
                limit = f"{MAX_SHEET_ROWS:,} rows" if number > MAX_SHEET_ROWS else f"{MAX_BLANK_CELLS:,} empty cells"
                raise UserError(
                    f"{path}: the sheet {worksheet.title} has more than the limit of {limit}. "
                    "Delete the rows below the table and the columns to its right, or save it as CSV UTF-8."
                )
            if blank < len(values) and "".join(cells := ["" if v is None else str(v) for v in values]).strip():
                yield number, cells


def _as_workbook(path: Path) -> Any:
    return reading(path, "an .xlsx workbook", f"If it is an archive, unpack it. {SAVE_AGAIN}")
