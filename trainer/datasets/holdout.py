"""Validation data held out of the training split: class by class, and never dividing a group."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Data, Indices, Split
from trainer.errors import UserError

Mask = NDArray[np.bool_]


def hold_out(data: Data, fraction: float, seed: int) -> Data:
    """Move a stratified `fraction` of the training rows to validation, unless the data has its own."""
    if data.val is not None or fraction == 0:
        return data
    labels = data.train.chosen_strata
    groups, strata = _groups(data.train)
    held = _choose(strata, fraction, np.random.default_rng(seed))
    for label in np.setdiff1d(labels, labels[~held[groups]]):  # it went along with the rarer classes of its groups
        held[groups[np.argmax(labels == label)]] = False
    if not held.any():
        warning = f"No class has two training {_unit(data.train)}, so none is held out and there is no validation."
        return replace(data, warnings=[*data.warnings, warning])
    return _move(data, held[groups])


def hold_out_fold(data: Data, fold: int, folds: int, seed: int) -> Data:
    """Validate on one of `folds` stratified parts of the training rows. Together the parts hold each row once."""
    if fold >= folds:
        raise UserError(f"dataset.fold={fold}: must be from 0 to {folds - 1}, because dataset.folds={folds}.")
    groups, strata = _groups(data.train)
    if len(strata) < folds:
        raise UserError(f"dataset.folds={folds}: there are only {len(strata)} training {_unit(data.train)}. Use fewer.")
    # Dealt like cards, class by class. Large groups go first, so that they land in different folds.
    order = np.lexsort((np.random.default_rng(seed).permutation(len(strata)), -np.bincount(groups), strata))
    held = (np.argsort(order) % folds == fold)[groups]
    labels = data.train.chosen_strata
    warnings = list(data.warnings)
    if data.val is not None:
        warnings.append(f"Folds divide the training split, so the {len(data.val):,} validation images are not used.")
    if data.train.strata is None and len(lost := np.setdiff1d(labels, labels[~held])):
        warnings.append(f"Fold {fold} leaves no training image of: {', '.join(data.classes[label] for label in lost)}.")
    return _move(replace(data, warnings=warnings, details={**data.details, "fold": fold, "folds": folds}), held)


def _move(data: Data, held: Mask) -> Data:
    train = data.train
    return replace(data, train=replace(train, rows=train.rows[~held]), val=replace(train, rows=train.rows[held]))


def _unit(split: Split) -> str:
    return "images" if len(_groups(split)[1]) == len(split) else "groups"


def _groups(split: Split) -> tuple[Indices, Indices]:
    """The group of each chosen row, and the rarest class in each group. Without groups, each row is its own."""
    labels = split.chosen_strata
    if split.groups is None:
        return np.arange(len(labels)), labels
    _, groups = np.unique(split.groups[split.rows], return_inverse=True)
    rarest_first = np.lexsort((labels, np.bincount(labels)[labels]))
    _, first = np.unique(groups[rarest_first], return_index=True)
    return groups, labels[rarest_first[first]]


def _choose(labels: Indices, fraction: float, random: np.random.Generator) -> Mask:
    """A mask of the samples to hold out."""
    sizes = np.bincount(labels)
    quotas = _quotas(sizes, fraction, random)
    shuffled = random.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = np.empty(len(labels), bool)
    held[by_class] = np.arange(len(labels)) < np.repeat(sizes.cumsum() - sizes + quotas, sizes)
    return held


def _quotas(sizes: Indices, fraction: float, random: np.random.Generator) -> Indices:
    """How many each class gives: its share, rounded so that the total is right, and never its last sample."""
    spare = np.maximum(sizes - 1, 0)
    shares = sizes * fraction
    quotas = np.minimum(shares.astype(np.int64), spare)
    missing = max(1, round(sizes.sum() * fraction)) - quotas.sum()
    # Classes that would be absent from validation are rounded up first, then those with the largest remainder.
    order = np.lexsort((random.random(len(sizes)), quotas - shares, quotas > 0))
    quotas[order[(quotas < spare)[order]][:missing]] += 1
    return quotas
