"""A mean and a deviation, once they are numbers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Normalization:
    """One value for all channels, or one for each."""

    mean: float | list[float]
    std: float | list[float]
