"""Images in a folder for each class, with or without split folders above them."""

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
) -> Data:
    scan = scan_folder(root)
    decoding = Decoding(channels, value_range, colour_profiles)
    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    splits, details = load_files(scan.splits, scan.classes, decoding, skip_unreadable, decoded_cache, scan.warnings)
    return Data.of(scan.classes, splits, str(scan.root), scan.warnings, **details, passed_over=scan.passed_over)
