"""The formats of table, a module each.

A module's `sheets(file)` returns the ways to read a `TableFile`, the likeliest first, or none if the file is not in
its format. The modules are asked in the order of their names, and a file that none takes is delimited text.
"""

import csv
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from trainer.datasets.damage import reading
from trainer.datasets.sources.table.rows import MAX_ROW_BYTES, SAVE_AGAIN, Sheet, TableFile

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "it is an .xls file, or a workbook with a password",
    b"\x1f\x8b": "it is compressed, so unpack it first",
    b"PAR1": "it is a Parquet file, which dataset=parquet reads",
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
            if stream.peek().startswith(magic):
                raise ValueError(problem)
        file = TableFile(path, stream, encoding, sheet, guess, comments)
        formats = sorted((each.name for each in pkgutil.iter_modules(__path__)), key=lambda name: name == "delimited")
        sheets = next(filter(None, (import_module(f"{__name__}.{name}").sheets(file) for name in formats)))
        if not any(each.head for each in sheets):
            next(sheets[0].rows(), None)  # a fault in the first row says more
            raise ValueError("it has no rows")
        yield [each for each in sheets if each.head]
