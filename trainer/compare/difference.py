"""A difference between two scores, and how sure it is."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float] | None = None  # of 95%
    p: float | None = None  # None where nothing varied, so that chance could not be measured

    @classmethod
    def of(cls, value: float, standard_error: float, samples: int) -> "Difference":
        """Judge an estimate from that many `samples` by Student's t."""
        from scipy.special import stdtr, stdtrit

        if samples < 2 or not math.isfinite(standard_error):
            return cls(value)
        if standard_error <= 1e-9 * abs(value):  # nothing but rounding
            return cls(value, (value, value), None if value else 1.0)
        reach = standard_error * float(stdtrit(samples - 1, 1 - LEVEL / 2))
        return cls(value, (value - reach, value + reach), 2 * float(stdtr(samples - 1, -abs(value) / standard_error)))

    @classmethod
    def paired(cls, differences: ArrayLike, units: NDArray[np.intp] | None = None, overlap: float = 0) -> "Difference":
        """Judge the mean of paired differences. Those of one of the `units`, such as a subject, vary together.

        Folds share training images, so their variance grows by the `overlap`, as in Nadeau and Bengio's corrected t.
        """
        values = np.asarray(differences, np.float64)
        sums = np.bincount(np.arange(len(values)) if units is None else units, values - values.mean())
        count = len(sums)
        error = math.sqrt((sums**2).sum() * count / max(count - 1, 1) * (1 + count * overlap)) / len(values)
        return cls.of(float(values.mean()), error, count)

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL
