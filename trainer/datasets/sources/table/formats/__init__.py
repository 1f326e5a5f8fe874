"""The formats of table, a module each.

A module's `sheets(file)` returns the ways to read a `TableFile`, the likeliest first, or none if the file is not in
its format. The modules are asked in the order of their names, and a file that none takes is delimited text.
"""

import csv
import pkgutil
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from trainer.datasets.damage import reading
from trainer.datasets.sources.table.rows import MAX_ROW_BYTES, SAVE_AGAIN, Sheet, TableFile, unread

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "it is an .xls file, or a workbook with a password",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc|Rar!": "it is compressed, so unpack it first",
    rb"PAR1": "it is a Parquet file, which dataset=parquet reads",
}
_UNREAD_FORMATS = {
    rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|\w+[^,;\t]*>\s*<)": "XML or HTML",
    rb"PK.{28}mimetypeapplication/vnd.oasis": "an OpenDocument file",
    rb"SQLite format": "an SQLite database",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1|\xff{4}": "an Arrow or Feather file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"%PDF-": "a PDF document",
}


@contextmanager
def open_sheets(
    path: Path, encoding: str | None, sheet: str | None, guess: str | None = None, comments: bool = False
) -> Iterator[list[Sheet]]:
    """Yield the ways to read a table, the likeliest first. `guess` replaces the detector's guess at the encoding."""
    # The caller's own work runs inside too, and a bug there is not the file's fault.
    with reading(path, "a table", SAVE_AGAIN, blamed=(OSError, ValueError, csv.Error)), ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        stack.callback(csv.field_size_limit, csv.field_size_limit(MAX_ROW_BYTES))  # one setting for the whole process
        for magic, problem in _OTHER_FORMATS.items():
            if re.match(magic, stream.peek()):
                raise ValueError(problem)
        for magic, kind in _UNREAD_FORMATS.items():
            if re.match(magic, stream.peek(), re.DOTALL):
                raise unread(path, kind)
        file = TableFile(path, stream, encoding, sheet, guess, comments)
        formats = sorted((each.name for each in pkgutil.iter_modules(__path__)), key=lambda name: name == "delimited")
        sheets = next(filter(None, (import_module(f"{__name__}.{name}").sheets(file) for name in formats)))
        if not any(each.head for each in sheets):
            next(sheets[0].rows(), None)  # a fault in the first row says more
            raise ValueError("it has no rows")
        yield [each for each in sheets if each.head]
