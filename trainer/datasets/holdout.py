"""Validation data held out of the training split: class by class, and never dividing a group."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Data, Digests, Indices, Split, digests_of
from trainer.errors import UserError

Mask = NDArray[np.bool_]


def hold_out(data: Data, fraction: float, seed: int, *, stable: bool = False, seen: Digests | None = None) -> Data:
    """Move a stratified `fraction` of the training rows to validation, unless the data has its own.

    Images that were `seen` stay in training, unless that would leave nothing to validate on.
    """
    if data.val is not None or fraction == 0:
        return data
    stable = stable or data.train.images.blocks is not None
    labels = data.train.chosen_strata
    groups, strata = _groups(data.train)
    random = np.random.default_rng(seed)
    quotas = _quotas(np.bincount(strata), fraction, random)
    queue = np.argsort(_hashes(data.train, groups, seed), kind="stable") if stable else random.permutation(len(strata))
    sizes, were_found = np.bincount(groups), "grouped_by" in data.details
    if were_found:  # a group that would dwarf the validation split comes last
        queue = queue[np.argsort(sizes[queue] > 2 * fraction * len(labels), kind="stable")]
    if were_found and data.train.strata is None and sizes.mean() > 2:  # a share of few groups would skip classes
        quotas = np.maximum(quotas, (np.bincount(strata) > 1) & ((strata[groups] == labels).mean() > 0.9))
    unseen = queue[~np.isin(queue, groups[data.train.among(seen)])]
    held = _first_of_each(strata, unseen, quotas)
    if not held.any():
        held = _first_of_each(strata, queue, quotas)
    for label in np.setdiff1d(labels, labels[~held[groups]]):  # it went along with the rarer classes of its groups
        held[groups[np.argmax(labels == label)]] = False
    if not held.any():
        warning = f"No class has two training {_unit(data.train)}, so none is held out and there is no validation."
        return replace(data, warnings=[*data.warnings, warning])
    return move_to_validation(data, held[groups])


def hold_out_fold(data: Data, fold: int, folds: int, seed: int, *, stable: bool = False) -> Data:
    """Validate on one of `folds` stratified parts of the training rows. Together the parts hold each row once."""
    if fold >= folds:
        raise UserError(f"dataset.fold={fold}: must be from 0 to {folds - 1}, because dataset.folds={folds}.")
    if (count := len(_groups(data.train)[1])) < folds:
        raise UserError(f"dataset.folds={folds}: there are only {count} training {_unit(data.train)}. Use fewer.")
    held = deal_folds(data.train, folds, seed, stable=stable) == fold
    labels = data.train.chosen_strata
    warnings = list(data.warnings)
    if data.val is not None:
        warnings.append(f"Folds divide the training split, so the {len(data.val):,} validation images are not used.")
    if data.train.strata is None and len(lost := np.setdiff1d(labels, labels[~held])):
        warnings.append(f"Fold {fold} leaves no training image of: {', '.join(data.classes[label] for label in lost)}.")
    return move_to_validation(
        replace(data, warnings=warnings, details={**data.details, "fold": fold, "folds": folds}), held
    )


def deal_folds(split: Split, folds: int, seed: int, *, stable: bool) -> Indices:
    """Return the fold of each chosen row."""
    stable = stable or split.images.blocks is not None
    groups, strata = _groups(split)
    # Dealt like cards, class by class. Large groups go first, so that they land in different folds.
    ranks = _hashes(split, groups, seed) if stable else np.random.default_rng(seed).permutation(len(strata))
    sizes = np.bincount(groups)
    order, dealt = np.lexsort((ranks, -sizes, strata)), np.arange(len(strata)) % folds
    if stable:  # as many to each fold, but side by side, so that a new one shifts only those at the borders
        dealt = dealt[np.lexsort((dealt, -sizes[order], strata[order]))]
    return dealt[np.argsort(order)][groups]


def thinned(split: Split, count: int, seed: int) -> Split:
    """Keep `count` rows, with each class in proportion and none lost. A larger count keeps those of a smaller one."""
    if count >= len(split):
        return split
    strata = split.chosen_strata
    sizes = np.bincount(strata)
    order = np.lexsort((_hashes(split, np.arange(len(split)), seed + 1), strata))  # not the order of the holdout
    place_in_class = np.arange(len(split)) - np.repeat(sizes.cumsum() - sizes, sizes)
    queue = order[np.argsort(place_in_class / sizes[strata[order]], kind="stable")]
    return replace(split, rows=split.rows[np.sort(queue[: max(count, np.count_nonzero(sizes))])])


def move_to_validation(data: Data, held: Mask) -> Data:
    train = data.train
    return replace(data, train=replace(train, rows=train.rows[~held]), val=replace(train, rows=train.rows[held]))


def _unit(split: Split) -> str:
    return "images" if len(_groups(split)[1]) == len(split) else "groups"


def _groups(split: Split) -> tuple[Indices, Indices]:
    """Return each chosen row's group, and the rarest class in each group. Without groups, each row is its own."""
    labels = split.chosen_strata
    if split.groups is None:
        return np.arange(len(labels)), labels
    _, groups = np.unique(split.groups[split.rows], return_inverse=True)
    rarest_first = np.lexsort((labels, np.bincount(labels)[labels]))
    _, first = np.unique(groups[rarest_first], return_index=True)
    return groups, labels[rarest_first[first]]


def _hashes(split: Split, groups: Indices, seed: int) -> Digests:
    """Hash each group's content with the seed, so that adding images does not reshuffle the split."""
    rows = split.rows[np.unique(groups, return_index=True)[1]]
    if blocks := split.images.blocks:  # a block's rows share a hash, so that validation fetches little else
        rows = blocks.starts[blocks.of(rows)]
    digests = split.all_digests()
    keys = rows.astype(np.uint64) if digests is None else digests[rows]
    if split.group_digests is not None:
        keys = np.where(split.group_digests[rows], split.group_digests[rows], keys)
    return digests_of(np.column_stack([keys, np.full_like(keys, seed % 2**64)]).astype("<u8"))


def _first_of_each(labels: Indices, queue: Indices, quotas: Indices) -> Mask:
    """Return a mask of each class's quota, taken from the front of `queue`."""
    by_class = queue[np.argsort(labels[queue], kind="stable")]
    sizes = np.bincount(labels[queue], minlength=len(quotas))
    held = np.zeros(len(labels), bool)
    held[by_class] = np.arange(len(queue)) < np.repeat(sizes.cumsum() - sizes + quotas, sizes)
    return held


def _quotas(sizes: Indices, fraction: float, random: np.random.Generator) -> Indices:
    """Return how many samples each class gives: its share, rounded so that the total is right, and never its last."""
    spare = np.maximum(sizes - 1, 0)
    shares = sizes * fraction
    quotas = np.minimum(shares.astype(np.int64), spare)
    missing = max(1, round(sizes.sum() * fraction)) - quotas.sum()
    # Classes that would be absent from validation are rounded up first, then those with the largest remainder.
    order = np.lexsort((random.random(len(sizes)), quotas - shares, quotas > 0))
    quotas[order[(quotas < spare)[order]][:missing]] += 1
    return quotas
