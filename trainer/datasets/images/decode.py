"""Turn an image file into the pixels that a viewer shows."""

import functools
import io
import os
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL
import simplejpeg
from PIL import ExifTags, Image

from trainer.datasets.base import Pixels
from trainer.errors import UserError

MAX_PIXELS = 1_000_000_000
MAX_SIDE = 2**24  # Pillow reports a much longer row as a lack of memory
HEIC_EXTENSIONS = frozenset({".heic", ".heif"})
IMAGE_EXTENSIONS = HEIC_EXTENSIONS | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm")
}
# Part of every cache key. Raise the number when a file would decode to other pixels than before.
DECODER_VERSION = f"1, Pillow {PIL.__version__}"

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_METADATA, _JPEG_PIXELS = 0xE1, 0xDA  # the APP1 and start-of-scan markers


class UnreadableImage(UserError):
    """One image is damaged, missing, too large or not an image at all."""


class _RaisedLimit:
    """Pillow's own limit refuses a 200-megapixel photo, and is one setting for the whole process. This raises it for
    as long as any thread is decoding.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS
        if hasattr(os, "register_at_fork"):
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._before and max(self._before, MAX_PIXELS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._before


_PILLOW_LIMIT = _RaisedLimit()


ValueRangeSetting = tuple[float, float] | None


@dataclass(frozen=True)
class Decoding:
    """The keys that decide a file's pixels. Their defaults here are those of the first release."""

    channels: int = 3
    value_range: ValueRangeSetting = None
    colour_profiles: bool = False

    @property
    def key(self) -> str:
        """Part of fingerprints, so it stays the same for the settings that stored runs have."""
        return f"{self.channels} channels"

    def decode(self, source: bytes | Path, name: str) -> Pixels:
        return decode_image(source, self.channels, name)


def decode_image(source: bytes | Path, channels: int, name: str) -> Pixels:
    """Upright height × width × `channels` (1 or 3) uint8, with transparency on white. Errors call the image `name`."""
    data = source if isinstance(source, bytes) else read_file(source, name)
    try:
        with _PILLOW_LIMIT:
            pixels = _decode_plain_jpeg(data, channels)
            return _decode_any(data, channels) if pixels is None else pixels
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise _unreadable(name, f"it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        if data[4:12].startswith(_HEIC_BRANDS) and "HEIF" not in _formats():
            raise UserError(
                f"{name} is a HEIC photo, which needs the heic extra: pip install 'hydra-image-trainer[heic]'"
            ) from error
        raise _unreadable(name, "it is not in a known image format" if data else "the file is empty") from error
    except Exception as error:  # on damaged input Pillow's readers raise nearly anything
        raise _unreadable(name, str(error) or type(error).__name__) from error


def read_file(path: str | os.PathLike[str], name: str, *, start: int = 0, count: int = -1) -> bytes:
    """An image file's bytes, or `count` of them from `start`."""
    try:
        with io.FileIO(path) as file:
            if start:
                file.seek(start)
            return file.read(count)
    except OSError as error:
        raise _unreadable(name, error.strerror or str(error)) from error


def _unreadable(name: str, reason: str) -> UnreadableImage:
    return UnreadableImage(f"Cannot read the image {name}: {reason.strip().rstrip('.')}. Replace or remove it.")


def _decode_plain_jpeg(data: bytes, channels: int) -> Pixels | None:
    """Pillow's pixels for an ordinary JPEG, without its copies and its time under the GIL. None for any other file."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
        if colors != "Gray" and (colors != "YCbCr" or channels == 1):
            return None
        _check_size(width, height)
        if _has_metadata(data) and _upright_turn(_open(data)) is not None:
            return None
        return simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", fastdct=False, fastupsample=False)
    except (ValueError, KeyError):  # Pillow forgives the harmless oddities and describes the rest
        return None


def _has_metadata(jpeg: bytes) -> bool:
    """False when the segments before the pixels certainly hold no EXIF or XMP."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] not in (_JPEG_METADATA, 0xFF):
        if jpeg[at + 1] == _JPEG_PIXELS:
            return False
        at += 2 + (jpeg[at + 2] << 8 | jpeg[at + 3])
    return True


def _decode_any(data: bytes, channels: int) -> Pixels:
    image = _open(data)
    _check_size(*image.size)
    image.load()
    return viewed_pixels(image, channels, _upright_turn(image))  # asked after loading, which turns a TIFF by itself


def viewed_pixels(image: Image.Image, channels: int, turn: Image.Transpose | None = None) -> Pixels:
    """Height × width × `channels` uint8 from an image of any mode."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.mode != (mode := "RGB" if channels == 3 else "L"):
        image = image.convert(mode)
    if turn is not None:
        image = image.transpose(turn)
    return np.array(image).reshape(image.height, image.width, channels)


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=_formats())


@functools.cache
def _formats() -> tuple[str, ...]:
    """The formats that this installation reads. Pillow knows more, some of them through outside programs."""
    Image.init()
    try:
        import pillow_heif
    except ImportError:
        return tuple(name for name in _FORMATS if name in Image.OPEN and name != "HEIF")
    pillow_heif.register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE:
        raise ValueError(f"it is {width:,} by {height:,} pixels, and a side may have {MAX_SIDE:,} at most")


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows a photo whose metadata is damaged
        return None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """ValueRange deep grey from its format's range. Pillow's own conversion clips it to white."""
    values = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    if image.mode == "F":
        white = 1
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its floating-point values are not in 0..1, so black and white are unknown")
    elif image.mode == "I" and tiff_tags:
        raise ValueError("its values are signed or 32-bit integers, so black and white are unknown")
    else:
        white = 2 ** tiff_tags.get(ExifTags.Base.BitsPerSample, [16])[0] - 1
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # zero means white
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
