"""Images and labels in NumPy's .npz and .npy files."""

import re
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainer.config.overrides import shell_word
from trainer.config.paths import absolute
from trainer.config.schema import ReadingRules
from trainer.datasets.base import ArrayImages
from trainer.datasets.damage import check_unpacked_size
from trainer.datasets.formats import way_on
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.numpy_files import Readers, is_npz, open_npz, read_npy
from trainer.datasets.sources.other_columns import Columns, SplitChoice, as_texts, paths_in
from trainer.datasets.sources.pixels import Layout, RangeChoice, as_pixels, chosen_range
from trainer.datasets.sources.shard_names import refuse_held_out
from trainer.datasets.split_names import OTHER_WORD, SPLIT_WORD, SPLITS, first_split_in, plain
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
_ROW_LIST = re.compile(r"(train|trn|val|valid|validation|test|tst)(?:(idx|index|indices)|ids?|inds?)\d*")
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
    else:
        with ExitStack() as stack:
            found = _pick(path, _readers(path, stack), warnings, labelling.rules, choice)

    stored_names = found.get(("train", "classes"))
    names = classes or (None if stored_names is None else CLASSES.plain(stored_names, "class name"))
    others = _divide(found, choice, path, warnings)
    images = {split: found[split, "images"] for split in SPLITS if (split, "images") in found}
    if len(images) == 1 and path.is_file() and not labelling.known:
        _refuse_one_of_several(path, labelling.rules)
    value_range, details = chosen_range(value_range, images["train"], warnings)
    pixels = as_pixels(images, layout, warnings, value_range)
    splits = {
        split: Rows(ArrayImages(each), found[split, "labels"], columns=others[split], paths=paths_in(others[split]))
        for split, each in pixels.items()
    }
    checksums = {split: {f"the {split} images": ArrayImages(each).fingerprint()} for split, each in pixels.items()}
    return Manifest(splits, str(path), warnings, names, details=details, shards=checksums)


def _refuse_one_of_several(path: Path, rules: ReadingRules) -> None:
    """Stop where a file holds only held-out images by its name, or has those in an .npz file beside it."""
    refuse_held_out([""], str(path), rules, "file")
    siblings = [path.with_name(path.name.replace("train", split)) for split in ("val", "valid", "test")]
    if path.suffix == ".npz" and (found := [each.name for each in siblings if each != path and each.exists()]):
        rules.doubt(
            f"{path} lies beside {listed(found)}. To read them all, set {shell_word(f'dataset.file={path.parent}')}"
        )


def _divide(found: dict[Key, NDArray[Any]], choice: SplitChoice, path: Path, warnings: list[str]) -> dict[str, Columns]:
    """Move training rows to the splits that an array gives them, and return each split's arrays that have no role."""
    others = defaultdict[str, Columns](dict)
    for (split, role), array in found.items():
        if role not in _ROLES:
            others[split][role] = array
    is_alone = all(split == "train" for split, _ in found)
    used, splits = choice.splits(path, others["train"], warnings, path if is_alone else None)
    if not len(splits):
        return others
    if "train" not in splits:
        raise UserError(f"{path} has no training rows by {listed(used) or 'its lists'}. Add some.")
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


def _readers(path: Path, stack: ExitStack) -> Readers:
    """Find the arrays in an .npz file, in a folder, or beside an .npy file of training images."""
    if not path.is_dir() and is_npz(path):
        return _opened(path, stack)
    folder = path if path.is_dir() else path.parent
    files = {each.stem: each for each in sorted(folder.glob("[!.]*.npy"))}
    if not path.is_dir():
        read_npy(path)
        files[path.stem] = path
        if _key(path.stem) != ("train", "images") or ("train", "labels") not in map(_key, files):
            raise UserError(
                f"{path} holds one array. If it is the images, add dataset.labels_file=PATH for the labels."
            )
    return {name: partial(read_npy, file) for name, file in files.items()} or _in_npz_files(folder, stack)


def _opened(path: Path, stack: ExitStack) -> Readers:
    check_unpacked_size(path, MAX_NPZ_BYTES, advice="Save the arrays as .npy files, which are not loaded whole.")
    return stack.enter_context(open_npz(path))


def _in_npz_files(folder: Path, stack: ExitStack) -> Readers:
    """Name each array for its file's split. A file's only array takes the file's name, from the split on."""
    readers: Readers = {}
    for file in sorted(folder.glob("[!.]*.npz")):
        word, inner = SPLIT_WORD.search(file.stem), _opened(file, stack)
        for own, read in inner.items():
            name = own
            if word and not SPLIT_WORD.search(own):
                name = file.stem[word.start() :] if list(inner) == ["arr_0"] else f"{word[0]}_{own}"
            if readers.setdefault(name, read) is not read:
                raise UserError(f"Several files in {folder} hold {name}. Join them, or set dataset.file to one.")
    return readers


def _key(name: str) -> Key | None:
    split, rest = first_split_in(name.replace("idx", "indices"))  # val_idx is not valid_x
    return next(((split, role) for role, pattern in _ROLES.items() if pattern.fullmatch(rest)), None)


def _pick(
    place: Path, readers: Readers, warnings: list[str], rules: ReadingRules, choice: SplitChoice
) -> dict[Key, NDArray[Any]]:
    for split, word in OTHER_WORD.items() if rules.strict_reading else ():
        if (split, "images") not in map(_key, readers):
            readers = {word.sub(split, name): read for name, read in readers.items()}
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
    if "arr_3" in unused:
        rules.doubt(f"Cannot tell which split {listed(unused)} in {place} are. {NAMING}")
    lists = [name for name in unused if _ROW_LIST.fullmatch(plain(name))]
    if lists and choice.split_column == "auto" and all(split == "train" for split, _ in chosen):
        raise UserError(
            f"Cannot tell which rows {listed(lists)} in {place} stand for. Save one list of row numbers from 0 as "
            "train_idx, val_idx or test_idx. If they are not about training and testing, set dataset.split_column=null."
        )
    return found


def _add_column(found: dict[Key, NDArray[Any]], name: str, readers: Readers) -> bool:
    """Keep an array that has a cell for each image of a split, and tell whether this is one."""
    split, heading = first_split_in(name)
    if heading in ("", "is") or (split, "images") not in found:  # a flag, such as is_test
        split, heading = "train", name
    with suppress(ValueError, TypeError, NotImplementedError, UserError):  # it may be pickled, or no column
        array, count = np.atleast_1d(readers[name]().squeeze()), len(found[split, "images"])
        if (match := _ROW_LIST.fullmatch(plain(name))) and match[2] and array.size == len(array) < count:
            if not np.isin(array, range(count)).all():
                return False
            heading, array = name, np.isin(range(count), array)
        if array.shape == (count,):
            found[split, heading] = as_texts(pa.array(array.astype(array.dtype.newbyteorder("="))))
            return True
    return False
