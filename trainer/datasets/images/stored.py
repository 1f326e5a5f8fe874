"""An image's bands and values as its file stores them, before anything is taken for black, white or transparent."""

import io
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from trainer.datasets.base import Pixels
from trainer.datasets.images.limits import MAX_BANDS, check_size
from trainer.datasets.images.viewing import upright
from trainer.extras import import_extra

ValueRangeSetting = tuple[float, float] | None

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_ALPHAS, _PLANAR, _SIGNED, _UNCOMPRESSED, _JPEG = (1, 2), 2, 2, 1, 7
_ORIENTATION = 274
_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Stored:
    """An image's values, and what its file says that they mean."""

    values: Pixels  # height × width × bands, upright
    white: float | None  # by the format's own range, if that tells
    colours: int = 0  # 1 or 3 when the bands are grey or RGB, perhaps followed by alpha; 0 for any others
    inverted: bool = False  # zero means white

    @classmethod
    def of(cls, values: Pixels, bits: int = 0, colours: int = 0, inverted: bool = False) -> "Stored":
        white = None
        if values.dtype.kind not in "biuf":
            raise ValueError(f"its values are of type {values.dtype}")
        if (values.dtype.kind in "bu" and values.itemsize <= 2) or (values.dtype == np.int8 and values.min() >= 0):
            white = 2 ** (bits or 8 * values.itemsize) - 1
        elif values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
            white = 1
        return cls(values, white, colours, inverted)

    @property
    def bands(self) -> int:
        return self.values.shape[2]

    @property
    def has_alpha(self) -> bool:
        return 0 < self.colours < self.bands

    def eight_bits(self, value_range: ValueRangeSetting, *, with_alpha: bool = False) -> Pixels:
        """Scale the values to uint8. It needs `value_range` if `white` is None."""
        own = (0, self.white or 1)
        low, high = value_range or own
        if self.values.dtype == np.uint8 and (low < 0 or high > 255):  # a range meant for the deeper files
            low, high = own
        pixels = _scaled(self.values, *((high, low) if self.inverted else (low, high)))
        if with_alpha:
            pixels[:, :, -1:] = _scaled(self.values[:, :, -1:], 0, self.white or high)
        return pixels


