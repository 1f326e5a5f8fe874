"""Grids of images with captions, drawn with Pillow because a plotting library takes a second to import."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from trainer.console import printable

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Pixels = NDArray[Any]

SHOWN_IMAGES, COLUMNS = 24, 6
TILE, LINE, GAP, FONT_SIZE, NARROW_LETTER = 96, 16, 6, 12, 5
# Pillow's own font has little beyond ASCII. These come with Linux, Windows or macOS.
SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "Arial Unicode.ttf")


def training_grid(images: NDArray[np.float32], captions: Iterable[str], mean: Pixels, std: Pixels) -> Image.Image:
    """Draw N×H×W×C images as the model got them, undoing the normalization by `mean` and `std`."""
    scale, shift = (each if each.size == images.shape[3] else each.mean() for each in (std, mean))
    pixels = np.nan_to_num(images * scale + shift)
    if ((pixels < -0.1) | (pixels > 1.1)).mean() > 0.1:  # a step of the user's has scaled them some other way
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return grid_of(pixels, [[caption] for caption in captions])


def drawable_name(classes: Sequence[str], label: int) -> str:
    """Return the class's name, or its number where no font at hand has the letters."""
    name = " ".join(classes[label].split())
    return name if name and _font_for(name) else f"#{label}"


def drawable_end(start: str, name: str, most_width: int) -> str:
    """Return `start` and as much of the end of `name` as fits. Letters that no font has become question marks."""
    name = printable(name, keep="")
    end = name[-most_width // NARROW_LETTER :]
    if not (font := _font_for(start + end)):
        return drawable_end(start, name.encode("ascii", "replace").decode(), most_width)
    while True:
        line = start + name if end == name else f"{start}...{end}"
        if not end or font.getlength(line) < most_width:
            return line
        end = end[1:]


def titled(picture: Image.Image, title: str) -> Image.Image:
    mask = text_mask(title, 4 * TILE)
    whole = Image.new("RGB", (max(picture.width, mask.width + 2 * GAP), GAP + LINE + picture.height), "white")
    whole.paste("black", (GAP, GAP), mask)
    whole.paste(picture, (0, GAP + LINE))
    return whole


def grid_of(images: Iterable[Pixels], captions: Sequence[Sequence[str]], side: int = TILE) -> Image.Image:
    width, height = side + GAP, side + LINE * len(captions[0]) + GAP
    rows, columns = -(-len(captions) // COLUMNS), min(COLUMNS, len(captions))
    grid = Image.new("RGB", (columns * width + GAP, rows * height + GAP), "white")
    for index, (pixels, lines) in enumerate(zip(images, captions, strict=True)):
        left, top = GAP + index % COLUMNS * width, GAP + index // COLUMNS * height
        grid.paste(_tile(pixels, side), (left, top))
        for number, line in enumerate(lines):
            grid.paste("black", (left, top + side + number * LINE), text_mask(line, side))
    return grid


def _tile(pixels: Pixels, side: int) -> Image.Image:
    if pixels.dtype != np.uint8:
        pixels = (np.nan_to_num(pixels).clip(0, 1) * 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, 0]).convert("RGB")
    # A sliver of an image would otherwise shrink to nothing.
    image = image.resize((max(image.width, -(-image.height // side)), max(image.height, -(-image.width // side))))
    method = Image.Resampling.NEAREST if max(image.size) < side else Image.Resampling.BILINEAR
    return ImageOps.pad(image, (side, side), method, color="white")


@lru_cache(maxsize=1024)
def text_mask(text: str, most_width: int) -> Image.Image:
    """Return a mask of one line, cut off at `most_width`."""
    font = _font_for(text) or _own_font()
    mask = Image.new("L", (min(most_width, int(font.getlength(text)) + 1), LINE))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


@lru_cache(maxsize=1024)
def _font_for(text: str) -> Font | None:
    if text.isascii():
        return _own_font()
    for font in _system_fonts():
        # A letter that the font lacks is drawn as the same box as one that no font has.
        box = bytes(font.getmask("\uffff"))
        if all(bytes(font.getmask(letter)) != box for letter in set(text) - {" "}):
            return font
    return None


@cache
def _own_font() -> Font:
    return ImageFont.load_default(FONT_SIZE)


@cache
def _system_fonts() -> list[Font]:
    fonts: list[Font] = []
    for name in SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, FONT_SIZE))
    return fonts
