"""Parquet files of encoded images and labels, as Hugging Face's `datasets` writes them."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer.datasets.base import Digests, Images, Indices, Pixels, digests_of
from trainer.datasets.damage import DOWNLOAD_AGAIN, reading
from trainer.datasets.images.decode import Decoding
from trainer.datasets.sources.parquet_size import check_size
from trainer.datasets.sources.table.rows import HEAD_ROWS


@dataclass(frozen=True)
class ImageTable:
    path: Path
    images: Any  # an Arrow array with an image file's bytes in each row
    labels: np.ndarray
    classes: list[str] | None  # if the file records them


@dataclass(frozen=True)
class Survey:
    """What a file's footer tells."""

    columns: list[str]
    image_columns: list[str]
    classes: dict[str, list[str]]  # for each column whose class names are recorded
    rows: int
    listed_classes: dict[str, list[str]]  # likewise, where a row holds a list of them


def survey(path: Path, advice: str = DOWNLOAD_AGAIN) -> Survey:
    with reading(path, "a Parquet file", advice), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        schema, footer = file.schema_arrow, file.metadata
        images = [column.name for column in schema if _holds_images(column.type)]
        return Survey(schema.names, images, _class_names(schema), footer.num_rows, _listed_class_names(schema))


def read_table(path: Path, label_column: str) -> ImageTable | None:
    """None when the file is sound but has no column of images, or no `label_column`."""
    found = survey(path)
    if not found.image_columns or label_column not in found.columns:
        return None
    check_size(path, [path], [found.image_columns[0], label_column], DOWNLOAD_AGAIN)
    return read_columns(path, found.image_columns[0], label_column)


def read_columns(
    path: Path, image_column: str, label_column: str | list[str], advice: str = DOWNLOAD_AGAIN
) -> ImageTable:
    """With several label columns, the labels are a row for each image."""
    names = [label_column] if isinstance(label_column, str) else label_column
    with reading(path, "a Parquet file", advice), path.open("rb") as stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        schema = file.schema_arrow
        if image_column not in schema.names or not _holds_images(kind := schema.field(image_column).type):
            raise ValueError(f"it has no column {image_column} that holds image files")
        table = file.read([image_column, *names], use_threads=False)
        images = table.flatten()[f"{image_column}.bytes"] if pa.types.is_struct(kind) else table[image_column]
        if not len(images) or images.null_count:
            raise ValueError("it has no rows, or rows without an image")
        if len(names) > 1:
            rows = zip(*(table[name].to_pylist() for name in names), strict=True)
            return ImageTable(path, images, np.fromiter(rows, object), None)
        return ImageTable(path, images, table[names[0]].to_numpy(), _class_names(schema).get(names[0]))


def first_cells(path: Path, advice: str) -> dict[str, list[str]]:
    """The first values of each column of numbers or truths, as a table's text."""
    with reading(path, "a Parquet file", advice), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        names = [column.name for column in file.schema_arrow if any(is_kind(column.type) for is_kind in kinds)]
        batch = next(file.iter_batches(HEAD_ROWS, columns=names), None)
        columns = batch.to_pydict() if batch else {}
    return {name: [str(each) for each in values if each is not None] for name, values in columns.items()}


def _holds_images(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_images(field.type) for field in kind)
    return kind in (pa.binary(), pa.large_binary())


def _class_names(schema: Any) -> dict[str, list[str]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {column: [str(name) for name in each["names"]] for column, each in features.items() if "names" in each}
    except (KeyError, TypeError):
        return {}


def _listed_class_names(schema: Any) -> dict[str, list[str]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        inner = {
            name: each[0] if isinstance(each, list) else each.get("feature", {}) for name, each in features.items()
        }
        return {column: [str(name) for name in each["names"]] for column, each in inner.items() if "names" in each}
    except (LookupError, TypeError, AttributeError):
        return {}


class TableImages(Images):
    """The images of one or more tables, decoded each time they are read."""

    def __init__(self, tables: list[ImageTable], decoding: Decoding, fingerprint: str) -> None:
        self.tables = tables
        self.decoding, self.channels = decoding, decoding.channels
        self.starts = np.cumsum([0, *(len(table.images) for table in tables)])
        self.namer = partial(_name, [table.path for table in tables], self.starts)
        self._fingerprint = fingerprint

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, row: int) -> Pixels:
        return self.decoding.decode(self.encoded(row), f"in {self.name(row)}")

    def encoded(self, row: int) -> bytes:
        number, inner = _locate(self.starts, row)
        return self.tables[number].images[inner].as_py()

    def fingerprint(self) -> str:
        return self._fingerprint

    def digests(self) -> Digests:
        return digests_of(image.as_buffer() for table in self.tables for image in table.images)


def _locate(starts: Indices, row: int) -> tuple[int, int]:
    """Which table holds the row, and where."""
    number = int(np.searchsorted(starts, row, side="right")) - 1
    return number, row - int(starts[number])


def _name(paths: list[Path], starts: Indices, row: int) -> str:
    number, inner = _locate(starts, row)
    return f"row {inner} of {paths[number]}"
