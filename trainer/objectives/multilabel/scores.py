"""Scores and thresholds for labels that are each present or absent. NaN is unknown, and plays no part."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CANDIDATES = np.arange(5, 96) / 100
# A label's own best threshold and 0.5 count equally when this many images have it, or this many lack it.
HALF_TRUSTED = 5


def average_precision(truth: Array, probabilities: Array) -> float:
    """Return the mean, over the images that have the label, of the precision at their probability, or else 0."""
    everyone, positives = np.sort(probabilities), np.sort(probabilities[truth == 1])
    if not len(positives):
        return 0.0
    return float(np.mean(_reaching(positives, positives) / _reaching(everyone, positives)))


def threshold_for(truth: Array, probabilities: Array) -> float:
    """Return the threshold with the best F1, drawn towards 0.5 as far as few images leave it in doubt."""
    everyone, positives = np.sort(probabilities), np.sort(probabilities[truth == 1])
    if not (evidence := min(len(positives), len(everyone) - len(positives))):
        return 0.5
    f1 = _reaching(positives, CANDIDATES) / (_reaching(everyone, CANDIDATES) + len(positives))
    best = CANDIDATES[f1 == f1.max()]
    middle = best[len(best) // 2]
    odds = (middle / (1 - middle)) ** (evidence / (evidence + HALF_TRUSTED))
    return round(float(odds / (1 + odds)), 3)


def known_columns(labels: Array, probabilities: Array) -> list[tuple[Array, Array]]:
    """Return each label's truths and probabilities, for the images where it is known."""
    return [
        (truth[~np.isnan(truth)], said[~np.isnan(truth)]) for truth, said in zip(labels.T, probabilities.T, strict=True)
    ]


def ratio(part: Any, whole: Any) -> Any:
    """Divide, and give 0 where there is nothing to divide by, as scikit-learn does."""
    return part / np.maximum(whole, 1)


def _reaching(ascending: Array, thresholds: Array) -> Array:
    return len(ascending) - np.searchsorted(ascending, thresholds)
