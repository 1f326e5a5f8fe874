"""Reads the labels of tar or Parquet shards, and leaves their images where they are."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from trainer.config.paths import located, refuse_credentials
from trainer.datasets.base import Data
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.cache.store import GB, NoRoom
from trainer.datasets.cache.values import remembered
from trainer.datasets.images.decode import Decoding, ValueRangeSetting
from trainer.datasets.images.survey import survey_pixels
from trainer.datasets.labels import CLASSES, Labelling, for_known_classes
from trainer.datasets.readers import reader
from trainer.datasets.sources.shard_columns import LabelChoice, LabelColumns, Survey
from trainer.datasets.sources.shards.finding import TAR, find_shards
from trainer.datasets.sources.shards.hub import open_storage
from trainer.datasets.sources.shards.images import FirstImages, ShardImages
from trainer.datasets.sources.shards.indexes import INDEX_VERSION, indexes_of
from trainer.datasets.sources.shards.parquet import ParquetShard
from trainer.datasets.sources.shards.shard import Shard
from trainer.datasets.sources.shards.storage import File
from trainer.datasets.sources.shards.tar import TarShard
from trainer.errors import UserError

MB = 10**6
FEWEST_MIXED_BLOCKS = 8
MOST_SHARD_WARNINGS = 3


@reader
def load_shards(
    root: str | Path,
    image_column: str = "auto",
    label_column: LabelChoice = "auto",
    check_labels: bool = True,
    channels: PositiveInt = 3,
    value_range: ValueRangeSetting = None,
    colour_profiles: bool = True,
    decode_size: PositiveInt | None = None,
    shuffle_mb: PositiveFloat = 256,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
    timeout: PositiveFloat = 120,
    labelling: Labelling = CLASSES,
    known_classes: Sequence[str] = (),
    merge_configs: bool = True,
) -> Data:
    refuse_credentials("dataset.root", root)
    root, warnings = located(root), list[str]()
    storage = open_storage(root, timeout)
    suffix, paths = find_shards(storage, warnings, merge_configs=merge_configs)
    kind: type[Shard] = TarShard if suffix == TAR else ParquetShard
    files = {split: storage.files(each) for split, each in paths.items()}

    first, cells = _survey(kind, files["train"][0])
    image = kind.image_column(first, image_column, root)
    labelling, choice = for_known_classes(labelling, known_classes), kind.label_choice(first, label_column)
    columns = LabelColumns(
        first, lambda: cells, choice, labelling, root, warnings, check=check_labels and not known_classes
    )

    decoding = Decoding(channels, value_range, colour_profiles, decode_size)
    shrinking = DecodedCache(False, downscale=downscale)
    images, digests = {}, {}
    for split, own in files.items():
        if not columns.are_in({own[0].name: _survey(kind, own[0])[0]}, split):
            continue
        make, shards, found = partial(kind.make_index, image=image, labels=columns.columns), [], []
        for file, index in zip(own, indexes_of(own, make, f"{image}, {columns.columns}", split), strict=True):
            if len(index):
                shards.append(kind(file, index))
                found.append(shards[-1].labels(index, columns.columns))
        if not shards:
            raise UserError(f"{own[0].name} has no rows. Fetch or write it again.")
        if not columns.add(found, split):
            continue
        warnings += [each for shard in shards for each in shard.warnings][:MOST_SHARD_WARNINGS]
        encoded = ShardImages(shards, decoding, round(shuffle_mb * MB))
        if cache and not storage.is_local:
            _keep_on_disk(encoded, cache, cache_limit_gb, split)
        if split == "train":
            start = FirstImages(encoded)
            warnings += survey_pixels(start, start.encoded, decoding, start.fingerprint()) + _poor_mixing(encoded)
        images[split], _ = shrinking.apply(encoded, encoded.fingerprint(), split)
        known = [shard.digests for shard in shards if shard.digests is not None]
        digests[split] = np.concatenate(known) if known else None

    return columns.data(images, digests, image, **shrinking.details, **decoding.details)


def _survey(kind: type[Shard], file: File) -> tuple[Survey, dict[str, list[str]]]:
    def look() -> tuple[dict[str, object], dict[str, list[str]]]:
        survey, cells = kind.survey(file)
        return asdict(survey), cells

    fields, cells = remembered(f"columns of {file.key}, version {INDEX_VERSION}", look)
    return Survey(**fields), cells  # type: ignore[arg-type]


def _keep_on_disk(images: ShardImages, mode: CacheMode, limit_gb: float, split: str) -> None:
    try:
        images.keep_on_disk(limit_gb * GB)
    except (NoRoom, OSError) as error:
        if mode is True:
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
