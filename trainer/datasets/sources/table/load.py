"""A table of images and labels, or of pixels and labels."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from trainer.config.paths import absolute
from trainer.datasets.base import ArrayImages, Pixels
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.pixels import as_pixels, chosen_range
from trainer.datasets.sources.table.samples import TableReader
from trainer.datasets.split_names import SPLITS
from trainer.errors import UserError
from trainer.reporting.text import listed


@reader
@flattened("tables")
@flattened("options")
def load_table(
    file: Path,
    val_file: Path | None = None,
    test_file: Path | None = None,
    image_shape: list[PositiveInt] | None = None,
    *,
    tables: TableReader,
    options: ImageOptions,
) -> Manifest:
    tables.is_alone = not (val_file or test_file)
    splits = _read_tables(tables, {"train": file, "val": val_file, "test": test_file})
    details: dict[str, Any] = {}
    if flat := {split: rows.sources.pixels for split, rows in splits.items() if isinstance(rows.sources, ArrayImages)}:
        if len(flat) < len(splits):
            files = {rows.table for rows in splits.values()}
            raise UserError(f"Some of {listed(files)} hold pixels and some name files. Use one kind.")
        shaped = {split: _shaped(each, image_shape, file) for split, each in flat.items()}
        train = shaped["train"]
        is_fitted = options.value_range == "auto" and 255 < train.max() < 2**16 and train.min() >= 0
        sample = train.astype(np.uint16) if is_fitted else None
        value_range, details = chosen_range(options.value_range, sample, tables.warnings)
        for split, pixels in as_pixels(shaped, "auto", tables.warnings, value_range).items():
            splits[split] = replace(splits[split], sources=ArrayImages(pixels))
    source, columns = str(absolute(file)), tables.columns_used
    return Manifest(
        splits,
        f"{source}, grouped by {columns['group']}" if "group" in columns else source,
        tables.warnings,
        tables.label_names,
        tables.headings,
        check_labels=tables.infer_layout and len(tables.headings) < 2,
        delimiter=tables.delimiter,
        options=options,
        skip_unreadable=tables.skip_unreadable,
        details={"columns": columns, **details},
    )


def _read_tables(tables: TableReader, files: dict[str, Path | None]) -> dict[str, Rows]:
    """Return each split's rows. `files` gives the table of each split that has one."""
    splits: dict[str, Rows] = {}
    for default_split, file in files.items():
        if file is None:
            continue
        path = absolute(file)
        if not path.is_file():
            key = "dataset.file" if default_split == "train" else f"dataset.{default_split}_file"
            state = "is a folder" if path.is_dir() else "is a pipe or a device" if path.exists() else "does not exist"
            raise UserError(f"{path} {state}. Set {key} to the table's file.")
        for split, found in tables.read(path, default_split).items():
            if split in splits:
                raise UserError(
                    f"Both {splits[split].table} and {path} have {split} rows. Keep them in one of the two."
                )
            splits[split] = found
    if "train" not in splits:
        if not (splits and tables.labelling.known):
            raise UserError(f"{files['train']} has no training rows. Mark some train, or give the table that has them.")
        splits["train"] = splits.pop(min(splits, key=SPLITS.index))  # for a trained model, they are simply the data
    return splits


def _shaped(flat: Pixels, shape: list[int] | None, file: Path) -> Pixels:
    count = flat.shape[1]
    shape = shape or [math.isqrt(count)] * 2
    if math.prod(shape) != count or len(shape) not in (2, 3):
        raise UserError(
            f"{file} has {count:,} pixels in a row, which is not {'×'.join(map(str, shape))}. Set dataset.image_shape "
            "to [H,W] for grey, [H,W,3] when each pixel's colours are together, or [3,H,W] when all red comes first."
        )
    return flat.reshape(-1, *shape)
