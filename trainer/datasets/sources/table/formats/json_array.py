"""One JSON list with an object for each row, as pandas and labelling tools export it."""

from functools import partial

from trainer.datasets.damage import check_fits_in_memory
from trainer.datasets.sources.table.formats.json_lines import parse, record_of, rows_of
from trainer.datasets.sources.table.rows import Sheet, TableFile, trim

EXPANSION = 10  # from text to Python's objects


def sheets(file: TableFile) -> list[Sheet]:
    if not file.starts_like(r'\s*\[\s*\{\s*"'):
        return []
    check_fits_in_memory(file.path, EXPANSION * file.path.stat().st_size, "Save it as JSON Lines or CSV.")
    try:
        items = parse(trim(file.path.read_text(file.encoding).rstrip("\x1a\0")))
        records = [(number, record_of(item)) for number, item in enumerate(items, 1)]
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not {file.encoding} text, so set dataset.encoding") from error
    except (AttributeError, RecursionError) as error:
        raise ValueError("its list must hold one JSON object for each row, and nothing else") from error
    return [Sheet(partial(rows_of, lambda: records), "", file.guessed_encoding)]
