"""Pillow's pixels for an ordinary JPEG, without its copies and its time under the GIL, and no more than is needed."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import simplejpeg
from PIL import Image, ImageCms

from trainer.datasets.base import Pixels
from trainer.datasets.images.libjpeg import decode_box
from trainer.datasets.images.limits import LIBRARY_SETTINGS, check_size
from trainer.datasets.images.profiles import convert_in_place, transform_to_srgb
from trainer.datasets.images.shrinking import in_eighths, kept_eighths
from trainer.datasets.images.viewing import Box, before_turning, orientation_of, part_of, turned, upright

_EXIF, _PROFILE, _PIXELS, _PADDING = 0xE1, 0xE2, 0xDA, 0xFF  # markers
_BASELINE = 0xC0
_FRAMES = (_BASELINE, 0xC1, 0xC2)  # which hold the height
_BLOCK = 16  # lines, beyond which a pixel takes no colour from its neighbours


@dataclass(slots=True)
class PlainJpeg:
    """An ordinary JPEG file whose header has been read."""

    data: bytes
    channels: int
    height: int  # as stored
    width: int
    height_at: int | None  # in `data`
    is_baseline: bool
    eighths: int  # of each side that decoding keeps. The decoder then leaves out the finest detail of each block.
    orientation: int
    to_srgb: tuple[ImageCms.ImageCmsTransform, bytes] | None  # and the profile that it is made from

    @classmethod
    def open(
        cls, data: bytes, channels: int, colour_profiles: bool, decode_size: int | None, *, is_bare: bool = False
    ) -> "PlainJpeg | None":
        """Read the header, but not the metadata of a file known to be bare. None if only Pillow can decode it."""
        if not data.startswith(b"\xff\xd8"):
            return None
        places, orientation, to_srgb = dict(_segments(data)), 1, None
        try:
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            check_size(width, height, len(data))
            if not is_bare and (_PIXELS not in places or _EXIF in places or (colour_profiles and _PROFILE in places)):
                with LIBRARY_SETTINGS:
                    header = Image.open(io.BytesIO(data), formats=["JPEG"])
                orientation = orientation_of(header)
                profile = header.info.get("icc_profile", b"")
                if colour_profiles and (transform := transform_to_srgb(profile, header.mode)):
                    to_srgb = transform, profile
        except (ValueError, KeyError, OSError):  # Pillow forgives the harmless oddities and describes the rest
            return None
        if not ((colors == "Gray" and not to_srgb) or (colors == "YCbCr" and channels == 3)):
            return None
        height_at = next((places[marker] + 5 for marker in _FRAMES if marker in places), None)
        eighths = kept_eighths(min(height, width), decode_size)
        return cls(data, channels, height, width, height_at, _BASELINE in places, eighths, orientation, to_srgb)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the decoded and upright image."""
        return turned(in_eighths((self.height, self.width), self.eighths), self.orientation)

    @property
    def is_bare(self) -> bool:
        """Whether its metadata, which is slow to read, changes no pixel."""
        return self.orientation == 1 and not self.to_srgb

    def decode(self, box: Box | None = None, *, is_sound: bool = False) -> Pixels | None:
        """Return the upright pixels in `box`, or None if the file is at all damaged.

        A file that `is_sound`, having been decoded before, is read only down to the last line that the box needs.
        """
        box = before_turning(box or Box(0, 0, *self.size), self.size, self.orientation)
        height, width = in_eighths((self.height, self.width), self.eighths)
        pixels = None
        if self.is_baseline and box != (0, 0, height, width):
            pixels = decode_box(self.data, (height, width, self.channels), self.eighths, box, to_end=not is_sound)
        if pixels is None and (pixels := self._cut_from_whole_lines(box, is_sound)) is None:
            return None
        if self.to_srgb:
            convert_in_place(pixels := np.ascontiguousarray(pixels), *self.to_srgb)
        return upright(pixels, self.orientation)

    def _cut_from_whole_lines(self, box: Box, is_sound: bool) -> Pixels | None:
        """Decode the slower way, with a header that claims to end below the box if the file is sound.

        Only then, because the decoder's complaint of what follows would hide any other.
        """
        data: bytes | bytearray = self.data
        lines = min(self.height, (box.top + box.height) * 8 // self.eighths + _BLOCK)
        if is_cut := is_sound and self.height_at is not None and lines < self.height:
            assert self.height_at
            data = bytearray(data)
            data[self.height_at : self.height_at + 2] = lines.to_bytes(2, "big")
        height, width = in_eighths((lines if is_cut else self.height, self.width), self.eighths)
        least = {"min_height": height, "min_width": width} if self.eighths < 8 else {}
        colors = "RGB" if self.channels == 3 else "GRAY"
        try:
            pixels = simplejpeg.decode_jpeg(data, colors, fastdct=False, fastupsample=False, strict=not is_cut, **least)
        except ValueError:
            return None
        return part_of(pixels, box)


def _segments(jpeg: bytes) -> Iterator[tuple[int, int]]:
    """Yield each segment's marker and place, up to the pixels. It ends early where they are laid out oddly."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and (marker := jpeg[at + 1]) != _PADDING:
        yield marker, at
        if marker == _PIXELS:
            return
        at += 2 + (jpeg[at + 2] << 8 | jpeg[at + 3])
