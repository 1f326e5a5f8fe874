"""A user's map-style Dataset as `Images`, with its labels and class names."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from trainer.console import progress_bar
from trainer.datasets.base import Images, Pixels
from trainer.datasets.images.decode import viewed_pixels
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.stored import Stored
from trainer.datasets.labels import Labelling, as_array
from trainer.datasets.sources.pixels import Layout, RangeChoice, ValueRange, channels_last, chosen_range
from trainer.errors import TrainerError, UserError
from trainer.seeding import host_generators_restored, seed_host

PROBED_ITEMS = 16

_IMAGE_KEYS = ("image", "img", "pixel_values", "x")
_LABEL_KEYS = ("label", "labels", "target", "y")
_LABEL_ATTRIBUTES = ("targets", "labels", "_labels", "y")


def is_map_style(dataset: Any) -> bool:
    sized = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    return sized and not isinstance(dataset, IterableDataset | str | bytes | Mapping)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make user code draw the same numbers in every rank and run, without moving the caller's generators."""
    with host_generators_restored():
        seed_host(seed)
        yield


class UserImages(Images):
    """A Dataset's images. A few are read at once, to learn the channels and the range of them all."""

    runs_user_code = True

    def __init__(
        self, dataset: Any, split: str, layout: Layout, labelling: Labelling, choice: RangeChoice, warnings: list[str]
    ) -> None:
        if not len(dataset):
            raise UserError(f"The {split} data set, a {type(dataset).__name__}, is empty.")
        self.dataset, self.split, self.layout, self._labelling = dataset, split, layout, labelling
        self.namer = partial(_item_name, split)
        self._stated: np.ndarray | None = None
        self._probed = sorted(set(np.linspace(0, len(dataset) - 1, PROBED_ITEMS, dtype=int).tolist()))
        self.value_range = choice
        values = np.concatenate(self._probe(), axis=None)[None] if choice == "auto" else None
        self.value_range, self.details = chosen_range(choice, values, warnings)
        probes = self._probe()
        self.channels = max(each.shape[2] for each in probes)
        self.scale = ValueRange.of(probes)
        # Items with randomness that no seed reaches cannot tell whether the data has changed.
        repeatable = _checksum(probes) == _checksum(self._probe())
        self._fingerprint = f"{len(dataset)} items:{_checksum(probes) if repeatable else 'random'}"

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, row: int) -> Pixels:
        image, label = self._item(row)
        if self._stated is not None and np.any(self._labelling.plain([label], self.split)[0] != self._stated[row]):
            raise UserError(
                f"The {self.name(row)} has the label {label}, and the data set's list of labels says "
                f"{self._stated[row]}. Make them agree."
            )
        array = self._array(image, row)
        if array.shape[2] == 1:
            array = array.repeat(self.channels, 2)
        if array.shape[2] != self.channels:
            raise UserError(
                f"The {self.name(row)} has {array.shape[2]} channels and others have {self.channels}. "
                "Convert them all to one mode."
            )
        if self.scale.eight_bit and array.dtype != np.uint8 and not 0 <= array.min() <= array.max() <= self.scale.white:
            raise UserError(
                f"The {self.name(row)} runs from {array.min():g} to {array.max():g}, and others from 0 to "
                f"{self.scale.white:g}. Give them all one range."
            )
        return self.scale.apply(array)

    def fingerprint(self) -> str:
        return self._fingerprint

    def labels(self) -> list[Any]:
        """Return the data set's own list of labels if it agrees with the items, or else read every item's."""
        with seeded(0):
            probed = self._labelling.plain([self._item(row)[1] for row in self._probed], self.split)
            stated = _stated(self.dataset, partial(_own_labels, labelling=self._labelling))
            if stated is not None and [stated[row] for row in self._probed] == probed:
                self._stated = np.array(stated) if self._labelling.are_classes else np.fromiter(stated, object)
                return stated
            found = []
            with progress_bar(f"Reading the labels of {len(self):,} {self.split} items", len(self)) as advance:
                for row in range(len(self)):
                    found.append(self._item(row)[1])
                    advance(1)
        return self._labelling.plain(found, self.split)

    def _probe(self) -> list[Pixels]:
        with seeded(0):
            return [self._array(self._item(row)[0], row).copy() for row in self._probed]

    def _item(self, row: int) -> tuple[Any, Any]:
        try:
            item = self.dataset[row]
        except (TrainerError, MemoryError):
            raise
        except Exception as error:
            raise UserError(f"Reading {self.name(row)} failed with {type(error).__name__}: {error}") from error
        if isinstance(item, Mapping):
            item = [item[key] for keys in (_IMAGE_KEYS, _LABEL_KEYS) for key in [k for k in keys if k in item][:1]]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise UserError(f"The {self.name(row)} must be (image, label), or a dict with the keys image and label.")
        return item[0], as_array(item[1]).tolist()

    def _array(self, image: Any, row: int) -> Pixels:
        is_deep = isinstance(image, Image.Image) and image.mode.startswith("I;16")
        try:
            array = np.array(image, np.uint16) if is_deep and self.value_range else image_array(image)
        except (OSError, ValueError) as error:  # Pillow decodes only now
            raise UserError(f"Cannot read {self.name(row)}: {error}.") from error
        layout: Layout = "NHWC" if isinstance(image, Image.Image) else self.layout
        array = channels_last(array[None], layout, f"The pixels of {self.name(row)}, as a batch,")[0]
        return Stored(array, None).eight_bits(self.value_range) if self.value_range not in (None, "auto") else array


