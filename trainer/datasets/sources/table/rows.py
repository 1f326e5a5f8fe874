"""What the formats of table have in common: the file that each is offered, and the rows of text that it gives."""

import codecs
import re
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

import chardet

from trainer import zips
from trainer.errors import UserError

MAX_ROW_BYTES = 16 * 2**20
HEAD_ROWS = 100
COMMENT_MARKS = ("#", "// ", "% ")
SAVE_AGAIN = "Fix it, or save it again as CSV UTF-8 or .xlsx."

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Sheet:
    """One way to read a file: a worksheet, or the text split at one delimiter."""

    rows: Callable[[], Rows]  # without the blank ones
    name: str = ""  # of a worksheet
    guessed_encoding: str = ""
    has_comments: bool = False  # whether a row that starts with a comment mark may be one
    delimiter: str = ""

    def is_comment(self, cells: list[str]) -> bool:
        return self.has_comments and f"{cells[0].lstrip()} ".startswith(COMMENT_MARKS)

    @cached_property
    def head(self) -> list[Row]:
        """The first rows, trimmed, without comments. If all but a header start with #, they are the data."""
        head = self._first(lambda cells: not self.is_comment(cells))
        return head if len(head) > 1 or not self.has_comments else self.top

    @cached_property
    def top(self) -> list[Row]:
        """The first rows, trimmed, with comments."""
        return self._first(bool)

    def _first(self, wanted: Callable[[list[str]], bool]) -> list[Row]:
        """Read the first wanted rows. A fault among them is left for the whole reading to report."""
        first: list[Row] = []
        with closing(self.rows()) as rows, suppress(BrokenQuotes):
            for number, cells in islice((row for row in rows if wanted(row[1])), HEAD_ROWS):
                first.append((number, [trim(cell) for cell in cells]))
        return first


class BrokenQuotes(ValueError):
    """A row opens a quote that it does not close."""


def unread(path: Path, kind: str) -> UserError:
    return UserError(
        f"{path} is {kind}, and dataset=csv does not read that. Export or convert it to a CSV file with a row for each "
        "image, under the headings image and label."
    )


def trim(cell: str) -> str:
    """Remove the spaces around a cell, invisible ones included."""
    return cell.strip() if cell.isascii() else cell.strip().strip("\ufeff\u200b\u200e\u200f").strip()


@dataclass
class TableFile:
    """An open file, and the settings for reading it. Its encoding is detected only if a format asks for text."""

    path: Path
    stream: IO[bytes]
    given_encoding: str | None
    sheet: str | None
    guess: str | None  # in place of the detector's, for a file that is not Unicode
    has_comments: bool

    @cached_property
    def encoding(self) -> str:
        if self.given_encoding:
            return _known(self.given_encoding)
        self.stream.seek(0)
        detected = _detected(self.stream.read(MAX_ROW_BYTES))
        return detected if detected.startswith("utf") else self.guess or detected

    @property
    def guessed_encoding(self) -> str:
        """The encoding, if it may be wrong."""
        return "" if self.given_encoding or self.encoding.startswith("utf") else self.encoding

    def starts_like(self, pattern: str) -> bool:
        """Tell whether it is text whose start matches a regular expression."""
        if zips.is_zip(self.path):
            return False
        with self.path.open(encoding=self.encoding, errors="replace") as text:
            return bool(re.match(pattern, text.read(2**16)))

    def open_text(self, newline: str | None = None) -> IO[str]:
        """Open it as text. Bytes that cannot be decoded are left for `checked_size` to report by their row."""
        return self.path.open(encoding=self.encoding, errors="surrogateescape", newline=newline)

    def checked_size(self, line: str, number: int, size: int = 0) -> int:
        """Return the size of row `number` with one more line, after refusing a line that is too long or no text."""
        size += len(line) if line.isascii() else len(line.encode(errors="replace"))
        if size > MAX_ROW_BYTES:
            raise ValueError(f"row {number} is longer than the limit of {MAX_ROW_BYTES:,} bytes")
        if not line.isascii() and re.search("[\udc80-\udcff]", line):
            raise ValueError(f"row {number} is not {self.encoding} text, so set dataset.encoding")
        return size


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
