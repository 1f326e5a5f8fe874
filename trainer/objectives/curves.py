"""Precision-recall curves, as counts at fixed thresholds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices

STEPS = 50  # between the thresholds 0 and 1


@dataclass(frozen=True)
class Curves:
    """For each class, how many samples with it and how many without reach each threshold."""

    true: Indices
    false: Indices

    def weakest(self, most: int) -> list[int]:
        """Return the classes with the least area under their curve, of those that some sample has."""
        present = np.flatnonzero(self.true[:, 0])
        true, false = self.true[present], self.false[present]
        areas = (-np.diff(true, append=0) * true / np.maximum(true + false, 1)).sum(1) / true[:, 0]
        return present[np.argsort(areas, kind="stable")[:most]].tolist()


def reaching(classes: NDArray[Any], probabilities: NDArray[Any], num_classes: int) -> Indices:
    """Count, for each class and threshold, the pairs of that class and a probability at or above the threshold."""
    levels = (np.nan_to_num(probabilities).astype(np.float64).clip(0, 1) * STEPS).astype(np.int64)
    counts = np.bincount(classes * (STEPS + 1) + levels, minlength=num_classes * (STEPS + 1))
    return counts.reshape(num_classes, -1)[:, ::-1].cumsum(1)[:, ::-1]
