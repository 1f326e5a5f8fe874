"""What is known of a published data set, and what it takes to read one way of storing it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from trainer.datasets.base import Data, Indices, Split
from trainer.datasets.split_names import plain


class NotThisData(Exception):
    """A folder holds another data set, or only part of this one. The search goes on, and reports this if it fails."""


@dataclass(frozen=True)
class Published:
    title: str
    classes: list[str]
    shape: tuple[int, int, int]  # height, width, channels
    digests: Collection[str]  # of the official files, unpacked
    label_key: str = "label"
    twin: str | None = None  # the title of a data set with the same file names, image size and class count

    def data(self, place: Path, splits: dict[str, Split], *, official: bool) -> Data:
        """Return the splits as this data set, or as a copy of it if their files have other checksums."""
        note = f"The files in {place} are a copy, as they do not have the checksums of the official {self.title} files."
        return Data.of(list(self.classes), splits, str(place), [] if official else [note], copy=not official)

    def labels_for(self, names: Sequence[str], place: Path) -> Indices:
        """Return the official label of each class name, however it is spelt. A name may also be the label itself."""
        numbers = [int(found[0]) for name in names if (found := re.match(r"\d+", name))]
        if len(names) == len(numbers) and sorted(numbers) == list(range(len(self.classes))):
            # Bare numbers are what the digits of MNIST are called, so its twin needs the path to vouch for them.
            if self.twin is None or self.classes[0].isdigit() or plain(self.title) in plain(str(place.resolve())):
                return np.array(numbers, np.int64)
            raise NotThisData(f"{place} has numbered classes, like {self.twin}, and its path does not say {self.title}")
        unclaimed = {plain(name): label for label, name in enumerate(self.classes)}
        labels = [unclaimed.pop(plain(name), None) for name in names]
        mostly_exact = labels.count(None) * 2 < len(labels)
        for position, name in enumerate(names):
            if labels[position] is None:
                # Copies in wide use differ in a name or two: "cra" for "crab", "plane" for "airplane".
                if not (mostly_exact and (near := get_close_matches(plain(name), unclaimed, n=1))):
                    raise NotThisData(f"{place} has the class {name!r}, which {self.title} has not")
                labels[position] = unclaimed.pop(near[0])
        return np.array(labels, np.int64)

    def require_shape(self, shape: Sequence[int], place: Path) -> None:
        if tuple(shape[:2]) != self.shape[:2]:
            found, expected = (f"{height}×{width}" for height, width, *_ in (shape, self.shape))
            raise NotThisData(f"{place} holds images of {found} pixels, and those of {self.title} have {expected}")


# Reads the data set from one folder. None means that the folder has nothing stored in that way.
FormReader = Callable[[Path, Published], Data | None]


def complete(place: Path, files: dict[str, Path | None]) -> list[Path]:
    """Return the files if all were found, and nothing if none was. Only some of them are refused."""
    missing = [name for name, path in files.items() if path is None]
    if 0 < len(missing) < len(files):
        raise NotThisData(f"{place} lacks {', '.join(missing)}")
    return [path for path in files.values() if path is not None]


def first_file(place: Path, *names: str) -> Path | None:
    return next((place / name for name in names if (place / name).is_file()), None)


def checked_labels(values: Any, images: int, classes: int) -> Indices:
    """Return `values` as labels, or raise a ValueError that says why they are not."""
    labels = np.asarray(values)
    if labels.shape != (images,):
        raise ValueError(f"it has {labels.size:,} labels for {images:,} images")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"its labels are not all whole numbers from 0 to {classes - 1}")
    return labels.astype(np.int64)
