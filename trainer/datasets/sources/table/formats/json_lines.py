"""JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from trainer.datasets.sources.table.rows import COMMENT_MARKS, MAX_ROW_BYTES, Rows, Sheet, TableFile, trim, unread

MAX_KEYS = 4096

Record = tuple[int, dict[str, str]]  # a row's number, and its cells by column
# Numbers stay as they are written, as in any other table.
parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None).decode


def sheets(file: TableFile) -> list[Sheet]:
    is_named = file.path.suffix.lower() in (".jsonl", ".ndjson")
    if not is_named and file.starts_like(r'\s*\{\s*"') and not file.starts_like(r"\s*\{.*\}\s*\n\s*\S"):
        raise unread(file.path, "one JSON object, as COCO's annotations are")
    if is_named or file.starts_like(r'\s*((#|// ).*\n\s*)*\{\s*"'):
        return [Sheet(partial(rows_of, partial(_records, file)), "", file.guessed_encoding)]
    return []


def rows_of(records: Callable[[], Iterable[Record]]) -> Rows:
    """Yield the keys as row 0, and then the records. The keys are those of all, since the first may lack some."""
    keys: dict[str, str] = {}
    for _, record in records():
        keys |= record
        if len(keys) > MAX_KEYS:
            raise ValueError(f"it has more than the limit of {MAX_KEYS:,} different keys")
    yield 0, list(keys) or [""]
    for number, record in records():
        if record:
            yield number, [record.get(key, "") for key in keys]


def record_of(item: Any) -> dict[str, str]:
    """Return an object's cells by their columns."""
    record = dict(_cells_of(item))
    "".join(record.values()).encode()  # fails where an escape gives half a character
    return record


def _cells_of(record: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each column and its text. A nested object gives columns such as image.path."""
    for key, given in record.items():
        value = next(iter(given), None) if isinstance(given, list) and len(given) < 2 else given
        if isinstance(value, dict):
            yield from _cells_of(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield prefix + key, value or ""
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


def _records(file: TableFile) -> Iterator[Record]:
    with file.open_text() as lines:
        for number, line in enumerate(iter(partial(lines.readline, MAX_ROW_BYTES + 1), ""), 1):
            file.checked_size(line, number)
            if not (text := trim(line.rstrip("\x1a\0"))) or text.startswith(COMMENT_MARKS):
                continue
            try:
                record = record_of(parse(text))
            except (ValueError, AttributeError, RecursionError) as error:
                raise ValueError(f"row {number} is not one whole JSON object, as JSON Lines needs") from error
            yield number, record
