"""Arrays, tensors and Datasets that are handed over as Python objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import TensorDataset

from trainer.datasets.assembly import assemble
from trainer.datasets.base import ArrayImages, Data, Images
from trainer.datasets.labels import Labelling, as_array
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.readers import reader
from trainer.datasets.sources.pixels import Layout, RangeChoice, as_pixels, chosen_range
from trainer.datasets.sources.torch_dataset import UserImages, class_names, image_array, is_map_style, listed_files
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError


def from_objects(
    splits: Mapping[str, Any],
    classes: Sequence[Any] | None,
    layout: Layout,
    source: str,
    labelling: Labelling = CLASSES,
    value_range: RangeChoice = None,
) -> Data:
    """Make data of splits that are each a pair of images and labels, or a map-style Dataset."""
    warnings: list[str] = []
    details: dict[str, Any] = {}
    arrays, labels = {}, {}
    images: dict[str, Images] = {}
    names = None if classes is None else [str(name) for name in classes]
    for split, given in splits.items():  # the first decides the value range
        pair = given.tensors if type(given) is TensorDataset else given
        if _is_pair(pair):
            arrays[split], labels[split] = _stacked(pair[0], split), labelling.plain(pair[1], split)
            value_range, found = chosen_range(value_range, arrays[split], warnings)
        elif is_map_style(given) and not isinstance(given, np.ndarray | Tensor):
            images[split] = wrapped = UserImages(given, split, layout, labelling, value_range, warnings)
            labels[split], value_range, found = wrapped.labels(), wrapped.value_range, wrapped.details
            if wrapped.scale.warning and split == "train":
                warnings.append(wrapped.scale.warning)
            if classes is None and (own := class_names(given)) and (split == "train" or names):
                names = names or own
                labels[split] = labelling.named(labels[split], own, split)
        else:
            raise UserError(
                f"The {split} data is a {type(given).__name__}. Give a pair (images, labels) of arrays or tensors, "
                "or a Dataset with __len__ and __getitem__."
            )
        details |= found
    if arrays:
        pixels = as_pixels(arrays, layout, warnings, value_range)  # type: ignore[arg-type]
        images |= {split: ArrayImages(each) for split, each in pixels.items()}
    rows = {
        split: Rows(images[split], labels[split], are_plain=True, **listed_files(splits[split])) for split in splits
    }
    return assemble(Manifest(rows, source, warnings, names, details=details), labelling)


@reader
def ask_for_data(layout: Layout = "auto", value_range: RangeChoice = None, labelling: Labelling = CLASSES) -> Data:
    """The target of `dataset=given`, which is reached only when nothing was given."""
    raise UserError(
        "dataset=given takes its data from Python, as in trainer.fit(config, train=(images, labels)). "
        "Pass the data that way, or choose another dataset, such as dataset=arrays dataset.file=PATH"
    )


def _is_pair(given: Any) -> bool:
    """Tell a pair of images and labels from a list of two (image, label) items."""
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    return not isinstance(given[0], tuple | Mapping) and hasattr(given[1], "__len__")


def _stacked(images: Any, split: str) -> np.ndarray:
    try:
        return np.stack([image_array(each) for each in images]) if isinstance(images, list) else as_array(images)
    except ValueError as error:
        raise UserError(
            f"The {split} images do not form one array ({error}). For mixed sizes, give list(zip(images, labels))."
        ) from error
