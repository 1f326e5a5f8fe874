"""The names of splits, and how each kind of source finds them in the name of a file, a folder or an array.

Sources differ in how many names they know, and in what they make of a name with two, such as train_val. Giving one
source another's rule would change the splits of data that stored runs have read.
"""

import re

# For each split: the names that every source knows, those that a table's cells and folders know too, and those that
# only folders know. An eval folder is val, or test beside a val folder.
_NAMES = {
    "train": ("train training", "训练 训练集", "trn"),
    "val": ("val valid validation", "dev 验证 验证集", "validate"),
    "test": ("test testing", "测试 测试集", "tst holdout heldout"),
    "eval": ("", "", "eval evaluation"),
    "unlabelled": ("", "", "pred predict prediction predictions inference unlabeled unlabelled unsorted"),
}


def _vocabulary(columns: int) -> dict[str, str]:
    return {name: split for split, row in _NAMES.items() for name in " ".join(row[:columns]).split()}


SPLITS = ("train", "val", "test")
SPLIT_OF = _vocabulary(1)
SPLIT_OF_CELL = _vocabulary(2)
SPLIT_OF_FOLDER_WORD = _vocabulary(3)
# What a split column may hold.
SPLIT_OF_VALUE = SPLIT_OF_CELL | {"holdout": "test", "heldout": "test", "publictest": "val", "privatetest": "test"}

_ANY_NAME = "|".join(sorted(SPLIT_OF, key=len, reverse=True))
SPLIT_WORD = re.compile(rf"(?<![a-z])({_ANY_NAME})(?![a-z])", re.IGNORECASE)  # as in seg_train or test1
# Other names of shards and arrays, which count for a split that has no usual one.
OTHER_WORD = {
    split: re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
    for split, words in {"train": "trainval", "val": "dev", "test": "holdout|heldout"}.items()
}
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z]|set|data|im(?:a?g))")  # as in trainLabels or testset


def plain(name: str) -> str:
    """Remove case, spacing and punctuation, so that x_train, XTrain and x-train agree."""
    return re.sub(r"[\W_]", "", name.casefold())


def last_split_in(path: str) -> str:
    """Return the split of a shard, which is the last that its path names. Empty if it names none."""
    words = SPLIT_WORD.findall(path)
    return SPLIT_OF[words[-1].lower()] if words else ""


def only_split_in(name: str) -> str:
    """Return the split that a table, or a folder of its images, is named for. Empty for none, or several."""
    splits = {SPLIT_OF.get(word.lower(), "") for word in SPLIT_WORD.findall(_WORD_BREAK.sub(" ", name))}
    return splits.pop() if len(splits) == 1 else ""


def splits_in(names: list[str]) -> list[str]:
    """Return the split in each image's name, if all have one, and some but not all are train. Otherwise none."""
    splits = list(map(only_split_in, names)) if all(map(only_split_in, names)) else []
    return splits if {"train"} < {*splits} else []


def first_split_in(name: str) -> tuple[str, str]:
    """Return the split of an array with a name such as x_test, and the rest of the name. Train if it names none."""
    word = re.search(_ANY_NAME, name := plain(name))
    return (SPLIT_OF[word[0]], name.replace(word[0], "", 1)) if word else ("train", name)
