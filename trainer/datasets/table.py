"""A table of images and labels, or of pixels and labels."""

import math
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from trainer.config.paths import absolute
from trainer.datasets.base import ArrayImages, Data, Indices, Split
from trainer.datasets.cache import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.files import PathArray
from trainer.datasets.folder import load_files
from trainer.datasets.folder_scan import LabelledFiles
from trainer.datasets.labels import number_labels
from trainer.datasets.pixels import as_pixels
from trainer.datasets.table_columns import Choice, Choices
from trainer.datasets.table_labels import SimilarLabels
from trainer.datasets.table_samples import Samples, TableReader
from trainer.datasets.wording import listed, row_list
from trainer.errors import UserError


def load_table(
    file: Path,
    val_file: Path | None = None,
    test_file: Path | None = None,
    root: Path | None = None,
    image_column: str | int = "auto",
    label_column: str | int = "auto",
    split_column: Choice = "auto",
    group_column: Choice = "auto",
    encoding: str | None = None,
    sheet: str | int | None = None,
    similar_labels: SimilarLabels = "refuse",
    image_shape: list[PositiveInt] | None = None,
    channels: Literal[1, 3] = 3,
    skip_unreadable: bool = False,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
    download: bool = False,  # there is nothing to fetch, but scripts pass it to every data set
) -> Data:
    choices = Choices(image_column, label_column, split_column, group_column)
    sheet = None if sheet is None else str(sheet)
    reader = TableReader(root and absolute(root), choices, encoding, sheet, similar_labels, skip_unreadable)
    classes, samples, labels = index_tables(reader, {"train": file, "val": val_file, "test": test_file})
    groups = {split: _group_numbers(each) for split, each in samples.items()}
    details: dict[str, Any] = {"columns": reader.columns_used}
    source, warnings = str(absolute(file)), reader.warnings
    if "group" in reader.columns_used:
        source += f", grouped by {reader.columns_used['group']}"

    if _holds_pixels(samples["train"]):
        arrays = {split: _stack(each, image_shape, file) for split, each in samples.items()}
        pixels = as_pixels(arrays, "auto", warnings)
        splits = {split: Split.whole(ArrayImages(each), labels[split], groups[split]) for split, each in pixels.items()}
        return Data.of(classes, splits, source, warnings, **details)
    files = {
        split: LabelledFiles(PathArray(each.images), labels[split], groups[split]) for split, each in samples.items()
    }
    del samples  # a million Python strings need not wait for the decoding
    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    splits, facts = load_files(files, classes, channels, skip_unreadable, decoded_cache, warnings)
    return Data.of(classes, splits, source, warnings, **details, **facts)


def index_tables(
    reader: TableReader, files: dict[str, Path | None]
) -> tuple[list[str], dict[str, Samples], dict[str, Indices]]:
    """The classes, and each split's samples and label numbers. `files` gives the table of each split that has one."""
    samples: dict[str, Samples] = {}
    tables: dict[str, Path] = {}
    for default_split, file in files.items():
        if file is None:
            continue
        path = absolute(file)
        if not path.is_file():
            key = "dataset.file" if default_split == "train" else f"dataset.{default_split}_file"
            raise UserError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Set {key} to the table.")
        for split, found in reader.read(path, default_split).items():
            if split in samples:
                raise UserError(f"Both {tables[split]} and {path} have {split} rows. Set dataset.split_column=null.")
            samples[split], tables[split] = found, path
    if "train" not in samples:
        raise UserError(f"{files['train']} has no training rows. Mark some train, or set dataset.split_column=null.")
    if len({_holds_pixels(each) for each in samples.values()}) > 1:
        raise UserError(f"Some of {listed(set(tables.values()))} hold pixels and some name files. Use one kind.")

    known = set(samples["train"].labels)
    for split, each in samples.items():
        if unknown := sorted(set(each.labels) - known):
            rows = row_list(n for n, label in zip(each.numbers, each.labels, strict=True) if label not in known)
            raise UserError(
                f"{tables[split]} has {split} labels that no training row has: {listed(map(repr, unknown))} in {rows}. "
                "Correct them, or add training images for them."
            )
    _warn_of_leaks(samples, reader.warnings)
    classes, labels = number_labels({split: each.labels for split, each in samples.items()}, None, reader.warnings)
    return classes, samples, labels


def _holds_pixels(samples: Samples) -> bool:
    return not isinstance(samples.images[0], str)


def _warn_of_leaks(samples: dict[str, Samples], warnings: list[str]) -> None:
    for (first, a), (second, b) in combinations(samples.items(), 2):
        for kind, ours, theirs in (("images", a.images, b.images), ("groups", a.groups, b.groups)):
            if ours and theirs and isinstance(ours[0], str) and (shared := set(ours).intersection(theirs) - {""}):
                rows = row_list(number for number, each in zip(b.numbers, theirs, strict=True) if each in shared)
                warnings.append(f"Some {kind} are in both {first} and {second}, which flatters the scores: {rows}.")


def _group_numbers(samples: Samples) -> Indices | None:
    """Numbered by name, and a file without a group by its path, so that sorting the table changes no split."""
    if samples.groups is None:
        if _holds_pixels(samples):
            return None
        names = samples.images
    else:
        alone = samples.numbers if _holds_pixels(samples) else samples.images
        names = [group.casefold() or f"\0{own}" for group, own in zip(samples.groups, alone, strict=True)]
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))


def _stack(samples: Samples, shape: list[int] | None, file: Path) -> np.ndarray:
    count = len(samples.images[0])
    shape = shape or [math.isqrt(count)] * 2
    if math.prod(shape) != count or len(shape) not in (2, 3):
        raise UserError(
            f"{file} has {count:,} pixels in a row, which is not {'×'.join(map(str, shape))}. Set dataset.image_shape "
            "to [H,W] for grey, [H,W,3] when each pixel's colours are together, or [3,H,W] when all red comes first."
        )
    return np.stack(samples.images).reshape(-1, *shape)
