"""Looks at a few files before training, for the settings that keep their contrast and their bands."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from trainer.datasets.cache.values import remembered
from trainer.datasets.images.advice import PixelSample, fitting_range, overrides
from trainer.datasets.images.decode import Decoding, Misfit, first_mention, read_stored
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.images.stored import TIFF_STARTS, Stored, ValueRangeSetting
from trainer.errors import UserError
from trainer.reporting.text import counted

MOST_FILES, FEWEST_FILES, MOST_VALUES = 48, 3, 50_000_000
NEARLY = 16  # levels of 255 from black or white
DIM = 64  # as 14 bits in 16 are


@dataclass(frozen=True)
class _Seen:
    """What one file holds, and what decoding makes of it."""

    name: str
    sample: PixelSample
    is_tiff: bool
    misfit: str = ""
    loss: str = ""
    lack: str = ""  # why its stored values are unknown
    darkest: int = 0  # once decoded
    brightest: int = 255


class SettingsFound(UserError):
    """The images must be read again with other dataset keys. The argument has their values."""


def survey_pixels(images: EncodedImages, *, decides: bool) -> list[str]:
    """Return warnings about how a few of the images decode, or raise a UserError with the settings that fit.

    If it `decides`, as under value_range=auto, it raises SettingsFound where it can tell what to use.
    """

    def judge() -> tuple[str, str]:
        if not (seen := list(_sample(images))):
            return "", ""
        if decides:
            _decide(seen, images.decoding)
        return _judge(seen, images.decoding), next((each.loss for each in seen if each.loss), "")

    has_codecs = find_spec("imagecodecs") is not None
    warning, loss = remembered(f"survey {images.cache_key} {has_codecs} {decides}", judge)
    first_mention(loss)  # the warning says it
    return [warning] if warning else []


def _sample(images: EncodedImages) -> Iterator[_Seen]:
    values = 0
    count = int(images.blocks.starts[:3][-1]) if images.blocks else len(images)  # the first blocks spare many requests
    rows = np.random.default_rng(0).choice(count, min(count, MOST_FILES), replace=False)
    for done, row in enumerate(rows.tolist()):
        if done >= FEWEST_FILES and values > MOST_VALUES:
            return
        try:
            seen, size = _look_at(images.encoded(row), images.name(row), images.decoding)
        except UserError:  # reading it in its turn will say so
            values += MOST_VALUES // 8  # finding that out can take as long as a large image
        else:
            values += size
            yield seen


def _look_at(data: bytes, name: str, decoding: Decoding) -> tuple[_Seen, int]:
    """Return what a file holds, and its number of values."""
    is_tiff, lack = data.startswith(TIFF_STARTS), ""
    try:
        pixels, loss = decoding.decode_with_loss(data, name)
    except Misfit as error:
        stored = read_stored(data, name)
        return _Seen(name, PixelSample.of(stored), is_tiff, misfit=error.args[0]), stored.values.size
    stored = Stored.of(pixels, colours=decoding.channels if decoding.channels in (1, 3) else 0)
    if not (data.startswith(b"\xff\xd8") and decoding.as_viewed):  # a JPEG stores what it shows
        try:
            stored = read_stored(data, name)
        except UserError as error:  # such as for want of a codec
            lack = str(error)
    seen = _Seen(name, PixelSample.of(stored), is_tiff, "", loss, lack, int(pixels.min()), int(pixels.max()))
    return seen, stored.values.size


def _decide(seen: list[_Seen], decoding: Decoding) -> None:
    """Ask for the range that fits and for a band that passes for transparency, or stop where something is lost."""
    samples, channels = [each.sample for each in seen], decoding.channels
    bands, hides_a_band = _shared_bands(samples), _hides_a_band(seen, decoding)
    if hides_a_band and (channels, bands) == (3, 4):
        channels = 4
    elif hides_a_band or any(each.loss or each.lack for each in seen):
        if problem := _judge(seen, decoding):
            as_viewed = overrides(samples, None) or "dataset.value_range=null"
            raise UserError(f"{problem}\nTo read only what a viewer shows, set {as_viewed}")
        return
    elif bands != channels and not all(each.part.colours for each in samples):
        return  # no range would make them fit
    value_range = fitting_range(samples, with_alpha=channels == bands)
    settings: dict[str, Any] = {"channels": channels} if hides_a_band else {}
    if value_range or hides_a_band:
        raise SettingsFound(settings | {"value_range": value_range and list(value_range)})


def _judge(seen: list[_Seen], decoding: Decoding) -> str:
    """Return the warning that the files call for, if any. Settings that cannot read them are refused."""
    if misfit := next((each.misfit for each in seen if each.misfit), ""):
        raise _refusal(misfit, seen, decoding)
    samples, given = [each.sample for each in seen], decoding.value_range
    bands = _shared_bands(samples)
    if lossy := next((each for each in seen if each.loss), None):
        return f"{lossy.name} has {lossy.loss}. {_keeping_all_bands(samples, given)}"
    brightest, is_white = max(each.brightest for each in seen), min(each.darkest for each in seen) >= 255 - NEARLY
    blank = f"The images are nearly all {'white' if is_white else 'black'}, in a sample of {len(seen)}."
    if lack := next((each.lack for each in seen if each.lack), ""):
        return f"{blank} What would suit them is unknown. {lack}" if is_white or brightest <= DIM else ""
    if _hides_a_band(seen, decoding):
        return (
            f"Band {bands} of the images, such as {seen[0].name}, is taken for transparency, which "
            f"{'leaves them nearly all white' if is_white else 'fades them to white'}. To read it as a band like the "
            f"others, set {overrides(samples, bands, given)}"
        )
    return _range_warning(seen, decoding, blank if is_white or brightest <= NEARLY else "", is_white)


def _refusal(misfit: str, seen: list[_Seen], decoding: Decoding) -> UserError:
    samples = [each.sample for each in seen]
    colours = [each.part.colours for each in samples]
    if all(colours) and decoding.channels in (1, 3):
        return Misfit(misfit, overrides(samples, None))
    if (bands := _shared_bands(samples)) or all(colours):
        return Misfit(misfit, overrides(samples, bands or max(colours), decoding.value_range))
    example = {each.sample.part.bands: each.name for each in seen}
    found = " and ".join(f"{name} has {counted(count, 'band')}" for count, name in list(example.items())[:3])
    return UserError(f"The images cannot share one dataset.channels: {found}. Convert or move the odd ones.")


def _keeping_all_bands(samples: list[PixelSample], given: ValueRangeSetting) -> str:
    if (bands := _shared_bands(samples)) and not all(each.part.colours for each in samples):
        return f"To read all {bands} bands, set {overrides(samples, bands, given)}"
    return "To use the rest, give every file the same bands, in pages of one size."


def _range_warning(seen: list[_Seen], decoding: Decoding, blank: str, is_white: bool) -> str:
    """Warn of a value range that flattens the images. `blank` says so if they are nearly all black or white."""
    samples, given = [each.sample for each in seen], decoding.value_range
    if given and not (blank or _is_clipped(samples, given)):
        return ""
    fitting = fitting_range(samples, with_alpha=decoding.channels == max(each.part.bands for each in samples))
    if fitting == given:
        return f"{blank} Check that they are the right files, such as {seen[0].name}." if blank else ""
    problem = "The images use little of their format's range, so they are nearly all black or one grey."
    if given:
        problem = "dataset.value_range leaves the images nearly all black or white."
    elif is_white:
        problem = blank
    fix = f"To keep their contrast, set {overrides(samples, None)}" if fitting else "Set dataset.value_range=null"
    return f"{problem} {fix}"


def _shared_bands(samples: list[PixelSample]) -> int | None:
    counts = {each.part.bands for each in samples}
    return counts.pop() if len(counts) == 1 else None


def _hides_a_band(seen: list[_Seen], decoding: Decoding) -> bool:
    """Tell whether alpha is a measurement. A cut-out is mostly solid or clear, and a tint has one alpha."""
    if _shared_bands([each.sample for each in seen]) in (None, decoding.channels) or not seen[0].sample.part.has_alpha:
        return False
    if min(each.darkest for each in seen) >= 255 - NEARLY:
        return True
    alphas = [each.sample.part.eight_bits(None)[0, :, -1] for each in seen]
    partial = np.mean([np.mean((alpha > 0) & (alpha < 250)) for alpha in alphas])
    is_varied = np.ptp(np.concatenate(alphas)) > 0
    return bool(is_varied and partial > (0.5 if seen[0].is_tiff else 0.9))


def _is_clipped(samples: list[PixelSample], value_range: tuple[float, float]) -> bool:
    values = np.concatenate([each.part.values[:, :, : each.part.colours or None].ravel() for each in samples])
    return bool(np.mean(values > value_range[1]) > 0.9)
