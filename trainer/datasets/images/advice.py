"""The overrides that suit some stored images, and whether the present ones flatten them."""

import math
from dataclasses import dataclass

import numpy as np

from trainer.config.overrides import shell_word
from trainer.datasets.base import Pixels
from trainer.datasets.images.stored import Stored, ValueRangeSetting

KEPT_PIXELS, KEPT_VALUES = 2**16, 2**18
OUTLIERS = 0.001  # the share of hot or dead pixels that a range may leave out
NORMALIZE = "transform.normalize.mean=auto transform.normalize.std=auto"


@dataclass(frozen=True)
class Glimpse:
    """Enough of an image to advise on it."""

    part: Stored  # some of its pixels, as one row
    extremes: Pixels  # of the whole, lest thin strokes be missed

    @classmethod
    def of(cls, stored: Stored) -> "Glimpse":
        height, width, bands = stored.values.shape
        step = math.ceil(math.sqrt(height * width / min(KEPT_PIXELS, KEPT_VALUES / bands)))
        part = stored.values[::step, ::step].reshape(1, -1, bands).copy()
        shown = stored.values[:, :, : stored.colours or None]
        extremes = np.array([np.fmin.reduce(shown, None), np.fmax.reduce(shown, None)], np.float64)
        return cls(Stored(part, stored.white, stored.colours, stored.inverted), extremes)


def fitting_range(glimpses: list[Glimpse], *, with_alpha: bool) -> ValueRangeSetting:
    """None when the format's own range suits the values, or when no range would help."""
    deep = [each for each in glimpses if each.part.values.dtype != np.uint8]
    glimpses = deep or glimpses
    parts = [each.part.values[:, :, : None if with_alpha else each.part.colours or None].ravel() for each in glimpses]
    values = np.concatenate([*parts, *(each.extremes for each in glimpses)])
    values = values[np.isfinite(values)]
    whites = [each.part.white for each in glimpses]
    if not len(values):
        return None if all(whites) else (0, 1)
    low, high = values.min(), values.max()
    if deep and len(inner := values[(values > low) & (values < high)]) > 1:
        # An extreme that lies far from the rest marks missing data or a faulty pixel.
        least, most = np.quantile(inner, [OUTLIERS, 1 - OUTLIERS])
        if reach := most - least:
            near = values[(values >= least - reach) & (values <= most + reach)]
            low, high = near.min(), near.max()
    if all(whites):
        white = max(each for each in whites if each)
        is_dark = high <= white / (4 if white == 65535 else 16)  # 14 bits fill a quarter of 16
        is_flat = white == 65535 and high - low < white / 16
        if low == high or not (is_dark or is_flat):
            return None
    if all(each.part.values.dtype.kind in "iu" for each in glimpses) and 0 <= low < high / 2:
        return 0, 2 ** int(high).bit_length() - 1
    if low == high:
        return min(0, math.floor(low)), max(1, math.ceil(high))
    unit = 10.0 ** (math.floor(math.log10(high - low)) - 1)  # outwards, to two figures of the span
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def overrides(glimpses: list[Glimpse], bands: int | None, given: ValueRangeSetting = None) -> str:
    """Reads `bands` bands, unless that is None, in a range that fits, unless one is `given`."""
    words = [f"dataset.channels={bands}"] if bands else []
    value_range = given or fitting_range(glimpses, with_alpha=bool(bands))
    if bands == 3 and not value_range and not glimpses[0].part.colours:  # without one, three pages show the first
        value_range = (0, glimpses[0].part.white or 1)
    if value_range and not given:
        words.append(shell_word(f"dataset.value_range=[{value_range[0]:.12g},{value_range[1]:.12g}]"))
    # The presets' normalizations have three values.
    return " ".join(words + [NORMALIZE] * (bands not in (None, 1, 3)))
