"""From the files that a reader has listed to decoded images."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Images, Labels
from trainer.datasets.cache.format import CachedImages
from trainer.datasets.images.decode import HEIC_EXTENSIONS, UnreadableImage
from trainer.datasets.images.files import FileImages
from trainer.datasets.options import ImageOptions
from trainer.errors import UserError


def open_files(files: FileImages, options: ImageOptions, split: str, warnings: list[str], *, survey: bool) -> Images:
    """Return the files' images, downscaled and cached as `options` say."""
    if (row := files.paths.first_ending_in(HEIC_EXTENSIONS)) is not None:
        files.read(row)  # reports a missing HEIC decoder now, not when an epoch reaches the first such photo
    images = options.apply(files, split, warnings, survey=survey)
    if not isinstance(images, CachedImages):
        with suppress(UnreadableImage):  # said when it is read
            files.fingerprint()  # from here on, a file that changes is noticed
    return images


def readable(
    files: FileImages, labels: Labels, classes: list[str], split: str, warnings: list[str]
) -> NDArray[np.bool_]:
    """Return a mask of the files that can be decoded."""
    kept = np.ones(len(files), bool)
    if not (problems := files.unreadable()):
        return kept
    kept[list(problems)], first = False, next(iter(problems.values()))
    warnings.append(f"Skipped {len(problems):,} of {len(files):,} {split} images. The first: {first}")
    if not kept.any():
        raise UserError(f"None of the {split} images can be read. {first}")
    are_classes = labels.ndim == 1 and labels.dtype.kind == "i"
    if split == "train" and are_classes and len(lost := np.setdiff1d(np.arange(len(classes)), labels[kept])):
        raise UserError(f"No training image of the class {classes[lost[0]]} can be read. Replace or remove them.")
    return kept
