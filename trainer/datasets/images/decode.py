"""Turn an image file into pixels: those that a viewer shows, or its bands as they are stored."""

import functools
import io
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import PIL
from PIL import Image

from trainer.datasets.base import Pixels
from trainer.datasets.formats import UNREAD_IMAGES
from trainer.datasets.images.advice import PixelSample, overrides
from trainer.datasets.images.jpeg import PlainJpeg
from trainer.datasets.images.limits import LIBRARY_SETTINGS, MAX_PIXELS, check_size
from trainer.datasets.images.shrinking import in_eighths, kept_eighths, shrunk
from trainer.datasets.images.stored import (
    TIFF_STARTS,
    Stored,
    Tiff,
    ValueRangeSetting,
    stored_in_deep_png,
    stored_in_image,
)
from trainer.datasets.images.viewing import orientation_of, upright, viewed_pixels
from trainer.errors import UserError
from trainer.reporting.log import log
from trainer.reporting.text import counted

HEIC_EXTENSIONS = frozenset({".heic", ".heif"})
IMAGE_EXTENSIONS = HEIC_EXTENSIONS | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm")
}
# Part of every cache key. Raise the number when a file would decode to other pixels than before.
DECODER_VERSION = f"2, Pillow {PIL.__version__}"

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_losses_said: set[str] = set()


class UnreadableImage(UserError):
    """One image is damaged, missing, too large or not an image at all."""


class Misfit(UnreadableImage):
    """A sound image that other settings would read. The arguments are the problem and those settings."""

    def __str__(self) -> str:
        return f"{self.args[0]} Set {self.args[1]}"


@dataclass(frozen=True)
class Decoding:
    """The settings that decide a file's pixels."""

    channels: int = 3
    value_range: ValueRangeSetting = None
    colour_profiles: bool = False
    decode_size: int | None = None  # a picture with twice this shorter side, or more, is shrunk toward it

    def __post_init__(self) -> None:
        if self.value_range and not 0 < self.value_range[1] - self.value_range[0] < math.inf:
            raise UserError(
                f"dataset.value_range={list(self.value_range)}: give the value of black and then a higher one for "
                "white, such as [0,4095]."
            )

    @property
    def as_viewed(self) -> bool:
        """Whether files are taken as pictures, and not as measurements."""
        return self.channels in (1, 3) and not self.value_range

    @property
    def key(self) -> str:
        """The settings as text. Fingerprints hold it, so its wording must not change."""
        if self.value_range:
            return f"{self.channels} channels, values {[float(each) for each in self.value_range]}"
        return f"{self.channels} channels{', colour profiles' if self.colour_profiles and self.as_viewed else ''}"

    @property
    def cache_key(self) -> str:
        """Text that changes whenever a file would decode to other pixels."""
        size = f", size {self.decode_size}" if self.decode_size else ""
        return f"{self.key}{size}, decoder {DECODER_VERSION}"

    @property
    def details(self) -> dict[str, Any]:
        """What to record with the run, so that new images are decoded alike."""
        value_range = self.value_range and list(self.value_range)
        size = {"decode_size": self.decode_size} if self.decode_size else {}
        return {"decoding": {"value_range": value_range, "colour_profiles": self.colour_profiles, **size}}

    def plain_jpeg(self, data: bytes, *, is_bare: bool = False) -> PlainJpeg | None:
        """Open an ordinary JPEG, which can then be decoded in part. None for any other file."""
        if not self.as_viewed:
            return None
        return PlainJpeg.open(data, self.channels, self.colour_profiles, self.decode_size, is_bare=is_bare)

    def decode(self, source: bytes | Path, name: str) -> Pixels:
        """Return upright uint8 pixels, height × width × channels. Errors call the image `name`."""
        data = source if isinstance(source, bytes) else read_file(source, name)
        pixels, loss = self.decode_with_loss(data, name)
        if loss and first_mention(loss):
            log.warning("%s has %s. Other files may be like it.", name, loss)
        return pixels

    def decode_with_loss(self, data: bytes, name: str) -> tuple[Pixels, str]:
        """Return the pixels, and the bands or pages that they leave out, in words."""
        with _naming(data, name):
            tiff = _as_tiff(data)
            if self.as_viewed and (pixels := self._view(data, tiff)) is not None:
                return pixels, tiff.left_out(None) if tiff else ""
            pixels = self.from_stored(_stored(data, tiff, self.channels, name), name)
            return pixels, tiff.left_out(self.channels) if tiff else ""

    def from_stored(self, stored: Stored, name: str) -> Pixels:
        fits = stored.bands == self.channels or (stored.colours and self.channels in (1, 3))
        if not fits or not (self.value_range or stored.white):
            problem = f"it has {counted(stored.bands, 'band')}, not {self.channels}"
            if fits:
                where = " outside 0..1" if stored.values.dtype.kind == "f" else ""
                problem = f"its values are {stored.values.dtype}{where}, so black and white are unknown"
            advice = overrides([PixelSample.of(stored)], None if fits else stored.bands, self.value_range)
            raise Misfit(f"Cannot read the image {name}: {problem}.", advice)
        if stored.bands == self.channels:
            return stored.eight_bits(self.value_range)
        pixels = stored.eight_bits(self.value_range, with_alpha=stored.has_alpha)
        return viewed_pixels(Image.fromarray(pixels[:, :, 0] if stored.bands == 1 else pixels), self.channels)

    def _view(self, data: bytes, tiff: Tiff | None) -> Pixels | None:
        """Return the pixels that a viewer shows, or None for a TIFF that is beyond Pillow."""
        if (jpeg := self.plain_jpeg(data)) and (pixels := jpeg.decode()) is not None:
            return pixels
        if tiff and tiff.is_misread_by_pillow:
            return None
        try:
            image = _open(data)
            image.load()  # which turns a TIFF by itself, so the orientation is asked afterwards
            pixels = viewed_pixels(image, self.channels, self.colour_profiles)
            if (eighths := kept_eighths(min(image.size), self.decode_size)) < 8:
                pixels = shrunk(pixels, *in_eighths(pixels.shape, eighths))
            return upright(pixels, orientation_of(image))
        except Exception:
            if tiff and tiff.has_values:
                return None
            raise


