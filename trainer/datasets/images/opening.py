"""From the files that a reader has listed to decoded images."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Images, Labels
from trainer.datasets.cache.format import CachedImages
from trainer.datasets.images.decode import HEIC_EXTENSIONS, UnreadableImage
from trainer.datasets.images.files import FileImages, PathArray
from trainer.datasets.options import ImageOptions
from trainer.errors import UserError

ADVICE = "To pass over such files, set dataset.skip_unreadable=true in a new run."


def open_files(
    paths: PathArray, options: ImageOptions, split: str, warnings: list[str], *, survey: bool
) -> tuple[Images, FileImages]:
    """Return the images, downscaled and cached as `options` say, and the files behind them."""
    files = FileImages(paths, options.decoding, ADVICE)
    if (row := paths.first_ending_in(HEIC_EXTENSIONS)) is not None:
        files.read(row)  # reports a missing HEIC decoder now, not when an epoch reaches the first such photo
    images = options.apply(files, split, warnings, survey=survey)
    if not isinstance(images, CachedImages):
        with suppress(UnreadableImage):  # said when it is read
            files.fingerprint()  # from here on, a file that changes is noticed
    return images, files


def readable(
    paths: PathArray, labels: Labels, classes: list[str], split: str, options: ImageOptions, warnings: list[str]
) -> tuple[PathArray, NDArray[np.bool_]]:
    """Return the files that can be decoded, and a mask of their rows."""
    kept = np.ones(len(paths), bool)
    if not (problems := FileImages(paths, options.decoding).unreadable()):
        return paths, kept
    kept[list(problems)], first = False, next(iter(problems.values()))
    warnings.append(f"Skipped {len(problems):,} of {len(paths):,} {split} images. The first: {first}")
    if not kept.any():
        raise UserError(f"None of the {split} images can be read. {first}")
    are_classes = labels.ndim == 1 and labels.dtype.kind == "i"
    if split == "train" and are_classes and len(lost := np.setdiff1d(np.arange(len(classes)), labels[kept])):
        raise UserError(f"No training image of the class {classes[lost[0]]} can be read. Replace or remove them.")
    return PathArray(path for row, path in enumerate(paths) if row not in problems), kept
