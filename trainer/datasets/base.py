"""What every data source hands over: images, labels and class names."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.datasets.blocks import Blocks

if TYPE_CHECKING:
    from trainer.datasets.images.files import FileImages, PathArray

# Height × width × channels, after a leading image axis where there is one. uint8, or float32 that is already scaled.
Pixels = NDArray[Any]
Indices = NDArray[np.int64]
# A row for each image, in the form that the objective's `Labelling` gives. For classes, their numbers.
Labels = NDArray[Any]
Namer = Callable[[int], str]
Digests = NDArray[np.uint64]


def digests_of(contents: Iterable[Any]) -> Digests:
    """Return a number for each buffer, which is the same on every machine and in every release."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64)


def name_digests(names: NDArray[np.object_]) -> Digests:
    """Return a number for each name, whatever its case, and 0 for an empty one."""
    return digests_of(name.casefold().encode(errors="replace") for name in names) * (names != "")


class Images(ABC):
    """Numbered images with the same channels. They pickle, so that spawned workers can read them."""

    channels: int
    # User code may draw from global generators, so it is seeded for each sample and never run in threads.
    runs_user_code = False
    # From a row to how a user would find the image. It pickles and holds no pixels, so a copy of them can keep it.
    namer: Namer | None = None
    # Where images are fetched in blocks of neighbouring rows, so that reading them in any order would be slow.
    blocks: Blocks | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, row: int) -> Pixels:
        """Return one image. It may be a view of stored data, so the caller must not write to it."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a text that changes when the images do, and not when they merely move to another folder."""

    def name(self, row: int) -> str:
        return self.namer(row) if self.namer else f"image {row}"


class ArrayImages(Images):
    """Images of one size in one C-contiguous array, in memory or mapped. Whole batches are gathered from it."""

    def __init__(self, pixels: Pixels, namer: Namer | None = None) -> None:
        self.pixels, self.namer = pixels, namer
        self.channels = pixels.shape[3]

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, row: int) -> Pixels:
        return self.pixels[row]

    def fingerprint(self) -> str:
        return f"{self.pixels.shape}:{zlib.crc32(self.pixels.data):08x}"


@dataclass(frozen=True)
class Split:
    """The chosen `rows` of `images`, so that holding out validation data copies nothing."""

    images: Images
    labels: Labels  # one for each row of `images`, chosen or not
    rows: Indices
    groups: Indices | None = None  # like `labels`; rows with the same number are held out together
    strata: Indices | None = None  # like `labels`; what holding out and balancing keep even, if not the labels
    digests: Digests | None = None  # like `labels`; of each image's content, whatever its name, label or position
    group_digests: Digests | None = None  # like `labels`; of each row's group name, or 0 where it has none
    group_names: NDArray[np.object_] | None = None  # like `labels`
    sketches: NDArray[np.void] | None = None  # like `labels`
    # What may tell whose image a row is, each like `labels`.
    paths: "PathArray | Sequence[str]" = ()
    columns: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def whole(
        cls, images: Images, labels: Labels, groups: Indices | None = None, digests: Digests | None = None
    ) -> "Split":
        return cls(images, labels, np.arange(len(images), dtype=np.int64), groups, digests=digests)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def chosen_strata(self) -> Indices:
        return (self.labels if self.strata is None else self.strata)[self.rows]

    def all_digests(self) -> Digests | None:
        """Return `digests`, or those of an array's pixels. Images that only a user's code can read have none."""
        if self.digests is None and isinstance(self.images, ArrayImages):
            return digests_of(self.images.pixels)
        return self.digests

    def among(self, digests: Digests | None) -> NDArray[np.bool_]:
        """Return a mask of the chosen rows whose images are known to have one of these digests."""
        if digests is None or (own := self.all_digests()) is None:
            return np.zeros(len(self), bool)
        return np.isin(own[self.rows], digests)


@dataclass(frozen=True)
class Data:
    classes: list[str]
    train: Split
    val: Split | None = None
    test: Split | None = None
    source: str = ""  # where the data was read from, for the start-up summary
    warnings: list[str] = field(default_factory=list)  # shown once and kept in the summary
    details: dict[str, Any] = field(default_factory=dict)  # JSON facts to record with the run, such as downscaling
    # For the run's manifest: each split's image files, or else the name and checksum of each of its shards.
    files: dict[str, "FileImages"] = field(default_factory=dict)
    shards: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, classes: list[str], splits: dict[str, Split], source: str, warnings: list[str], **details: Any
    ) -> "Data":
        return cls(classes, splits["train"], splits.get("val"), splits.get("test"), source, warnings, details)

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that have rows, by name."""
        return {name: each for name, each in (("train", self.train), ("val", self.val), ("test", self.test)) if each}