def has_image_extension(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_EXTENSIONS


def first_mention(loss: str) -> bool:
    """Tell whether a kind of loss is yet to be warned of, and note that it has been."""
    is_new = loss not in _losses_said
    _losses_said.add(loss)
    return is_new


def read_stored(data: bytes, name: str) -> Stored:
    """Read every band of an image."""
    with _naming(data, name):
        tiff = _as_tiff(data)
        return _stored(data, tiff, tiff.bands if tiff else 3, name)


def read_file(path: str | os.PathLike[str], name: str, *, start: int = 0, count: int = -1) -> bytes:
    """Read an image file's bytes, or `count` of them from `start`."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):  # opening or reading one may never end
            raise _unreadable(name, "it is a pipe, a socket, a device or a folder, not an ordinary file")
        with io.FileIO(path) as file:
            if start:
                file.seek(start)
            # Reading to an unknown end takes three more system calls, after each of which a thread waits for the GIL.
            data = file.read(status.st_size if count < 0 else count)
            return data + file.read() if count < 0 and len(data) < status.st_size else data
    except OSError as error:
        raise _unreadable(name, error.strerror or str(error)) from error


@contextmanager
def _naming(data: bytes, name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the image."""
    try:
        with LIBRARY_SETTINGS:
            yield
    except (MemoryError, UserError):
        raise
    except Image.DecompressionBombError as error:
        raise _unreadable(name, f"it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        if data[4:12].startswith(_HEIC_BRANDS) and "HEIF" not in _formats():
            raise UserError(
                f"{name} is a HEIC photo, which needs the heic extra: pip install 'hydra-image-trainer[heic]'"
            ) from error
        if name.lower().endswith(UNREAD_IMAGES):
            raise UnreadableImage(
                f"Cannot read the image {name}: .{name.rpartition('.')[2]} files are not read. Convert it to PNG, JPEG "
                "or TIFF."
            ) from error
        raise _unreadable(name, "it is not in a known image format" if data else "the file is empty") from error
    except Exception as error:  # on damaged input the readers raise nearly anything
        raise _unreadable(name, str(error) or type(error).__name__) from error


def _unreadable(name: str, reason: str) -> UnreadableImage:
    return UnreadableImage(f"Cannot read the image {name}: {reason.strip().rstrip('.')}. Replace or remove it.")


def _as_tiff(data: bytes) -> Tiff | None:
    with suppress(Exception):  # Pillow may forgive what tifffile does not
        return Tiff(data) if data.startswith(TIFF_STARTS) else None
    return None


def _stored(data: bytes, tiff: Tiff | None, channels: int, name: str) -> Stored:
    if tiff and tiff.has_values:
        return tiff.read(channels, name)
    image = _open(data)
    if image.format == "PNG" and data[24] == 16 and data[25]:  # its depth, and a colour type other than grey
        check_size(*image.size, len(data), 8)
        stored = stored_in_deep_png(data, name)
    elif image.format == "PPM" and image.mode == "RGB" and len(data) >= 6 * image.width * image.height:
        raise ValueError("only a binary 8-bit colour PPM can be read as stored, so save it as PNG or TIFF")
    else:
        stored = stored_in_image(image, channels)
    return replace(stored, values=upright(stored.values, orientation_of(image)))


def _open(data: bytes) -> Image.Image:
    if data.startswith(b"GIF8") and len(data) >= 10:  # opening one may fill its whole canvas
        check_size(data[6] | data[7] << 8, data[8] | data[9] << 8, len(data))
    image = Image.open(io.BytesIO(data), formats=_formats())
    check_size(*image.size, len(data))
    return image


@functools.cache
def _formats() -> tuple[str, ...]:
    """List the formats that this installation reads. Pillow knows more, some of them through outside programs."""
    Image.init()
    try:
        import pillow_heif
    except ImportError:
        return tuple(name for name in _FORMATS if name in Image.OPEN and name != "HEIF")
    pillow_heif.register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
