"""Images in a folder for each class, with or without split folders above them."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from trainer.datasets.base import Data, Indices, Split
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.images.decode import HEIC_EXTENSIONS
from trainer.datasets.images.files import FileImages
from trainer.datasets.readers import reader
from trainer.datasets.sources.folder_scan import LabelledFiles, scan_folder
from trainer.errors import UserError


@reader
def load_folder(
    root: Path,
    channels: Literal[1, 3] = 3,
    skip_unreadable: bool = False,
    cache: CacheMode = "auto",
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB,
    downscale: PositiveInt | None = None,
) -> Data:
    scan = scan_folder(root)
    decoded_cache = DecodedCache(cache, cache_limit_gb, downscale)
    splits, details = load_files(scan.splits, scan.classes, channels, skip_unreadable, decoded_cache, scan.warnings)
    return Data.of(scan.classes, splits, str(scan.root), scan.warnings, **details, passed_over=scan.passed_over)


def load_files(
    listed: dict[str, LabelledFiles],
    classes: list[str],
    channels: int,
    skip_unreadable: bool,
    decoded_cache: DecodedCache,
    warnings: list[str],
) -> tuple[dict[str, Split], dict[str, Any]]:
    """The splits, and the details to record with the run."""
    advice = "" if skip_unreadable else "To pass over such files, set dataset.skip_unreadable=true."
    splits: dict[str, Split] = {}
    skipped: dict[str, int] = {}
    for name, found in listed.items():
        files, labels, groups = FileImages(found.paths, channels, advice), found.labels, found.groups
        if skip_unreadable and (problems := files.unreadable()):
            skipped[name] = len(problems)
            first = next(iter(problems.values()))
            warnings.append(f"Skipped {len(problems):,} of {len(files):,} {name} images. The first: {first}")
            files = FileImages((path for row, path in enumerate(files.paths) if row not in problems), channels)
            labels = np.delete(labels, list(problems))
            groups = None if groups is None else np.delete(groups, list(problems))
            _check_what_is_left(name, labels, classes, first)
        _try_one_heic(files)
        images, cache_warnings = decoded_cache.apply(files, files.cache_key, name)
        warnings += cache_warnings
        splits[name] = Split.whole(images, labels, groups)
    return splits, {**decoded_cache.details, "skipped_unreadable": skipped}


def _check_what_is_left(split: str, labels: Indices, classes: list[str], first_problem: str) -> None:
    if not len(labels):
        raise UserError(f"None of the {split} images can be read. {first_problem}")
    if split == "train" and len(lost := np.setdiff1d(np.arange(len(classes)), labels)):
        raise UserError(f"No training image of the class {classes[lost[0]]} can be read. Replace or remove them.")


def _try_one_heic(files: FileImages) -> None:
    """Report a missing HEIC decoder now, not when an epoch reaches the first such photo."""
    if (row := files.paths.first_ending_in(HEIC_EXTENSIONS)) is not None:
        files.read(row)
