"""Embedded colour profiles, applied as a viewer applies them."""

import ctypes
import functools
import io
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from trainer.datasets.base import Pixels

STRIP_PIXELS = 2**20
_LITTLECMS, _RGB = ctypes.CDLL(ImageCms.core.__file__), 0x40019  # its name for three bytes a pixel
_PROBE = np.indices((6, 6, 6), np.uint8).reshape(3, 1, -1).transpose(1, 2, 0) * np.uint8(51)


def in_srgb(image: Image.Image) -> Image.Image:
    """Convert an image to sRGB. It is returned as it is if its profile is absent, damaged or sRGB already."""
    mode = image.mode if image.mode in ("CMYK", "LAB") else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if (transform := transform_to_srgb(image.info.get("icc_profile"), mode)) is None:
        return image
    converted = transform.apply(image if image.mode == mode else image.convert(mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


def convert_in_place(pixels: Pixels, transform: ImageCms.ImageCmsTransform, profile: bytes) -> None:
    """Apply a profile's transform to contiguous pixels, so that a large photo is never held twice."""
    if handle := _littlecms_transform(profile):
        _LITTLECMS.cmsDoTransform(handle, pixels.ctypes, pixels.ctypes, pixels.size // 3)
        return
    rows = max(1, STRIP_PIXELS // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        pixels[top : top + rows] = transform.apply(Image.fromarray(pixels[top : top + rows]))


@functools.cache
def _littlecms_transform(profile: bytes) -> ctypes.c_void_p | None:
    """Make the transform that Pillow does, for use without its copies, which take longer and hold the GIL."""

    def make(name: str, *arguments: Any) -> ctypes.c_void_p:
        function = _LITTLECMS[name]
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    if not hasattr(_LITTLECMS, "cmsDoTransform"):  # as on Windows
        return None
    source, srgb = make("cmsOpenProfileFromMem", profile, len(profile)), make("cmsCreate_sRGBProfile")
    return make("cmsCreateTransform", source, _RGB, srgb, _RGB, ImageCms.Intent.PERCEPTUAL, ImageCms.Flags.NOCACHE)


@functools.lru_cache(64)
def transform_to_srgb(profile: Any, mode: str) -> ImageCms.ImageCmsTransform | None:
    if not profile or not isinstance(profile, bytes) or mode == "LAB":
        return None
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Threads share the transform, so it must not remember its last pixel.
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
    # There are many sRGB profiles under many names, so one is known by what it does.
    probe = Image.fromarray(_PROBE).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
