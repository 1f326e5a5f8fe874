"""A table of images and labels, or of pixels and labels."""

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from trainer.config.paths import absolute
from trainer.datasets.base import ArrayImages, Data, Digests, Indices, Split, digests_of
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.images.decode import Decoding, ValueRangeSetting
from trainer.datasets.images.files import PathArray
from trainer.datasets.images.labelled_files import LabelledFiles, load_files
from trainer.datasets.labels import CLASSES, BadLabel, Labelling, for_known_classes
from trainer.datasets.readers import reader
from trainer.datasets.sources.pixels import as_pixels
from trainer.datasets.sources.table.columns import Choice, Choices
from trainer.datasets.sources.table.labels import SimilarLabels
from trainer.datasets.sources.table.samples import Samples, TableReader
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

# What the first release could guess. Its runs do not record which it was.
EARLIER_GUESSES = ("cp1252", "gb18030", "cp1250", "cp1251", "cp932", "cp950")


@reader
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
    channels: PositiveInt = 3,
    skip_unreadable: bool = False,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
    value_range: ValueRangeSetting = None,
    colour_profiles: bool = False,
    infer_layout: bool = False,
    labelling: Labelling = CLASSES,
    known_classes: Sequence[str] = (),
    check_labels: bool = True,
    decode_size: PositiveInt | None = None,
) -> Data:
    choices = Choices(image_column, label_column, split_column, group_column)
    sheet = None if sheet is None else str(sheet)
    tables = {"train": file, "val": val_file, "test": test_file}
    table_reader = TableReader(
        root and absolute(root),
        choices,
        encoding,
        sheet,
        similar_labels,
        skip_unreadable,
        for_known_classes(labelling, known_classes),
        infer_layout,
        check_labels,
        is_new_run=not known_classes,
    )
    if known_classes and not encoding:
        table_reader.guess = _guess_that_gives(known_classes, table_reader, tables)
    classes, samples, labels = index_tables(table_reader, tables)
    groups = {split: _group_numbers(each) for split, each in samples.items()}
    named = {split: _group_digests(each) for split, each in samples.items()}
    details: dict[str, Any] = {"columns": table_reader.columns_used}
    source, warnings = str(absolute(file)), table_reader.warnings
    if "group" in table_reader.columns_used:
        source += f", grouped by {table_reader.columns_used['group']}"

    if _holds_pixels(samples["train"]):
        arrays = {split: _stack(each, image_shape, file) for split, each in samples.items()}
        pixels = as_pixels(arrays, "auto", warnings)
        splits = {
            split: Split.whole(ArrayImages(each), labels[split], groups[split], None, named[split])
            for split, each in pixels.items()
        }
        return Data.of(classes, splits, source, warnings, **details)
    files = {
        split: LabelledFiles(PathArray(each.images), labels[split], groups[split], named[split])
        for split, each in samples.items()
    }
    del samples  # a million Python strings need not wait for the decoding
    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    decoding = Decoding(channels, value_range, colour_profiles, decode_size)
    splits, facts = load_files(files, classes, decoding, skip_unreadable, decoded_cache, warnings)
    return Data.of(classes, splits, source, warnings, **details, **facts)


def index_tables(
    table_reader: TableReader, files: dict[str, Path | None]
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
            state = "is a folder" if path.is_dir() else "is a pipe or a device" if path.exists() else "does not exist"
            raise UserError(f"{path} {state}. Set {key} to the table's file.")
        for split, found in table_reader.read(path, default_split).items():
            if split in samples:
                raise UserError(f"Both {tables[split]} and {path} have {split} rows. Set dataset.split_column=null.")
            samples[split], tables[split] = found, path
    if "train" not in samples:
        raise UserError(f"{files['train']} has no training rows. Mark some train, or set dataset.split_column=null.")
    if len({_holds_pixels(each) for each in samples.values()}) > 1:
        raise UserError(f"Some of {listed(set(tables.values()))} hold pixels and some name files. Use one kind.")

    if table_reader.labelling.are_classes:
        _refuse_unseen_classes(samples, tables)
    _warn_of_leaks(samples, table_reader.warnings)
    labelling = table_reader.labelling.told(headings=table_reader.headings, similar=table_reader.similar_labels)
    try:
        plain = {split: labelling.plain(each.labels, split) for split, each in samples.items()}
        classes, labels = labelling.numbered(plain, table_reader.label_names, table_reader.warnings)
    except BadLabel as error:
        row = samples[error.split].numbers[error.at]
        raise UserError(f"{tables[error.split]}, row {row}: {error.problem}") from error
    return classes, {split: samples[split] for split in labels}, labels


def _guess_that_gives(classes: Sequence[str], table_reader: TableReader, files: dict[str, Path | None]) -> str | None:
    """A run keeps its class names, though another release or detector may guess otherwise. None if ours is right."""
    for guess in (None, *EARLIER_GUESSES):
        trial = replace(deepcopy(table_reader), guess=guess)
        with suppress(UserError):
            if set(index_tables(trial, files)[0]) <= set(classes):
                return guess
        if not trial.has_guessed:
            break
    return None


def _refuse_unseen_classes(samples: dict[str, Samples], tables: dict[str, Path]) -> None:
    known = set(samples["train"].labels)
    for split, each in samples.items():
        if unknown := sorted(set(each.labels) - known):
            rows = row_list(n for n, label in zip(each.numbers, each.labels, strict=True) if label not in known)
            raise UserError(
                f"{tables[split]} has {split} labels that no training row has: {listed(map(repr, unknown))} in {rows}. "
                "Correct them, or add training images for them."
            )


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


def _group_digests(samples: Samples) -> Digests | None:
    if samples.groups is None:
        return None
    digests = digests_of(group.casefold().encode() for group in samples.groups)
    digests[[not group for group in samples.groups]] = 0
    return digests


def _stack(samples: Samples, shape: list[int] | None, file: Path) -> np.ndarray:
    count = len(samples.images[0])
    shape = shape or [math.isqrt(count)] * 2
    if math.prod(shape) != count or len(shape) not in (2, 3):
        raise UserError(
            f"{file} has {count:,} pixels in a row, which is not {'×'.join(map(str, shape))}. Set dataset.image_shape "
            "to [H,W] for grey, [H,W,3] when each pixel's colours are together, or [3,H,W] when all red comes first."
        )
    return np.stack(samples.images).reshape(-1, *shape)
