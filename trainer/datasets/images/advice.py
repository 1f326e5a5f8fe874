"""Works out the value range and the overrides that suit some stored images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.config.overrides import shell_word
from trainer.datasets.base import Pixels
from trainer.datasets.images.stored import Stored, ValueRangeSetting

KEPT_PIXELS, KEPT_VALUES = 2**16, 2**18
OUTLIERS = 0.001  # the share of hot or dead pixels that a range may leave out
NORMALIZE = "transform.normalize.mean=auto transform.normalize.std=auto"


@dataclass(frozen=True)
class PixelSample:
    """Some of an image's stored pixels, and its extremes: enough to advise on it."""

    part: Stored  # some of its pixels, as one row
    extremes: Pixels  # of the whole, lest thin strokes be missed

    @classmethod
    def of(cls, stored: Stored) -> "PixelSample":
        height, width, bands = stored.values.shape
        step = math.ceil(math.sqrt(height * width / min(KEPT_PIXELS, KEPT_VALUES / bands)))
        part = stored.values[::step, ::step].reshape(1, -1, bands).copy()
        shown = stored.values[:, :, : stored.colours or None]
        extremes = np.array([np.fmin.reduce(shown, None), np.fmax.reduce(shown, None)], np.float64)
        return cls(Stored(part, stored.white, stored.colours, stored.inverted), extremes)


def fitting_range(samples: list[PixelSample], *, with_alpha: bool) -> ValueRangeSetting:
    """Return the range that fits the values. None when the format's own does, or when no range would help."""
    deep = [each for each in samples if each.part.values.dtype != np.uint8]
    samples = deep or samples
    parts = [each.part.values[:, :, : None if with_alpha else each.part.colours or None].ravel() for each in samples]
    values = np.concatenate([*parts, *(each.extremes for each in samples)])
    values = values[np.isfinite(values)]
    whites = [each.part.white for each in samples]
    if not len(values):
        return None if all(whites) else (0, 1)
    low, high = _extremes_without_outliers(values) if deep else (values.min(), values.max())
    if all(whites) and not _looks_blank(low, high, max(filter(None, whites))):
        return None
    if all(each.part.values.dtype.kind in "iu" for each in samples) and 0 <= low < high / 2:
        return 0, 2 ** int(high).bit_length() - 1
    if low == high:
        return min(0, math.floor(low)), max(1, math.ceil(high))
    figure = math.floor(math.log10(high - low)) - 1  # outwards, to two figures of the span
    unit = 10.0**figure
    return round(math.floor(low / unit) * unit, -figure), round(math.ceil(high / unit) * unit, -figure)


def _extremes_without_outliers(values: Pixels) -> tuple[float, float]:
    """Return the least and the greatest value, but for those far from the rest: missing data or faulty pixels."""
    if len(inner := values[(values > values.min()) & (values < values.max())]) > 1:
        least, most = np.quantile(inner, [OUTLIERS, 1 - OUTLIERS])
        if reach := most - least:
            values = values[(values >= least - reach) & (values <= most + reach)]
    return values.min(), values.max()


def _looks_blank(low: float, high: float, white: float) -> bool:
    """Tell whether values that differ would all look black, or one grey, in their format's range."""
    is_dark = high <= white / (4 if white == 65535 else 16)  # 14 bits fill a quarter of 16
    is_flat = white == 65535 and high - low < white / 16
    return low != high and (is_dark or is_flat)


def overrides(samples: list[PixelSample], bands: int | None, given: ValueRangeSetting = None) -> str:
    """Return the overrides that read `bands` bands, if not None, in a range that fits, if none is `given`."""
    words = [f"dataset.channels={bands}"] if bands else []
    value_range = given or fitting_range(samples, with_alpha=bool(bands))
    if bands == 3 and not value_range and not samples[0].part.colours:  # without one, three pages show the first
        value_range = (0, samples[0].part.white or 1)
    if value_range and not given:
        words.append(shell_word(f"dataset.value_range=[{value_range[0]:.12g},{value_range[1]:.12g}]"))
    if bands not in (None, 1, 3):  # the presets' normalizations have three values
        words.append(NORMALIZE)
    return " ".join(words)


def fitted_note(settings: dict[str, Any]) -> str:
    words = (f"dataset.{key}={value}".replace(" ", "") for key, value in settings.items() if value)
    return f"Read with {' '.join(words)}, which suits a sample of the images."
