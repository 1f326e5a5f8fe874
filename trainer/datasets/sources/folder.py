"""Images in a folder for each class, with or without split folders above them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from trainer.datasets.base import Data
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.images.decode import Decoding, ValueRangeSetting
from trainer.datasets.images.labelled_files import load_files
from trainer.datasets.readers import reader
from trainer.datasets.sources.folder_scan import scan_folder


@reader
def load_folder(
    root: Path,
    channels: PositiveInt = 3,
    skip_unreadable: bool = False,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
    value_range: ValueRangeSetting = None,
    colour_profiles: bool = False,
    infer_layout: bool = False,
    label_pattern: str | None = None,
    known_classes: Sequence[str] = (),
    decode_size: PositiveInt | None = None,
) -> Data:
    scan = scan_folder(root, infer_layout, label_pattern, known_classes)
    decoding = Decoding(channels, value_range, colour_profiles, decode_size)
    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    splits, details = load_files(scan.splits, scan.classes, decoding, skip_unreadable, decoded_cache, scan.warnings)
    if "train" not in splits:  # data to evaluate on may have no training images
        other = next(iter(splits.values()))
        splits["train"] = replace(other, rows=other.rows[:0])
    return Data.of(scan.classes, splits, str(scan.root), scan.warnings, **details, passed_over=scan.passed_over)
