"""Pillow's pixels for an ordinary JPEG, without its copies and its time under the GIL."""

import io

import simplejpeg
from PIL import Image

from trainer.datasets.base import Pixels
from trainer.datasets.images.limits import check_size
from trainer.datasets.images.profiles import convert_in_place, transform_to_srgb
from trainer.datasets.images.viewing import orientation_of, upright

_EXIF, _PROFILE, _PIXELS, _PADDING = 0xE1, 0xE2, 0xDA, 0xFF  # markers


def decode_plain_jpeg(data: bytes, channels: int, colour_profiles: bool) -> Pixels | None:
    """None for any other file."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
        if colors != "Gray" and (colors != "YCbCr" or channels == 1):
            return None
        check_size(width, height, len(data))
        orientation, transform = 1, None
        if _may_hold(data, (_EXIF, _PROFILE) if colour_profiles else (_EXIF,)):
            header = Image.open(io.BytesIO(data), formats=["JPEG"])
            orientation = orientation_of(header)
            transform = transform_to_srgb(header.info.get("icc_profile"), header.mode) if colour_profiles else None
        if transform and colors == "Gray":
            return None
        pixels = simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", fastdct=False, fastupsample=False)
    except (ValueError, KeyError):  # Pillow forgives the harmless oddities and describes the rest
        return None
    if transform:
        convert_in_place(pixels, transform)
    return upright(pixels, orientation)


def _may_hold(jpeg: bytes, markers: tuple[int, ...]) -> bool:
    """False when the segments before the pixels certainly have none of these markers."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] not in (*markers, _PADDING):
        if jpeg[at + 1] == _PIXELS:
            return False
        at += 2 + (jpeg[at + 2] << 8 | jpeg[at + 3])
    return True
