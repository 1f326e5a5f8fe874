"""A table of images and labels, or of pixels and labels."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from trainer.config.paths import absolute
from trainer.datasets.base import ArrayImages
from trainer.datasets.images.files import PathArray
from trainer.datasets.labels import CLASSES, Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.pixels import as_pixels
from trainer.datasets.sources.table.columns import Choice, Choices
from trainer.datasets.sources.table.labels import SimilarLabels
from trainer.datasets.sources.table.samples import Samples, TableReader
from trainer.errors import UserError
from trainer.reporting.text import listed


@reader
@flattened("options")
def load_table(
    file: Path,
    val_file: Path | None = None,
    test_file: Path | None = None,
    root: Path | None = None,
    image_column: str | int = "auto",
    label_column: str | int | Annotated[list[str | int], Field(min_length=1)] = "auto",
    split_column: Choice = "auto",
    group_column: Choice = "auto",
    encoding: str | None = None,
    sheet: str | int | None = None,
    similar_labels: SimilarLabels = "refuse",
    image_shape: list[PositiveInt] | None = None,
    skip_unreadable: bool = False,
    infer_layout: bool = True,
    check_labels: bool = True,
    labelling: Labelling = CLASSES,
    guess: str | None = None,
    *,
    options: ImageOptions,
) -> Manifest:
    """`guess` is an encoding to take in place of the detector's."""
    table_reader = TableReader(
        root and absolute(root),
        Choices(image_column, label_column, split_column, group_column),
        encoding,
        None if sheet is None else str(sheet),
        similar_labels,
        skip_unreadable,
        labelling,
        infer_layout,
        check_labels,
        guess,
    )
    samples = _read_tables(table_reader, {"train": file, "val": val_file, "test": test_file})
    source, warnings, columns = str(absolute(file)), table_reader.warnings, table_reader.columns_used
    if "group" in columns:
        source += f", grouped by {columns['group']}"

    sources: dict[str, Any]
    if holds_pixels := _holds_pixels(samples["train"]):
        arrays = {split: _stack(each, image_shape, file) for split, each in samples.items()}
        sources = {split: ArrayImages(each) for split, each in as_pixels(arrays, "auto", warnings).items()}
    else:
        sources = {split: PathArray(each.images) for split, each in samples.items()}
    splits = {}
    for split, each in samples.items():
        groups = each.groups or (None if holds_pixels else [""] * len(each.images))
        splits[split] = Rows(sources[split], each.labels, groups=groups, table=each.table, numbers=each.numbers)
    return Manifest(
        splits,
        source,
        warnings,
        table_reader.label_names,
        table_reader.headings,
        check_labels=infer_layout and check_labels and len(table_reader.headings) < 2,
        similar_labels=similar_labels,
        options=options,
        skip_unreadable=skip_unreadable,
        details={"columns": columns},
    )


def _read_tables(table_reader: TableReader, files: dict[str, Path | None]) -> dict[str, Samples]:
    """Return each split's samples. `files` gives the table of each split that has one."""
    samples: dict[str, Samples] = {}
    for default_split, file in files.items():
        if file is None:
            continue
        path = absolute(file)
        if not path.is_file():
            key = "dataset.file" if default_split == "train" else f"dataset.{default_split}_file"
            state = "is a folder" if path.is_dir() else "is a pipe or a device" if path.exists() else "does not exist"
            raise UserError(f"{path} {state}. Set {key} to the table's file.")
        for split, found in table_reader.read(path, default_split).items():
            if split in samples:
                raise UserError(
                    f"Both {samples[split].table} and {path} have {split} rows. Set dataset.split_column=null."
                )
            samples[split] = found
    if "train" not in samples:
        raise UserError(f"{files['train']} has no training rows. Mark some train, or set dataset.split_column=null.")
    if len({_holds_pixels(each) for each in samples.values()}) > 1:
        tables = {each.table for each in samples.values()}
        raise UserError(f"Some of {listed(tables)} hold pixels and some name files. Use one kind.")
    return samples


def _holds_pixels(samples: Samples) -> bool:
    return not isinstance(samples.images[0], str)


def _stack(samples: Samples, shape: list[int] | None, file: Path) -> np.ndarray:
    count = len(samples.images[0])
    shape = shape or [math.isqrt(count)] * 2
    if math.prod(shape) != count or len(shape) not in (2, 3):
        raise UserError(
            f"{file} has {count:,} pixels in a row, which is not {'×'.join(map(str, shape))}. Set dataset.image_shape "
            "to [H,W] for grey, [H,W,3] when each pixel's colours are together, or [3,H,W] when all red comes first."
        )
    return np.stack(samples.images).reshape(-1, *shape)
