"""Which of the folders in a folder are splits."""

from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from trainer.datasets.sources.layouts.advice import root_override
from trainer.datasets.sources.layouts.words import (
    are_parts,
    is_shelf,
    is_structure,
    own_words,
    split_of,
    words,
)
from trainer.datasets.split_names import SPLIT_OF, SPLIT_WORD, SPLITS
from trainer.datasets.walking import Folder, names
from trainer.errors import UserError

Splits = dict[str, Folder]  # empty when the folders are not splits


def exact_splits(root: Folder) -> Splits:
    """Find the folders that have the exact names of splits, for dataset.infer_layout=false."""
    named = [each for each in root.folders if each.name.lower() in SPLIT_OF]
    only_splits = bool(root.folders) and all(SPLIT_WORD.search(each.name) for each in root.folders)
    # Among cars and planes, a folder of images named "train" is a class.
    if not (only_splits or len(named) > 1 or any(len(each.folders) > 1 for each in named)):
        return {}
    if not named:
        refuse_without_train(root)
    found = {split: [each for each in named if SPLIT_OF[each.name.lower()] == split] for split in SPLITS}
    return {split: _only(root, split, folders) for split, folders in found.items() if folders}


def refuse_without_train(root: Folder, advice: str = "") -> NoReturn:
    advice = advice or "Name the folder of training images train, or set dataset.root to it."
    raise UserError(f"{root.path} seems to hold splits ({names(root.filled)}), but none is named train. {advice}")


def outer_splits(folder: Folder, as_classes: Callable[[Folder], str]) -> Splits:
    """Find the splits above the classes, as in seg_train/cats/1.jpg. `as_classes` words the advice for a doubt."""
    named = _by_split(folder.filled)
    splits = _chosen(folder, named)
    rest = [each for each in folder.filled if not any(each in folders for folders in named.values())]
    if not splits:
        return {}
    plain = [each for each in rest if not is_structure(each.name)]
    first = next(iter(splits.values()))
    inner = inner_names(first)
    if "train" in splits:
        if _are_splits_beside(plain, splits):
            return splits
        if len(splits) == 1 and len(inner) < 2:
            return {}
    else:
        alike = [each for each in rest if inner & inner_names(each)]
        if train := _unnamed_training_split(folder, inner, plain, alike):
            return {"train": train, **splits}
        if not plain:
            return splits
        if not alike:
            return {}
        first = alike[0]
    lines = [f"{folder.path} holds {names(folder.filled)}, which may be classes or splits.", as_classes(folder)]
    if len(inner) > 1 and split_of(first.name) in (None, "train"):
        lines.append(f"To train on the classes in {first.name}, set {root_override(first.path)}")
    raise UserError("\n".join(lines))


def _are_splits_beside(plain: list[Folder], splits: Splits) -> bool:
    """Tell whether `splits` are surely so, although the `plain` folders beside them could be classes."""
    train = splits["train"]
    has_classes = len(inner_names(train)) > 1
    if len(splits) > 1:
        return len(plain) < 2 or has_classes
    if len(plain) == 1 and not plain[0].filled and len(train.filled) > 1:
        return True
    if all(split_of(each.name) for each in plain):
        return True
    return has_classes and all(train.size > 2 * each.size for each in plain)  # a class would be like its neighbours


def _unnamed_training_split(
    folder: Folder, classes: set[str], plain: list[Folder], alike: list[Folder]
) -> Folder | None:
    """Find the training images beside a held-out split with these `classes`, which the folders `alike` hold too."""
    if classes & {each.name for each in plain}:  # cats/ and dogs/ beside test/cats/
        return Folder.of(folder.path, plain)
    if are_parts([each.name for each in alike]):
        return Folder.of(folder.path, alike)
    return alike[0] if len(alike) == 1 and not plain else None


def inner_splits(folder: Folder) -> Splits:
    """Find the splits inside the classes, as in cats/train/1.jpg, if every class holds splits and nothing else."""
    by_split = defaultdict(list)
    for each in folder.filled:
        named = _by_split(each.filled)
        if "train" not in named or sum(map(len, named.values())) < len(each.filled) or each.images:
            return {}
        for split, inner in _chosen(each, named).items():
            by_split[split].append(Folder.of(inner.path, inner.folders, inner.images, each.name))
    return {split: Folder.of(folder.path, by_split[split]) for split in SPLITS if split in by_split}


def own_training_split(folder: Folder) -> Folder | None:
    """Return a folder's training split, if it holds that and another."""
    named = _by_split(folder.below_wrappers.filled)
    return named["train"][0] if "train" in named and len(named) > 1 else None


def inner_names(folder: Folder) -> set[str]:
    """Return the names in a folder that could be those of classes, below any wrappers."""
    return {each.name for each in folder.below_wrappers.filled if not is_shelf(each.name)}


def _by_split(folders: list[Folder]) -> dict[str, list[Folder]]:
    """Group folders by the split that they name. seg_train names one and test_tube none, as it has no partner."""
    worded = {each: split for each in folders if (split := split_of(each.name))}
    own, inner = {each: own_words(each.name) for each in worded}, {each: inner_names(each) for each in worded}
    named = defaultdict(list)
    for each, split in worded.items():
        others = (other for other in worded if worded[other] != split)
        if not own[each] or any(own[each] == own[other] or inner[each] & inner[other] for other in others):
            named[split].append(each)
    return named


def _chosen(folder: Folder, named: dict[str, list[Folder]]) -> Splits:
    splits = {}
    for split in (*SPLITS, "eval"):
        found = named.get(split, [])
        exact = [each for each in found if each.name.lower() in SPLIT_OF]
        if exact or len(found) == 1:
            splits[split] = _only(folder, split, exact or found)
        elif found and split == "train":
            if len({tuple(words(each.name)) for each in found}) > 1:
                _only(folder, split, found)
            splits[split] = Folder.of(folder.path, found)  # train_1 and train_2 are parts
    if evaluation := splits.pop("eval", None):
        splits.setdefault("test" if "val" in splits else "val", evaluation)
    return splits


def _only(root: Folder, split: str, folders: list[Folder]) -> Folder:
    if len(folders) > 1:
        raise UserError(f"{root.path} has more than one {split} folder: {names(folders)}. Merge them or move one.")
    return folders[0]
