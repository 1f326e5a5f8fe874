"""Bring users' arrays to the layout and the type that the loader reads."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trainer.datasets.base import Pixels
from trainer.datasets.images.advice import PixelSample, fitted_note, fitting_range
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.stored import Stored, ValueRangeSetting
from trainer.errors import UserError

Layout = Literal["auto", "NHWC", "NCHW"]
RangeChoice = ValueRangeSetting | Literal["auto"]

MOST_OBVIOUS_CHANNELS = 4
_CHUNK_VALUES = 2**22
_BRIGHTEST_STANDARDIZED = 32  # standardized pixels stay far below this, and pixels in 0..255 go far above


@dataclass(frozen=True)
class ValueRange:
    """How stored values become pixels."""

    white: float
    eight_bit: bool  # they are exactly 256 levels, so uint8 loses nothing and the fastest path is open
    warning: str = ""

    @classmethod
    def of(cls, arrays: Iterable[Pixels]) -> "ValueRange":
        """Find one scale for all the arrays, since a dark split alone could pass for another range."""
        arrays = list(arrays)
        if odd := [array.dtype for array in arrays if array.dtype.kind not in "biuf"]:
            raise UserError(f"The images are of type {odd[0]}. Give uint8 or float arrays of one size.")
        if not (others := [array for array in arrays if array.dtype != np.uint8]):
            return cls(255, True)
        low = float(np.min([array.min() for array in others]))
        high = float(np.max([array.max() for array in others]))
        if not math.isfinite(high - low):
            raise UserError("The images hold NaN or infinite values. Replace them, for example with np.nan_to_num.")
        return cls._between(low, high, others)

    @classmethod
    def _between(cls, low: float, high: float, arrays: list[Pixels]) -> "ValueRange":
        span = f"The pixels run from {low:g} to {high:g}"
        if all(array.dtype.kind in "iu" for array in arrays):
            if low >= 0 and high <= 255:
                return cls(255, True)
            if all(array.dtype == np.uint16 for array in arrays):
                return cls(65535, False, f"{span}, and are taken as 16-bit, with 65,535 for white.")
            raise UserError(
                f"{span}, so black and white are unknown. Name them, as in "
                f"'dataset.value_range=[{low:.0f},{high:.0f}]', or give uint8."
            )
        if low >= 0 and high <= 1:
            return cls(1, _has_256_levels(arrays, 1))
        if low >= 0 and high <= 255 and _has_256_levels(arrays, 255):
            return cls(255, True)
        if low >= 0 and _BRIGHTEST_STANDARDIZED < high < 256:
            return cls(255, False, f"{span}, so they are divided by 255.")
        return cls(1, False, f"{span}, and are used as they are.")

    def apply(self, array: Pixels) -> Pixels:
        """Scale an array to C-contiguous uint8 or float32. The result is `array` itself where that will do."""
        kind = np.uint8 if self.eight_bit else np.float32
        white = 255 if array.dtype == np.uint8 else self.white
        factor = (255 if self.eight_bit else 1) / white
        if array.dtype == kind and factor == 1:
            return np.ascontiguousarray(array)
        result = np.empty(array.shape, kind)
        for source, target in zip(_chunks(array), _chunks(result), strict=True):
            scaled = source.astype(np.float32) * np.float32(factor)
            target[...] = np.rint(scaled) if self.eight_bit else scaled
        return result


def as_pixels(
    arrays: Mapping[str, Pixels], layout: Layout, warnings: list[str], value_range: ValueRangeSetting = None
) -> dict[str, Pixels]:
    """Return each split's images as N×H×W×C, from N×H×W, N×H×W×C, N×C×H×W or flat squares."""
    shaped = {split: channels_last(array, layout, f"The {split} images") for split, array in arrays.items()}
    if value_range:
        return {split: Stored(array, None).eight_bits(value_range) for split, array in shaped.items()}
    scale = ValueRange.of(shaped.values())
    if scale.warning:
        warnings.append(scale.warning)
    return {split: scale.apply(array) for split, array in shaped.items()}


def chosen_range(
    choice: RangeChoice, train: Pixels | None, warnings: list[str]
) -> tuple[ValueRangeSetting, dict[str, Any]]:
    """Return dataset.value_range for arrays, and the details that record it. `auto` fits one to deep integers."""
    details = {}
    if choice == "auto":
        choice = None
        if train is not None and train.dtype == np.uint16 and train.size and train.max() > 255:
            values = Stored.of(train.reshape(len(train), -1, 1))
            if choice := fitting_range([PixelSample.of(values)], with_alpha=False):
                details["fitted"] = {"value_range": list(choice)}
                warnings.append(fitted_note(details["fitted"]))
    return choice, details | (Decoding(value_range=choice).details if choice else {})


def channels_last(array: Pixels, layout: Layout, subject: str) -> Pixels:
    problem = f"{subject} have the shape {array.shape}"
    if not array.size:
        raise UserError(f"{problem}, which holds no pixels. Give at least one image, or leave the split out.")
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1] > 1:
        array = array.reshape(-1, side, side)
    if array.ndim == 3:
        return array[..., None]
    if array.ndim != 4:
        raise UserError(f"{problem}. Reshape them to N×H×W, N×H×W×C or N×C×H×W.")
    if layout == "auto":
        first, last = (array.shape[axis] <= MOST_OBVIOUS_CHANNELS for axis in (1, 3))
        if not (first or last) and array.shape[2] <= MOST_OBVIOUS_CHANNELS:
            raise UserError(
                f"{problem}. If that is H×W×C×N, save array.transpose(3, 0, 1, 2). Otherwise set dataset.layout to "
                "NCHW or NHWC."
            )
        if first == last:
            raise UserError(f"{problem}, so the channels could be first or last. Set dataset.layout to NCHW or NHWC.")
        layout = "NCHW" if first else "NHWC"
    return array.transpose(0, 2, 3, 1) if layout == "NCHW" else array


def _has_256_levels(arrays: list[Pixels], white: int) -> bool:
    for array in arrays:
        # The rounding of k/255 to this type, or to the float32 that it may once have been.
        tolerance = 0.07 if array.dtype == np.float16 and white == 1 else 1e-4
        for chunk in _chunks(array):
            levels = chunk.astype(np.float32) * np.float32(255 / white)
            if np.abs(levels - np.rint(levels)).max() > tolerance:
                return False
    return True


def _chunks(array: Pixels) -> Iterator[Pixels]:
    """Divide an array, so that a large one is never copied whole in a wider type."""
    step = max(1, _CHUNK_VALUES // math.prod(array.shape[1:]))
    return (array[start : start + step] for start in range(0, len(array), step))
