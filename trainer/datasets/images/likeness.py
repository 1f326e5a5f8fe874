"""Judges whether the images in each of some groups look more alike than their class explains."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices
from trainer.datasets.images.copies import Floats, connected
from trainer.datasets.images.sketches import Sketches, detail_of

# How often two images of a group are closer than one of them is to another group's. Chance is a half.
PLAUSIBLE, ALIKE, UNMISTAKABLE = 0.62, 0.72, 0.85
PAIRS, PEERS = 1000, 8


class Looks:
    """Compares images in four views: their colour, their shading, their palette and their detail."""

    def __init__(self, sketches: Sketches, classes: Indices, sides: Indices) -> None:
        self.is_read = sketches["is_read"]
        classes = np.unique(np.where(self.is_read, classes, -1), return_inverse=True)[1]
        self.strata = np.unique(sides * len(classes) + classes, return_inverse=True)[1]
        self.order, self.sizes = np.argsort(self.strata, kind="stable"), np.bincount(self.strata)
        colour, palette, layout = (_residual(sketches[name], classes) for name in ("colour", "palette", "layout"))
        tint, shading = (each - each.mean(1, keepdims=True) for each in (colour, layout))
        detail = detail_of(sketches["grey"]).reshape(len(tint), -1)
        self.views = colour, shading, np.hstack([colour, 3 * tint, palette]), detail

    def likeness(self, groups: Indices, pairs: Indices, errors: float = 0) -> NDArray[np.float64]:
        """Return for each view how often a pair's first image is closer to the second than to the second's peers.

        Peers share its class and side, and not its group. The share is lowered to a half unless it lies so many
        standard `errors` above that, and is NaN if there is nothing to compare.
        """
        random = np.random.default_rng(0)
        ones, others = random.permutation(pairs[self.is_read[pairs].all(1)])[:PAIRS].T
        strata = self.strata[others]
        places = self.sizes.cumsum()[strata] - 1 - random.integers(self.sizes[strata], size=(PEERS, len(ones)))
        peers = self.order[places]
        are_apart = groups[peers] != groups[others]
        if not are_apart.any():
            return np.full(len(self.views), np.nan)
        leads = np.zeros(len(self.views), np.float32)
        for at, view in enumerate(self.views):
            own, theirs = (np.square(view[ones].astype(np.float32) - view[each]).sum(-1) for each in (others, peers))
            leads[at] = np.sign(theirs - own)[are_apart].mean() / 2
        is_significant = leads * np.sqrt(8 * are_apart.any(0).sum()) >= errors
        return 0.5 + np.where(is_significant, leads, 0)


def _residual(values: NDArray[np.float16], classes: Indices) -> Floats:
    """Take each class's mean away, and scale what is left."""
    means = np.column_stack([np.bincount(classes, column) for column in values.T]) / np.bincount(classes)[:, None]
    rest = values - means.astype(np.float32)[classes]
    return rest / (rest.std(0) + 1e-3)


def groups_of(keys: NDArray[Any]) -> Indices:
    """Number each row by the first row with its key. A row whose key is empty or zero stands alone."""
    rows, first_with = np.arange(len(keys)), dict[Any, int]()
    firsts = np.fromiter(map(first_with.setdefault, keys.tolist(), rows.tolist()), np.int64)
    return np.where(keys.astype(bool), firsts, rows)


def merge_groups(one: Indices, other: Indices) -> Indices:
    """Merge two divisions of the rows, each as `groups_of` gives them."""
    # Each of the first division's groups stands for its rows, so that only new links are followed.
    links = np.unique(one * len(one) + one[other])
    return connected(len(one), np.column_stack(np.divmod(links, len(one))).tolist())[one]


def pairs_within(groups: Indices, *keys: Any) -> Indices:
    """Chain each group's rows, sorted by the `keys` from last to first or else at random, and return the links."""
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), *keys, groups))
    pairs = np.column_stack([order[:-1], order[1:]])
    return pairs[np.equal(*groups[pairs.T])]