def _scaled(values: Pixels, black: float, white: float) -> Pixels:
    pixels = np.empty(values.shape, np.uint8)
    rows = max(1, _CHUNK_VALUES // values[0].size)
    for top in range(0, len(values), rows):
        part = values[top : top + rows].astype(np.result_type(values.dtype, np.float32))
        part = np.fmin(np.fmax(part, min(black, white)), max(black, white))  # which also takes NaN for the least
        pixels[top : top + rows] = np.rint((part - black) * (255 / (white - black)))
    return pixels


def stored_in_image(image: Image.Image, channels: int) -> Stored:
    if image.mode == "CMYK" and channels == 4:
        return Stored.of(np.asarray(image))
    colours = 1 if Image.getmodebase(image.mode) == "L" else 3
    if not image.mode.startswith(("I", "F")):
        mode = ("L" if colours == 1 else "RGB") + ("A" if image.has_transparency_data else "")
        image = image if image.mode == mode else image.convert(mode)
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and image.format in ("PNG", "PPM"):  # Pillow widens their 16 bits
        values = values.astype(np.uint16)
    return Stored.of(values, colours=colours)


def stored_in_deep_png(data: bytes, name: str) -> Stored:
    """Read a 16-bit colour PNG, of which Pillow would keep only the upper 8 bits."""
    values = import_extra("imagecodecs", "codecs", f"Reading all 16 bits of {name}").png_decode(data)
    return Stored.of(values, colours=3 if values.shape[2] >= 3 else 1)


class Tiff:
    """A TIFF's layout. Its pages count as bands, except for thumbnails, overviews and masks."""

    def __init__(self, data: bytes) -> None:
        import tifffile

        self._size, self._file = len(data), tifffile.TiffFile(io.BytesIO(data))
        pages: list[Any] = list(islice(self._file.pages, 2 * MAX_BANDS))
        if not pages:
            raise ValueError("it is a TIFF file that is cut short or has no pages")
        self.first = first = pages[0]
        self.pages = [first, *(page for page in pages[1:] if not (page.is_reduced or page.is_mask))]
        self.page_bands = first.samplesperpixel * first.imagedepth
        self.is_stack = all((page.shape, page.dtype) == (first.shape, first.dtype) for page in self.pages)
        self.has_values = first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or first.compression == _JPEG
        colours = 3 if first.photometric in (_RGB, _YCBCR) else 1
        alpha = self.page_bands == colours + 1 and (first.extrasamples or _ALPHAS)[0] in _ALPHAS
        self.colours = colours if self.page_bands == colours + alpha else 0

    @property
    def bands(self) -> int:
        """The number of bands in all pages. Given a bare height × width × bands, tifffile writes a page per row."""
        height, width = self.first.imagelength, self.first.imagewidth
        count = self.page_bands * len(self.pages) if self.is_stack else self.page_bands
        return width if self._may_be_rows and 2 * width <= min(count, height) else count

    @property
    def _may_be_rows(self) -> bool:
        return self.is_stack and self.page_bands == 1 and len(self.pages) > 1 and self.first.is_shaped

    @property
    def is_misread_by_pillow(self) -> bool:
        page = self.first
        is_deep_planar = page.planarconfig == _PLANAR and page.samplesperpixel > 1 and page.bitspersample != 8
        return page.sampleformat == _SIGNED or (is_deep_planar and page.compression == _UNCOMPRESSED)

    def left_out(self, channels: int | None) -> str:
        """Say what `read` leaves out, in words; or, given None, what Pillow does."""
        if len(self.pages) > 1 and not (channels and self.has_values and self._reads_every_page(channels)):
            return "several pages, of which only the first is read"
        if not channels and not self.colours and self.first.photometric <= _RGB:
            return f"{self.page_bands} bands, of which some are left out"
        return ""

    def _is_in_rows(self, channels: int) -> bool:
        return self._may_be_rows and self.first.imagewidth == channels != len(self.pages)

    def _reads_every_page(self, channels: int) -> bool:
        """Tell whether `channels` asks for all the pages as bands, and not for the first as a picture."""
        is_asked = channels not in (1, 3) or channels == self.page_bands * len(self.pages)
        return self._is_in_rows(channels) or (self.is_stack and is_asked)

    def read(self, channels: int, name: str) -> Stored:
        first, in_rows = self.first, self._is_in_rows(channels)
        pages = self.pages if self._reads_every_page(channels) else [first]
        if (count := self.page_bands * len(pages)) >= 2 * MAX_BANDS or (count > MAX_BANDS and not in_rows):
            raise ValueError(f"it has more than the limit of {MAX_BANDS:,} bands or pages")
        itemsize = (first.bitspersample + 7) // 8
        check_size(first.imagewidth, first.imagelength, self._size, count * itemsize)
        for page in pages:
            check_size(page.tilewidth, page.tilelength, self._size, page.tiledepth * self.page_bands * itemsize)
        try:
            # Each page is planes × depth × height × width × samples.
            parts = [page.asarray(squeeze=False, maxworkers=1).transpose(2, 3, 1, 0, 4) for page in pages]
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" in str(error) or isinstance(error, ImportError):
                import_extra("imagecodecs", "codecs", f"The compression of {name}")
            raise
        parts = [part.reshape(*part.shape[:2], -1) for part in parts]
        if in_rows:
            parts = [np.stack([part[:, :, 0] for part in parts])]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        values = upright(values, first.tags.valueof(_ORIENTATION, 1))
        colours = self.colours if len(pages) == 1 else 0
        return Stored.of(values, first.bitspersample, colours, first.photometric == _WHITE_IS_ZERO)