def image_array(image: Any) -> Pixels:
    """Return an image as an array. NumPy alone would take a palette's indices for grey levels."""
    if isinstance(image, Image.Image):
        return viewed_pixels(image, 1 if Image.getmodebase(image.mode) == "L" else 3)
    return as_array(image)


def class_names(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Subset):
        return class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(class_names, dataset.datasets)
        return first if all(each == first for each in others) else None
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple | np.ndarray):
        return None
    return [str(name) for name in names] or None


def _item_name(split: str, row: int) -> str:
    return f"item {row} of the {split} data set"


def listed_files(dataset: Any) -> dict[str, Any]:
    """Return the paths and the digests of the files that a data set lists, as `ImageFolder` does."""
    files = FileImages(_stated(dataset, _own_files) or (), 3)
    return {"paths": files.paths, "digests": files.digests()} if files else {}


def _stated(dataset: Any, own: Callable[[Any], list[Any] | None]) -> list[Any] | None:
    """Return a value for each item, from the `own` list of the data sets that this one is made of."""
    if isinstance(dataset, Subset):
        whole = _stated(dataset.dataset, own)
        return whole and [whole[int(index)] for index in dataset.indices]
    if isinstance(dataset, ConcatDataset):
        parts = [_stated(part, own) or [] for part in dataset.datasets]
        return [value for part in parts for value in part] if all(parts) else None
    return own(dataset)


def _own_files(dataset: Any) -> list[str] | None:
    with suppress(AttributeError, LookupError, TypeError):  # absent, or something else by that name
        paths = [os.path.abspath(sample[0]) for sample in dataset.samples]  # noqa: PTH100 (a Path each is slow)
        if len(paths) == len(dataset) and Path(paths[0]).is_file():
            return paths
    return None


def _own_labels(dataset: Any, labelling: Labelling) -> list[Any] | None:
    if getattr(dataset, "target_transform", None):
        return None
    for attribute in _LABEL_ATTRIBUTES:
        values: Any = getattr(dataset, attribute, None)
        try:
            if len(values) == len(dataset):
                return labelling.plain(values, attribute)
        except (TypeError, UserError):  # absent, or something else by that name
            continue
    return None


def _checksum(arrays: list[Pixels]) -> str:
    return f"{zlib.crc32(b''.join(array.tobytes() for array in arrays)):08x}"
