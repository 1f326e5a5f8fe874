"""An image data set in Parquet files, laid out as Hugging Face publishes them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from trainer.config.paths import absolute
from trainer.datasets.base import Data
from trainer.datasets.builtin.download import file_digest
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.images.decode import DECODER_VERSION, Decoding, ValueRangeSetting
from trainer.datasets.images.survey import survey_pixels
from trainer.datasets.label_checks import check_classes
from trainer.datasets.labels import CLASSES, Labelling, for_known_classes
from trainer.datasets.readers import reader
from trainer.datasets.sources.arrays import labelled_data
from trainer.datasets.sources.folder_scan import SPLIT_OF, SPLIT_WORD
from trainer.datasets.sources.parquet_files import ImageTable, Survey, TableImages, first_cells, read_columns, survey
from trainer.datasets.sources.parquet_size import check_size
from trainer.datasets.sources.table.columns import USUAL_NAMES, plain
from trainer.datasets.sources.table.labels import other_objective
from trainer.datasets.targets.columns import is_bookkeeping
from trainer.errors import UserError
from trainer.reporting.text import listed

ADVICE = "Fetch or write it again."


@reader
def load_parquet(
    root: Path,
    image_column: str = "auto",
    label_column: str | Annotated[list[str], Field(min_length=1)] = "auto",
    channels: PositiveInt = 3,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
    value_range: ValueRangeSetting = None,
    colour_profiles: bool = False,
    labelling: Labelling = CLASSES,
    known_classes: Sequence[str] = (),
    check_labels: bool = False,
) -> Data:
    labelling = for_known_classes(labelling, known_classes)
    root = absolute(root)
    warnings: list[str] = []
    shards = _find_shards(root, warnings)
    schemas = {path: survey(path, ADVICE) for paths in shards.values() for path in paths}
    first = schemas[shards["train"][0]]
    image = _choose("image", image_column, first.image_columns, first.columns, root)
    columns = _label_columns(shards["train"][0], first, label_column, labelling, root, warnings)
    label, labelling = listed(columns), labelling.told(headings=columns)
    check_size(root, list(schemas), [image, *columns], ADVICE)

    def names_in(path: Path) -> list[str] | None:
        listed_classes = schemas[path].listed_classes if labelling.takes_lists else {}
        return (
            (schemas[path].classes | listed_classes).get(label)
            if labelling.are_classes or labelling.takes_lists
            else None
        )

    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    decoding = Decoding(channels, value_range, colour_profiles)
    images, labels, digests = {}, {}, {}
    for split, paths in shards.items():
        if lacking := [path for path in paths if not {*columns} <= {*schemas[path].columns}]:
            if split == "train":
                raise UserError(f"{lacking[0]} has no column {label}, as the other training files do. Move it away.")
            warnings.append(f"Passed over the {split} split: {lacking[0]} has no column {label}.")
            continue
        tables = [read_columns(path, image, columns, ADVICE) for path in paths if schemas[path].rows]
        tables = [replace(table, classes=names_in(table.path)) for table in tables]
        if not tables:
            raise UserError(f"{paths[0]} has no rows. {ADVICE}")
        if labelling.are_classes:
            tables = list(map(_with_lists_as_text, tables))
            if check_labels and split == "train" and not known_classes and label not in first.classes:
                check_classes((_text(each) for table in tables for each in table.labels), label, root, warnings)
        labels[split] = [each for table in tables for each in _labels(table, split, labelling)]
        key = f"parquet {' '.join(file_digest(path, 'sha256') for path in paths)}, {image}, {decoding.key}"
        encoded = TableImages(tables, decoding, key)
        if split == "train":
            warnings += survey_pixels(encoded, encoded.encoded, decoding, key)
        images[split], cache_warnings = decoded_cache.apply(encoded, f"{key}, decoder {DECODER_VERSION}", split)
        digests[split] = encoded.digests()
        warnings += cache_warnings
    names = columns if len(columns) > 1 else names_in(shards["train"][0])
    data = labelled_data(images, labels, names, str(root), warnings, labelling)
    splits = {name: replace(split, digests=digests[name]) for name, split in data.splits.items()}
    details = {**decoded_cache.details, **decoding.details, "columns": {"image": image, "label": label}}
    return Data.of(data.classes, splits, data.source, data.warnings, **details)


def _find_shards(root: Path, warnings: list[str]) -> dict[str, list[Path]]:
    if root.is_file():
        return {"train": [root]}
    found = sorted(path for path in root.rglob("*.parquet") if "/." not in f"/{path.relative_to(root).as_posix()}")
    if not found:
        state = "has no .parquet files" if root.exists() else "does not exist"
        raise UserError(f"{root} {state}. Set dataset.root to a Parquet file, or to a folder of them.")
    shards = defaultdict(list)
    for path in found:
        words = SPLIT_WORD.findall(path.relative_to(root).as_posix())
        shards[SPLIT_OF[words[-1].lower()] if words else ""].append(path)
    if list(shards) == [""]:
        shards["train"] = shards.pop("")
    if others := shards.pop("", None):
        warnings.append(f"Passed over files that are not train, val or test: {listed(path.name for path in others)}.")
    if "train" not in shards:
        raise UserError(f"No Parquet file in {root} has train in its name. Set dataset.root to the file to train on.")
    for split, paths in shards.items():
        if len(folders := sorted({path.parent for path in paths})) > 1:
            raise UserError(f"There are {split} files in {listed(folders)}. Set dataset.root to one version's folder.")
        if (total := re.search(r"-of-(\d+)", paths[0].name)) and int(total[1]) != len(paths):
            warnings.append(f"Found {len(paths):,} {split} files, where {paths[0].name} speaks of {int(total[1]):,}.")
    return {split: shards[split] for split in ("train", "val", "test") if split in shards}


def _label_columns(
    path: Path, first: Survey, choice: str | list[str], labelling: Labelling, root: Path, warnings: list[str]
) -> list[str]:
    usual = [name for name in first.columns if any(re.fullmatch(each, plain(name)) for each in USUAL_NAMES["label"])]
    usual = list(first.listed_classes if labelling.takes_lists else ()) or list(first.classes) or usual
    if choice == "auto" and not labelling.are_classes:
        cells = {name: each for name, each in first_cells(path, ADVICE).items() if name not in first.classes}
        if chosen := labelling.choose(cells, usual):
            warnings.append(f"{root}: took {listed(chosen)} for the labels. dataset.label_column chooses them.")
            return chosen
    choices = [choice] if isinstance(choice, str) else list(dict.fromkeys(choice))
    if labelling.are_classes and len(choices) > 1:
        raise UserError(
            "dataset.label_column names several columns. Name one, or set objective=multilabel or regression."
        )
    try:
        return [_choose("label", each, usual, first.columns, root) for each in choices]
    except UserError as error:
        if choice != "auto" or not labelling.are_classes or usual:
            raise
        cells = {name: each for name, each in first_cells(path, ADVICE).items() if not is_bookkeeping(name)}
        raise UserError(f"{error}{other_objective(list(cells.values()))}") from error


def _choose(role: str, choice: str, candidates: list[str], columns: list[str], root: Path) -> str:
    if choice in columns:
        return choice
    if choice == "auto" and len(candidates) == 1:
        return candidates[0]
    problem = f"Cannot tell which column of {root} holds the {role}"
    if choice != "auto":
        problem = f"dataset.{role}_column={choice}: {root} has no such column"
    raise UserError(f"{problem}. Its columns are {listed(columns, 30)}. Set dataset.{role}_column to one of them.")


def _with_lists_as_text(table: ImageTable) -> ImageTable:
    """Lists of tags, as a table's cell would hold them. One-hot rows and lists of one are left to the labelling."""
    if not all(isinstance(row, np.ndarray) for row in table.labels):
        return table
    lengths = set(map(len, table.labels))
    if lengths == {1} or (len(lengths) == 1 and all(set(row) <= {0, 1} and row.sum() == 1 for row in table.labels)):
        return table
    return replace(table, labels=np.array([str(row.tolist()) for row in table.labels], object))


def _text(label: Any) -> str:
    return "" if isinstance(label, np.ndarray) else str(label).removesuffix(".0")


def _labels(table: ImageTable, split: str, labelling: Labelling) -> list[Any]:
    try:
        labels = labelling.plain(table.labels.tolist(), split)
        return labelling.named(labels, table.classes, split) if table.classes else labels
    except UserError as error:
        raise UserError(f"{table.path}: {error}") from error
