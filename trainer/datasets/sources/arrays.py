"""Images and labels in NumPy's .npz and .npy files."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.config.paths import absolute
from trainer.datasets.base import ArrayImages
from trainer.datasets.damage import check_unpacked_size
from trainer.datasets.formats import way_on
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.numpy_files import Readers, is_npz, open_npz, read_npy
from trainer.datasets.sources.other_columns import Columns, SplitChoice
from trainer.datasets.sources.pixels import Layout, RangeChoice, as_pixels, chosen_range
from trainer.datasets.split_names import SPLITS, first_split_in
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError
from trainer.reporting.text import listed

MAX_NPZ_BYTES = 64 * 2**30
NAMING = "Name them x_train and y_train (or train_images and train_labels), likewise for val and test, or x and y."

_ROLES = {
    "images": re.compile(r"x|images?|imgs?|data|features|arr0"),
    "labels": re.compile(r"y|labels?|targets?|arr1"),
    "classes": re.compile(r"classes|classnames|labelnames|targetnames"),
}
Key = tuple[str, str]  # a split and a role


@reader
@flattened("choice")
def load_arrays(
    file: Path,
    labels_file: Path | None = None,
    layout: Layout = "auto",
    classes: list[str | int] | None = None,
    value_range: RangeChoice = None,
    labelling: Labelling = CLASSES,
    *,
    choice: SplitChoice,
) -> Manifest:
    """List the arrays of each split. Naming `labelling` declares that their labels need not be classes."""
    path = absolute(file)
    if not path.exists():
        raise UserError(f"{path} does not exist. Set dataset.file to an .npz file, an .npy file or a folder of them.")
    if path.suffix.lower() not in (".npz", ".npy") and (advice := way_on([path.name])):
        raise UserError(f"{path} is not a NumPy file. {advice}")
    warnings: list[str] = []
    if labels_file:
        found = {("train", "images"): read_npy(path), ("train", "labels"): read_npy(absolute(labels_file))}
    elif path.is_dir() or not is_npz(path):
        found = _read_npy_files(path, warnings)
    else:
        check_unpacked_size(path, MAX_NPZ_BYTES, advice="Save the arrays as .npy files, which are not loaded whole.")
        with open_npz(path) as readers:
            found = _pick(path, readers, warnings)

    stored_names = found.get(("train", "classes"))
    names = classes or (None if stored_names is None else CLASSES.plain(stored_names, "class name"))
    others = _divide(found, choice, path, warnings)
    images = {split: found[split, "images"] for split in SPLITS if (split, "images") in found}
    value_range, details = chosen_range(value_range, images["train"], warnings)
    pixels = as_pixels(images, layout, warnings, value_range)
    splits = {
        split: Rows(ArrayImages(each), found[split, "labels"], columns=others[split]) for split, each in pixels.items()
    }
    checksums = {split: {f"the {split} images": ArrayImages(each).fingerprint()} for split, each in pixels.items()}
    return Manifest(splits, str(path), warnings, names, details=details, shards=checksums)


def _divide(found: dict[Key, NDArray[Any]], choice: SplitChoice, path: Path, warnings: list[str]) -> dict[str, Columns]:
    """Move training rows to the splits that an array gives them, and return each split's arrays that have no role."""
    others = defaultdict[str, Columns](dict)
    for (split, role), array in found.items():
        if role not in _ROLES:
            others[split][role] = array.astype(str)
    used, splits = choice.splits(path, others["train"], warnings)
    if not used:
        return others
    if "train" not in splits:
        raise UserError(f"{path} has no training rows by {listed(used)}. Add some.")
    for split in reversed(SPLITS):
        if not (rows := splits == split).any():
            continue
        if split != "train" and (split, "images") in found:
            raise UserError(
                f"{path} has {split} arrays, and {listed(used)} marks training rows as {split} too. Remove one of them."
            )
        found |= {(split, role): found["train", role][rows] for role in ("images", "labels")}
        others[split] = {name: cells[rows] for name, cells in others["train"].items() if name not in used}
    return others


def _read_npy_files(path: Path, warnings: list[str]) -> dict[Key, NDArray[Any]]:
    """Read the files of a folder, or those beside a file of training images, found by their names."""
    folder = path if path.is_dir() else path.parent
    files = {each.stem: each for each in sorted(folder.glob("*.npy")) if not each.name.startswith(".")}
    if not path.is_dir():
        read_npy(path)
        files[path.stem] = path
        if _key(path.stem) != ("train", "images") or ("train", "labels") not in map(_key, files):
            raise UserError(
                f"{path} holds one array. If it is the images, add dataset.labels_file=PATH for the labels."
            )
    return _pick(folder, {name: partial(read_npy, file) for name, file in files.items()}, warnings)


def _key(name: str) -> Key | None:
    split, rest = first_split_in(name.replace("idx", "indices"))  # val_idx is not valid_x
    return next(((split, role) for role, pattern in _ROLES.items() if pattern.fullmatch(rest)), None)


def _pick(place: Path, readers: Readers, warnings: list[str]) -> dict[Key, NDArray[Any]]:
    names = list(readers)
    chosen: dict[Key, str] = {}
    for name in names:
        if (key := _key(name)) and chosen.setdefault(key, name) != name:
            raise UserError(f"Both {chosen[key]} and {name} in {place} could be the {' '.join(key)}. Remove one.")
    if not {("train", "images"), ("train", "labels")} <= chosen.keys():
        raise UserError(
            f"Cannot tell the images and labels among {listed(names, 20) or 'no arrays'} in {place}. {NAMING}"
        )
    complete = {(split, role): name for (split, role), name in chosen.items() if (split, "labels") in chosen}
    complete = {(split, role): name for (split, role), name in complete.items() if (split, "images") in chosen}
    found = {key: readers[name]() for key, name in complete.items()}
    others = [name for name in names if name not in complete.values()]
    if unused := [name for name in others if _key(name) or not _add_column(found, name, readers)]:
        warnings.append(f"Passed over arrays in {place} that are not a pair of images and labels: {listed(unused)}.")
    return found


def _add_column(found: dict[Key, NDArray[Any]], name: str, readers: Readers) -> bool:
    """Keep an array that has a cell for each image of a split, and tell whether this is one."""
    split, heading = first_split_in(name)
    if heading in ("", "is") or (split, "images") not in found:  # a flag, such as is_test
        split, heading = "train", name
    with suppress(ValueError, UserError):  # it may be pickled
        array = readers[name]()
        if re.fullmatch("(?i)(val|test).*(idx|indices)", heading):  # the rows to hold out
            array = np.isin(range(len(found[split, "images"])), array)
        if array.dtype.kind in "biuU" and array.shape == found[split, "images"].shape[:1]:
            found[split, heading] = array
            return True
    return False
