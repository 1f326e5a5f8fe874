"""Excel's .xlsx workbooks."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

from trainer import zips
from trainer.datasets.damage import MAX_UNPACKED_BYTES, check_unpacked_size, reading
from trainer.datasets.sources.table.rows import SAVE_AGAIN, Rows, Sheet, TableFile
from trainer.errors import UserError
from trainer.reporting.text import listed

MAX_SHEET_ROWS = 2**20  # Excel's own
MAX_BLANK_CELLS = 50_000_000  # in the rows of a sheet that have over WIDE_ROW of them
WIDE_ROW = 1000


def sheets(file: TableFile) -> list[Sheet]:
    path, wanted = file.path, file.sheet
    if not zips.is_zip(path):
        return []
    from openpyxl import load_workbook  # only workbooks pay for importing it

    check_unpacked_size(path, MAX_UNPACKED_BYTES, "Save the table as CSV.")
    with _as_workbook(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that it would not save
        book = load_workbook(file.stream, read_only=True, data_only=True, keep_links=False)
    chosen = [each for each in book.worksheets if (each.title == wanted if wanted else each.sheet_state == "visible")]
    if not chosen:
        raise UserError(f"Set dataset.sheet to one of the sheets in {path}: {listed(book.sheetnames)}.")
    return [Sheet(partial(_rows, path, each), each.title, has_comments=file.has_comments) for each in chosen]


def _rows(path: Path, worksheet: Any) -> Rows:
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
