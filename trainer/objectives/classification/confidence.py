"""Makes a confidence the chance of being right, and measures how nearly it is."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices
from trainer.objectives.classification.results import ClassResults

MOST_LOGITS, FEWEST_SAMPLES = 1 << 19, 500  # that a fit looks at
LOG_TEMPERATURES, HALVINGS = np.linspace(-5, 5, 11), 10
LEAST_ODDS = 1e-9  # of a mistake, which bounds what one wrong label can cost
BINS = 15
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def fit_temperature(logits: NDArray[np.float32], labels: Indices) -> float:
    """Return the divisor of the logits under which the confidences best foretell which answers are right.

    Their log loss is used rather than the cross-entropy, which wrong labels pull further. A standard normal prior on
    the logarithm keeps the result near 1 when there are few samples, and finite when all are right or all are wrong.
    """
    if len(logits) > (most := max(FEWEST_SAMPLES, MOST_LOGITS // logits.shape[1])):
        rows = np.random.default_rng(0).choice(len(logits), most, replace=False)
        logits, labels = logits[rows], labels[rows]
    usable = np.isfinite(logits.max(1))  # minus infinity beside finite logits only rules a class out
    logits, labels = logits[usable], labels[usable]
    is_wrong, ranked = logits.argmax(1) != labels, np.sort(logits, 1).T

    def cost(log_temperature: float) -> float:
        odds = np.exp(gaps * np.float32(np.exp(-log_temperature))).sum(0, np.float64) + LEAST_ODDS
        return np.log1p(odds).sum() - np.log(odds[is_wrong]).sum() + log_temperature**2 / 2

    # The cost is not convex, so the search begins over the whole range.
    with np.errstate(over="ignore"):
        gaps = np.ascontiguousarray(ranked[:-1] - ranked[-1])
        best = min((cost(each), each) for each in LOG_TEMPERATURES)
        for step in 0.5 ** np.arange(1, HALVINGS + 1):
            best = min(best, *((cost(each), each) for each in (best[1] - step, best[1] + step)))
    return float(f"{np.exp(best[1]):.4g}")


def is_unsure(confidence: NDArray[np.float32], threshold: float) -> NDArray[np.bool_]:
    return ~(confidence >= np.float32(threshold))  # NaN is unsure


def calibration_error(results: ClassResults) -> float:
    """Return the gap between confidence and accuracy in bins of equal width, weighted by their samples."""
    confidence = np.nan_to_num(results.confidence.astype(np.float64))
    bins = np.maximum(np.ceil(confidence * BINS).astype(np.int64) - 1, 0)
    return float(np.abs(np.bincount(bins, confidence - results.is_right)).sum() / results.samples)


def by_confidence(results: ClassResults, thresholds: Iterable[float]) -> list[dict[str, Any]]:
    """Return the share of answers that are kept at each threshold of confidence, and their accuracy."""
    kept = {each: results.is_right[~is_unsure(results.confidence, each)] for each in sorted(thresholds)}
    return [
        {
            "threshold": threshold,
            "samples": len(is_right),
            "share_kept": len(is_right) / results.samples,
            "accuracy": float(is_right.mean()) if len(is_right) else None,
        }
        for threshold, is_right in kept.items()
    ]
