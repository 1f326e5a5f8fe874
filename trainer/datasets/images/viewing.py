"""From one of Pillow's images to the pixels that a viewer shows."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from trainer.datasets.base import Pixels
from trainer.datasets.images.profiles import in_srgb

# For each EXIF orientation: whether rows and columns swap, and then the steps down and across.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def part_of(pixels: Pixels, box: Box) -> Pixels:
    return pixels[box.top : box.top + box.height, box.left : box.left + box.width]


def viewed_pixels(image: Image.Image, channels: int, colour_profiles: bool = False) -> Pixels:
    """Convert an image of any mode to uint8, height × width × `channels` (1 or 3)."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    elif colour_profiles:
        image = in_srgb(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.mode != (mode := "RGB" if channels == 3 else "L"):
        image = image.convert(mode)
    return np.array(image).reshape(image.height, image.width, channels)


def orientation_of(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows a photo whose metadata is damaged
        return 1


def upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation not in _TURNS:
        return pixels
    swap, down, across = _TURNS[orientation]
    # Whole pixels move several times faster than their values one by one.
    whole = np.ascontiguousarray(pixels).view(f"V{pixels[0, 0].nbytes}")
    return (whole.swapaxes(0, 1) if swap else whole)[::down, ::across].copy().view(pixels.dtype)


def turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _TURNS and _TURNS[orientation][0] else size


def before_turning(box: Box, size: tuple[int, int], orientation: int) -> Box:
    """Return where a box of the upright image, which has this size, lies in the stored one."""
    swap, down, across = _TURNS.get(orientation, (0, 1, 1))
    top = box.top if down > 0 else size[0] - box.top - box.height
    left = box.left if across > 0 else size[1] - box.left - box.width
    return Box(left, top, box.width, box.height) if swap else Box(top, left, box.height, box.width)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey from its format's range. Pillow's own conversion clips it to white."""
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
