"""Validation data held out of the training split, class by class."""

from dataclasses import replace

import numpy as np

from trainer.datasets.base import Data, Indices


def hold_out(data: Data, fraction: float, seed: int) -> Data:
    """Move a stratified `fraction` of the training rows to validation, unless the data has its own."""
    if data.val is not None or fraction == 0:
        return data
    train = data.train
    held = _choose(train.labels[train.rows], fraction, np.random.default_rng(seed))
    if not held.any():
        warning = "No class has two training images, so none is held out and there is no validation."
        return replace(data, warnings=[*data.warnings, warning])
    return replace(data, train=replace(train, rows=train.rows[~held]), val=replace(train, rows=train.rows[held]))


def _choose(labels: Indices, fraction: float, random: np.random.Generator) -> np.ndarray:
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
