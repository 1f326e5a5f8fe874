"""Reads the labels of tar or Parquet shards, and leaves their images where they are."""

from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat

from trainer.config.paths import located, refuse_credentials
from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.base import Digests, Images
from trainer.datasets.cache.store import GB, NoRoom
from trainer.datasets.cache.values import remembered
from trainer.datasets.formats import READ_THE_REST, SMALL_SHARE
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.other_columns import SplitChoice
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, LabelColumns, Schema
from trainer.datasets.sources.shard_names import refuse_held_out
from trainer.datasets.sources.shards.finding import TAR, find_shards, suffix_of
from trainer.datasets.sources.shards.hub import open_storage
from trainer.datasets.sources.shards.images import ShardImages
from trainer.datasets.sources.shards.indexes import INDEX_VERSION, indexes_of
from trainer.datasets.sources.shards.parquet import ParquetShard
from trainer.datasets.sources.shards.shard import Shard
from trainer.datasets.sources.shards.storage import File
from trainer.datasets.sources.shards.tar import TarShard
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError

MB = 10**6
FEWEST_MIXED_BLOCKS = 8
MOST_SHARD_WARNINGS = 3


@reader
@flattened("choice")
@flattened("options")
def load_shards(
    root: str | Path,
    image_column: str = "auto",
    label_column: LabelChoice = "auto",
    merge_configs: bool = False,
    shuffle_mb: PositiveFloat = 256,
    timeout: PositiveFloat = 120,
    labelling: Labelling = CLASSES,
    files: dict[str, list[str]] | None = None,
    rules: ReadingRules = DEFAULT_RULES,
    *,
    choice: SplitChoice,
    options: ImageOptions,
) -> Manifest:
    """List the rows of the shards at `root`, or of each split's `files` if a run has recorded them."""
    refuse_credentials("dataset.root", root)
    root, warnings = located(root), list[str]()
    storage = open_storage(root, timeout)
    paths = find_shards(storage, warnings, files, rules, merge_configs=merge_configs)
    if not (files or labelling.known):
        refuse_held_out(list(paths["train"].values()), root, rules)
    name_of = {path: name for own in paths.values() for name, path in own.items()}
    stored = {split: storage.files(list(own.values())) for split, own in paths.items()}
    kind: type[Shard] = TarShard if suffix_of(stored["train"][0].path) == TAR else ParquetShard

    first = _survey(kind, stored["train"][0])
    image = kind.image_column(first, image_column, root)
    columns = LabelColumns(first, kind.label_choice(first, label_column), labelling, root, warnings)

    def open_images(split: str, parts: list[FileLabels]) -> tuple[Images, Digests | None]:
        shards = [kind(part.source[0], part.source[1], part.kept) for part in parts]
        warnings.extend([each for shard in shards for each in shard.warnings][:MOST_SHARD_WARNINGS])
        encoded = ShardImages(shards, options.decoding, round(shuffle_mb * MB))
        if options.cache and not storage.is_local:
            _keep_on_disk(encoded, options, split)
        images = replace(options, cache=False).apply(encoded, split, warnings, survey=split == "train")
        if split == "train":
            warnings.extend(_poor_mixing(encoded))
        digests = [shard.digests for shard in shards if shard.digests is not None]
        return images, np.concatenate(digests) if digests else None

    found, checksums = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for split, own in stored.items():
        if not columns.are_in({own[0].name: _survey(kind, own[0])}, split):
            continue
        make = partial(kind.make_index, image=image, labels=columns.columns)
        for file, index in zip(own, indexes_of(own, make, f"{image}, {columns.columns}", split), strict=True):
            if (lost := int(index.schema.metadata.get(b"imageless", 0))) > max(1, len(index) * SMALL_SHARE):
                rules.doubt(
                    f"{lost:,} labels in {file.name} have no image in a format that is read. Add those, {READ_THE_REST}"
                )
            if len(index):
                found[split].append((shard := kind(file, index)).labels(index, columns.columns))
                checksums[split][name_of[file.path]] = shard.fingerprint().hex()
        if not found[split]:
            raise UserError(f"{own[0].name} has no rows. Fetch or write it again.")
    splits = columns.rows(found, choice, open_images)
    used = {split: each for split, each in checksums.items() if split in splits}
    return replace(columns.manifest(splits, image, options), shards=used)


def _survey(kind: type[Shard], file: File) -> Schema:
    return Schema(**remembered(f"schema of {file.key}, version {INDEX_VERSION}", lambda: asdict(kind.survey(file))))


def _keep_on_disk(images: ShardImages, options: ImageOptions, split: str) -> None:
    try:
        images.keep_on_disk(options.cache_limit_gb * GB)
    except (NoRoom, OSError) as error:
        if options.cache is True:
            raise UserError(
                f"The {split} shards cannot be cached: {error}. Raise dataset.cache_limit_gb, point XDG_CACHE_HOME "
                "at another disk, or set dataset.cache=false to fetch them in every epoch."
            ) from error


def _poor_mixing(images: ShardImages) -> list[str]:
    blocks = images.blocks
    if blocks.mixed_bytes >= min(FEWEST_MIXED_BLOCKS * blocks.typical_size, blocks.sizes.sum()):
        return []
    return [
        f"The shards can only be read {blocks.typical_size / MB:,.1f} MB at a time, so few parts of them are mixed. "
        f"Set dataset.shuffle_mb={-(-FEWEST_MIXED_BLOCKS * blocks.typical_size // MB)} or more. Parquet files mix "
        "better when written with row_group_size=100."
    ]
