"""How large Parquet columns are once read. The footer does not tell: a value that repeats is stored once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainer.datasets.damage import reading
from trainer.errors import UserError

KIND = "a Parquet file"
ALWAYS_ALLOWED_BYTES = 2**30
MAX_EXPANSION = 100  # beyond that, as a multiple of the size on disk
BYTES_PER_VALUE = 16  # beside its own: an offset, and a place in a list
BATCH_BYTES = 2**25
# Or Arrow would load whole row groups, and one of those can be the whole file.
STREAMING = {"pre_buffer": False, "buffer_size": 2**20}


def expansion_limit(stored_bytes: int) -> int:
    return max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stored_bytes)


def checked_sizes(paths: list[Path], columns: list[str], advice: str) -> dict[Path, int]:
    """Return the bytes that the `columns` of each file take once read, after refusing a total beyond reason."""
    limit, total, sizes = expansion_limit(sum(path.stat().st_size for path in paths)), 0, dict.fromkeys(paths, 0)
    for path in paths:
        with reading(path, KIND, advice), path.open("rb") as stream:
            for column, size in _sizes(stream, columns):
                sizes[path] += size
                if (total := total + size) > limit:
                    raise UserError(
                        f"{path}: with its column {column}, the data expands to more than the limit of {limit:,} "
                        f"bytes (1 GiB, or {MAX_EXPANSION} times its size on disk if that is more). "
                        "Remove the rows that repeat, or save the images as files and use dataset=folder."
                    )
    return sizes


def _sizes(stream: Any, columns: list[str]) -> Iterator[tuple[str, int]]:
    """Yield the columns' sizes in parts, each of which is safe to measure if those before were within the limit."""
    footer = pq.read_metadata(stream)
    repeating = []
    for at in range(footer.num_columns):
        leaf = footer.schema.column(at)
        if not any(f"{leaf.path}.".startswith(f"{column}.") for column in columns):
            continue
        chunks = [footer.row_group(group).column(at) for group in range(footer.num_row_groups)]
        stored = [chunk.total_uncompressed_size for chunk in chunks]
        values = sum(chunk.num_values for chunk in chunks)
        yield leaf.path, sum(stored) + values * (BYTES_PER_VALUE + max(leaf.length, 0))
        if leaf.physical_type == "BYTE_ARRAY" and values:
            repeating.append((leaf, stored, values, {name for chunk in chunks for name in chunk.encodings}))
    for leaf, stored, values, encodings in repeating:
        if "DELTA_BYTE_ARRAY" in encodings and leaf.max_repetition_level:
            yield leaf.path, values * max(stored)  # one row's list may hold them all
            continue
        if "DELTA_BYTE_ARRAY" in encodings:  # a value may repeat the start of the one before
            file, rows = pq.ParquetFile(stream, **STREAMING), max(1, BATCH_BYTES // max(stored))
        elif encodings & {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}:
            file = pq.ParquetFile(stream, read_dictionary=[leaf.path], **STREAMING)
            rows = min(2**16, max(1, BATCH_BYTES * values // sum(stored)))
        else:
            continue
        yield leaf.path, -sum(stored)  # it is counted exactly below
        for group in range(footer.num_row_groups):
            for batch in file.iter_batches(rows, [group], [leaf.path], use_threads=False):
                yield leaf.path, _expanded(batch.column(0))


def _expanded(array: Any) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _expanded(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(_expanded, array.flatten()))
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return _expanded(array.values) if pa.types.is_nested(array.type) else array.nbytes
