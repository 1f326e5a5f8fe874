"""A difference between two scores, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
        if standard_error <= 1e-9 * abs(value):
            return cls(value, (value, value), None if value else 1.0)
        reach = standard_error * float(stdtrit(samples - 1, 1 - LEVEL / 2))
        return cls(value, (value - reach, value + reach), 2 * float(stdtr(samples - 1, -abs(value) / standard_error)))

    @classmethod
    def paired(cls, differences: Sequence[float] | NDArray[np.float64]) -> "Difference":
        count = len(differences)
        error = float(np.std(differences, ddof=1)) / math.sqrt(count) if count > 1 else math.nan
        return cls.of(float(np.mean(differences)), error, count)

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL
