"""Parquet files of encoded images and labels, as Hugging Face's `datasets` writes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainer.datasets.base import Digests, Indices, Namer, digests_of
from trainer.datasets.damage import DOWNLOAD_AGAIN, check_fits_in_memory, reading
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.sources.parquet_size import STREAMING, checked_sizes
from trainer.datasets.sources.shard_columns import Schema
from trainer.datasets.sources.table.rows import HEAD_ROWS

KIND = "a Parquet file"
BATCH_ROWS = 64


@dataclass(frozen=True)
class ImageTable:
    path: Path
    images: Any  # an Arrow array with an image file's bytes in each row
    labels: np.ndarray
    classes: list[str] | None  # if the file records them


@contextmanager
def opened(path: Path, advice: str) -> Iterator[Any]:
    with reading(path, KIND, advice), path.open("rb") as stream:
        yield pq.ParquetFile(stream, page_checksum_verification=True, **STREAMING)


def read_table(path: Path, label_column: str) -> ImageTable | None:
    """None when the file is sound but has no column of images, or no `label_column`."""
    with opened(path, DOWNLOAD_AGAIN) as file:
        found = survey_of(file.schema_arrow)
        if not found.image_columns or label_column not in found.columns:
            return None
        size = checked_sizes([path], [found.image_columns[0], label_column], DOWNLOAD_AGAIN)[path]
        check_fits_in_memory(path, size, "Use dataset=shards, which streams.")
        images = read_images(path, found.image_columns[0], DOWNLOAD_AGAIN)
        labels = labels_of(file.read([label_column], use_threads=False), [label_column])
        return ImageTable(path, images, labels, found.classes.get(label_column))


def survey_of(schema: Any) -> Schema:
    images = [column.name for column in schema if _holds_images(column.type)]
    return Schema(schema.names, images, *_class_names(schema))


def cells_of(file: Any) -> dict[str, list[str]]:
    """The first values of each column of numbers or truths, as a table's text."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    names = [column.name for column in file.schema_arrow if any(is_kind(column.type) for is_kind in kinds)]
    batch = next(file.iter_batches(HEAD_ROWS, columns=names, use_threads=False), None)
    columns = batch.to_pydict() if batch else {}
    return {name: [str(each) for each in values if each is not None] for name, values in columns.items()}


def labels_of(table: Any, columns: list[str]) -> NDArray[Any]:
    """Return each image's label, which is a tuple where there are several columns."""
    if len(columns) > 1:
        return np.fromiter(zip(*(table[name].to_pylist() for name in columns), strict=True), object)
    if pa.types.is_dictionary((column := table[columns[0]]).type):  # to_numpy would turn a null into a category
        column = column.cast(column.type.value_type)
    return column.to_numpy()


def image_leaf(schema: Any, column: str) -> str:
    """Parquet's name for the part of `column` that holds the bytes."""
    if column not in schema.names or not _holds_images(kind := schema.field(column).type):
        raise ValueError(f"it has no column {column} that holds image files")
    return f"{column}.bytes" if pa.types.is_struct(kind) else column


def image_batches(file: Any, column: str, row_groups: list[int] | None = None) -> Iterator[Any]:
    """Arrow arrays of a few image files each."""
    leaf = image_leaf(file.schema_arrow, column)
    for batch in file.iter_batches(BATCH_ROWS, row_groups, [leaf], use_threads=False):
        images = batch.column(0) if leaf == column else batch.column(0).flatten()[0]
        if images.null_count:
            raise ValueError(f"some rows of {column} hold no image file, only a path or nothing")
        yield images


def read_images(path: Path, column: str, advice: str) -> Any:
    with opened(path, advice) as file:
        if not (batches := list(image_batches(file, column))):
            raise ValueError("it has no rows")
        if sum(map(len, batches)) != file.metadata.num_rows:
            raise ValueError("some of its rows are missing")
        return pa.chunked_array(batches)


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


class TableImages(EncodedImages):
    """The images of one or more files, held in memory."""

    def __init__(self, columns: dict[Path, Any], decoding: Decoding, fingerprint: str) -> None:
        self.columns = list(columns.values())
        self.decoding, self.channels = decoding, decoding.channels
        self.starts = np.cumsum([0, *map(len, self.columns)])
        self.namer = row_namer({path: len(column) for path, column in columns.items()})
        self._fingerprint = fingerprint

    def __len__(self) -> int:
        return int(self.starts[-1])

    def encoded(self, row: int) -> bytes:
        number, inner = locate(self.starts, row)
        return self.columns[number][inner].as_py()

    def fingerprint(self) -> str:
        return self._fingerprint

    def digests(self) -> Digests:
        return digests_of(image.as_buffer() for column in self.columns for image in column)


def row_namer(rows: dict[Path, int]) -> Namer:
    return partial(_name, list(rows), np.cumsum([0, *rows.values()]))


def locate(starts: Indices, row: int) -> tuple[int, int]:
    """Which file holds the row, and where."""
    number = int(np.searchsorted(starts, row, side="right")) - 1
    return number, row - int(starts[number])


def _name(paths: list[Path], starts: Indices, row: int) -> str:
    number, inner = locate(starts, row)
    return f"row {inner} of {paths[number]}"
