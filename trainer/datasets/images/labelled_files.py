"""From the files that a reader has listed to splits of decoded images."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.datasets.base import Digests, Indices, Split
from trainer.datasets.cache.decoded import DecodedCache
from trainer.datasets.cache.format import CachedImages
from trainer.datasets.images.decode import HEIC_EXTENSIONS, Decoding, UnreadableImage
from trainer.datasets.images.files import FileImages, PathArray
from trainer.datasets.images.survey import survey_pixels
from trainer.errors import UserError


@dataclass(frozen=True)
class LabelledFiles:
    paths: PathArray
    labels: Indices
    groups: Indices | None = None
    group_digests: Digests | None = None


def load_files(
    listed: dict[str, LabelledFiles],
    classes: list[str],
    decoding: Decoding,
    skip_unreadable: bool,
    decoded_cache: DecodedCache,
    warnings: list[str],
) -> tuple[dict[str, Split], dict[str, Any]]:
    """The splits, and the details to record with the run."""
    advice = "" if skip_unreadable else "To pass over such files, set dataset.skip_unreadable=true in a new run."
    splits: dict[str, Split] = {}
    skipped: dict[str, int] = {}
    for name, found in listed.items():
        files, kept = FileImages(found.paths, decoding, advice), np.ones(len(found.paths), bool)
        if skip_unreadable and (problems := files.unreadable()):
            skipped[name] = len(problems)
            first = next(iter(problems.values()))
            warnings.append(f"Skipped {len(problems):,} of {len(files):,} {name} images. The first: {first}")
            files = FileImages((path for row, path in enumerate(files.paths) if row not in problems), decoding)
            kept[list(problems)] = False
            _check_what_is_left(name, found.labels[kept], classes, first)
        _try_one_heic(files)
        if name == "train" or "train" not in listed:
            warnings += survey_pixels(files, files.encoded, decoding, files.cache_key)
        images, cache_warnings = decoded_cache.apply(files, files.cache_key, name)
        warnings += cache_warnings
        if not isinstance(images, CachedImages):
            with suppress(UnreadableImage):  # said when it is read
                files.fingerprint()  # from here on, a file that changes is noticed
        groups = None if found.groups is None else found.groups[kept]
        group_digests = None if found.group_digests is None else found.group_digests[kept]
        splits[name] = Split.whole(images, found.labels[kept], groups, files.digests(), group_digests)
    return splits, {**decoded_cache.details, **decoding.details, "skipped_unreadable": skipped}


def _check_what_is_left(split: str, labels: Indices, classes: list[str], first_problem: str) -> None:
    if not len(labels):
        raise UserError(f"None of the {split} images can be read. {first_problem}")
    are_classes = labels.ndim == 1 and labels.dtype.kind == "i"
    if split == "train" and are_classes and len(lost := np.setdiff1d(np.arange(len(classes)), labels)):
        raise UserError(f"No training image of the class {classes[lost[0]]} can be read. Replace or remove them.")


def _try_one_heic(files: FileImages) -> None:
    """Report a missing HEIC decoder now, not when an epoch reaches the first such photo."""
    if (row := files.paths.first_ending_in(HEIC_EXTENSIONS)) is not None:
        files.read(row)
