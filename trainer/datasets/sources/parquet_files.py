"""Parquet files of encoded images and labels, as Hugging Face's `datasets` writes them."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainer.datasets.base import Indices
from trainer.datasets.damage import file_digest, reading
from trainer.datasets.sources.other_columns import PATHS, Columns, as_texts
from trainer.datasets.sources.parquet_size import KIND, STREAMING
from trainer.datasets.sources.shard_columns import NOT_EMBEDDED, Schema
from trainer.datasets.sources.table.rows import HEAD_ROWS

BATCH_ROWS = 64


class ParquetFile:
    """A Parquet file on a disk. It is open only while it is read, and `advice` ends the message if it is damaged."""

    def __init__(self, path: Path, advice: str) -> None:
        self.path, self._advice = path, advice
        with self._opened() as file:
            self.schema, self.rows = schema_of(file.schema_arrow), file.metadata.num_rows

    @cached_property
    def digest(self) -> str:
        return file_digest(self.path, hashlib.sha256())

    def survey(self) -> Schema:
        with self._opened() as file:
            return survey_of(file)

    def labels(self, columns: list[str]) -> NDArray[Any]:
        with self._opened() as file:
            if not self.rows:
                raise ValueError("it has no rows")
            return labels_of(file.read(columns, use_threads=False), columns)

    def others(self, columns: list[str], image: str) -> Columns:
        with self._opened() as file:
            return texts_of(file.read(columns, use_threads=False), f"{image}.path")

    def image_files(self, column: str) -> Iterator[list[bytes]]:
        """Yield the image files in a column, a few at a time."""
        with self._opened() as file:
            missing = self.rows
            for batch in image_batches(file, column):
                missing -= len(batch)
                yield batch.to_pylist()
            if missing:
                raise ValueError("some of its rows are missing")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with reading(self.path, KIND, self._advice), self.path.open("rb") as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True, **STREAMING)


def schema_of(schema: Any) -> Schema:
    images = [column.name for column in schema if _holds_images(column.type)]
    texts = [name for column in schema if column.name not in images for name in _plain_fields(column)]
    return Schema(schema.names, images, *_class_names(schema), texts)


def _plain_fields(column: Any) -> list[str]:
    """Return the name of a column of text, numbers or truths, or those of such fields nested in it."""
    if pa.types.is_struct(column.type):
        return [name for inner in column.flatten() for name in _plain_fields(inner)]
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_plain = pa.types.is_integer(kind) or kind in ("string", "large_string", "bool", "float", "double")
    return [column.name] if is_plain else []


def other_columns(schema: Schema, image: str, labels: list[str]) -> list[str]:
    """Return the columns that may tell a row's split or its subject. Arrow passes over a path that is not there."""
    return [f"{image}.path", *(name for name in schema.texts if name not in labels)]


def texts_of(table: Any, paths: str) -> Columns:
    """Return the cells of `other_columns` as text, without those of fractions. `paths` heads the images' own."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    texts = {}
    for name, cells in zip(table.column_names, table.columns, strict=True):
        with suppress(pa.ArrowInvalid):
            texts[PATHS if name == paths else name] = as_texts(cells)
    return texts


def survey_of(file: Any) -> Schema:
    """Return an open file's schema with its first cells."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    names = [column.name for column in file.schema_arrow if any(is_kind(column.type) for is_kind in kinds)]
    batch = next(file.iter_batches(HEAD_ROWS, columns=names, use_threads=False), None)
    columns = batch.to_pydict() if batch else {}
    cells = {name: [str(each) for each in values if each is not None] for name, values in columns.items()}
    return replace(schema_of(file.schema_arrow), cells=cells)


def labels_of(table: Any, columns: list[str]) -> NDArray[Any]:
    """Return each image's label, which is a tuple where there are several columns."""
    if len(columns) > 1:
        return np.fromiter(zip(*(table[name].to_pylist() for name in columns), strict=True), object)
    if pa.types.is_dictionary((column := table[columns[0]]).type):  # to_numpy would turn a null into a category
        column = column.cast(column.type.value_type)
    return column.to_numpy()


def image_leaf(schema: Any, column: str) -> str:
    """Return Parquet's name for the part of `column` that holds the bytes."""
    if column not in schema.names or not _holds_images(kind := schema.field(column).type):
        raise ValueError(f"it has no column {column} that holds image files")
    return f"{column}.bytes" if pa.types.is_struct(kind) else column


def image_batches(file: Any, column: str, row_groups: list[int] | None = None) -> Iterator[Any]:
    """Yield Arrow arrays of a few image files each."""
    leaf = image_leaf(file.schema_arrow, column)
    for batch in file.iter_batches(BATCH_ROWS, row_groups, [leaf], use_threads=False):
        images = batch.column(0) if leaf == column else batch.column(0).flatten()[0]
        if images.null_count:
            raise ValueError(f"some rows of {column} hold only a path, or nothing. {NOT_EMBEDDED}")
        yield images


def _holds_images(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_images(field.type) for field in kind)
    return kind in (pa.binary(), pa.large_binary())


def _class_names(schema: Any) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the names that Hugging Face records for columns of one class, and for columns of lists of them."""
    single, listed = {}, {}
    with suppress(LookupError, TypeError, AttributeError):
        for column, kind in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = kind[0] if isinstance(kind, list) else kind.get("feature", {})
            if "names" in kind:
                single[column] = [str(name) for name in kind["names"]]
            elif "names" in inner:
                listed[column] = [str(name) for name in inner["names"]]
    return single, listed


def locate(starts: Indices, row: int) -> tuple[int, int]:
    """Return the number of the file that holds a row, and the row's place in it."""
    number = int(np.searchsorted(starts, row, side="right")) - 1
    return number, row - int(starts[number])
