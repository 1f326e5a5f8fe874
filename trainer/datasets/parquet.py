"""Parquet files of encoded images and labels, as Hugging Face's `datasets` writes them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer.datasets.base import Images, Pixels
from trainer.datasets.damage import reading
from trainer.datasets.decode import decode_image


@dataclass(frozen=True)
class ImageTable:
    path: Path
    images: Any  # an Arrow array with an image file's bytes in each row
    labels: np.ndarray
    classes: list[str] | None  # if the file records them


def read_table(path: Path, label_column: str) -> ImageTable | None:
    """None when the file is sound but has no column of images, or no `label_column`."""
    with reading(path, "a Parquet file", pa.ArrowException), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        schema = file.schema_arrow
        image_column = next((column.name for column in schema if _holds_images(column.type)), None)
        if image_column is None or label_column not in schema.names:
            return None
        table = file.read([image_column, label_column], use_threads=False)
        images = table.flatten()[f"{image_column}.bytes"]
        if not len(images) or images.null_count:
            raise ValueError("it has no rows, or rows without an image")
        return ImageTable(path, images, table[label_column].to_numpy(), _class_names(schema, label_column))


def _holds_images(kind: Any) -> bool:
    return pa.types.is_struct(kind) and any(
        field.name == "bytes" and field.type in (pa.binary(), pa.large_binary()) for field in kind
    )


def _class_names(schema: Any, label_column: str) -> list[str] | None:
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label_column]["names"]
        return [str(name) for name in names]
    except (KeyError, TypeError):
        return None


class TableImages(Images):
    """The images of one or more tables, decoded each time they are read."""

    def __init__(self, tables: list[ImageTable], channels: int, fingerprint: str) -> None:
        self.tables = tables
        self.channels = channels
        self.starts = np.cumsum([0, *(len(table.images) for table in tables)])
        self._fingerprint = fingerprint

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, row: int) -> Pixels:
        number = np.searchsorted(self.starts, row, side="right") - 1
        table, row = self.tables[number], row - int(self.starts[number])
        return decode_image(table.images[row].as_py(), self.channels, f"in row {row} of {table.path}")

    def fingerprint(self) -> str:
        return self._fingerprint
