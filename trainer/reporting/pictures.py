"""The dashboard's pictures, drawn with Pillow because a plotting library takes a second to import."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from trainer.datasets.base import Images, Indices, Pixels
from trainer.engine.evaluation import Evaluation

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SHOWN_IMAGES, COLUMNS = 24, 6
MOST_CLASSES = 30
TILE, CELL, LINE, GAP, NAME_WIDTH, FONT_SIZE = 96, 38, 16, 6, 150, 12
DEEP_BLUE = np.array([8, 69, 148])
# Pillow's own font has little beyond ASCII. These come with Linux, Windows or macOS.
SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "Arial Unicode.ttf")


def training_grid(
    images: NDArray[np.float32], labels: Iterable[int], classes: Sequence[str], mean: Pixels, std: Pixels
) -> Image.Image:
    """`images` are N×H×W×C as the model got them, after normalization by `mean` and `std`."""
    scale, shift = (each if each.size == images.shape[3] else each.mean() for each in (std, mean))
    pixels = np.nan_to_num(images * scale + shift)
    if ((pixels < -0.1) | (pixels > 1.1)).mean() > 0.1:  # a step of the user's has scaled them some other way
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return _grid(pixels, [[drawable_name(classes, label)] for label in labels])


def mistakes_grid(evaluation: Evaluation, images: Images, classes: Sequence[str]) -> Image.Image | None:
    worst = surest_mistakes(evaluation)
    captions = [
        [
            f"is {drawable_name(classes, evaluation.labels[each])}",
            f"{evaluation.confidence[each]:.0%} {drawable_name(classes, evaluation.predicted[each])}",
        ]
        for each in worst
    ]
    return _grid((images.read(int(evaluation.rows[each])) for each in worst), captions) if captions else None


def surest_mistakes(evaluation: Evaluation) -> Indices:
    """Where the model was wrong with most confidence, which is where wrong labels show up."""
    wrong = np.flatnonzero(evaluation.labels != evaluation.predicted)
    return wrong[np.argsort(-evaluation.confidence[wrong], kind="stable")[:SHOWN_IMAGES]]


def most_confused(evaluation: Evaluation) -> tuple[Indices, Indices]:
    """The classes that take part in most mistakes, in their order, and their part of the confusion matrix."""
    pairs = np.stack([evaluation.labels, evaluation.predicted])
    mistakes = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=evaluation.num_classes)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(counts, tuple(np.searchsorted(shown, pairs[:, np.isin(pairs, shown).all(0)])), 1)
    return shown, counts


def confusion_chart(evaluation: Evaluation, classes: Sequence[str]) -> Image.Image:
    """Counts, shaded by their share of the true class."""
    shown, counts = most_confused(evaluation)
    depth = np.sqrt(counts / np.maximum(evaluation.class_counts[shown], 1)[:, None])
    names = [_text(drawable_name(classes, each), NAME_WIDTH) for each in shown]
    edge, side = max(4 * LINE, *(name.width for name in names)) + 2 * GAP, CELL * len(shown)
    chart = Image.new("RGB", (edge + side + GAP, edge + side + GAP), "white")
    shades = Image.fromarray((255 + depth[:, :, None] * (DEEP_BLUE - 255)).astype(np.uint8))
    chart.paste(shades.resize((side, side), Image.Resampling.NEAREST), (edge, edge))

    chart.paste("gray", (GAP, edge - LINE), _text("true", edge))
    across = _text("predicted", edge).rotate(90, expand=True)
    chart.paste("gray", (edge - LINE, edge - GAP - across.height), across)
    starts = range(edge, edge + side, CELL)
    inset = (CELL - LINE) // 2
    for start, name in zip(starts, names, strict=True):
        chart.paste("black", (GAP, start + inset), name)
        chart.paste("black", (start + inset, edge - GAP - name.width), name.rotate(90, expand=True))
    for row, column in zip(*counts.nonzero(), strict=True):
        count = counts[row, column]
        number = _text(str(count) if count < 10_000 else f"{count // 1000}k", CELL)
        corner = starts[column] + (CELL - number.width) // 2, starts[row] + inset
        chart.paste("white" if depth[row, column] > 0.55 else "black", corner, number)
    return chart


def drawable_name(classes: Sequence[str], label: int) -> str:
    """The class's name, or its number where no font at hand has the letters."""
    name = " ".join(classes[label].split())
    return name if name and _font_for(name) else f"#{label}"


def _grid(images: Iterable[Pixels], captions: Sequence[Sequence[str]]) -> Image.Image:
    width, height = TILE + GAP, TILE + LINE * len(captions[0]) + GAP
    rows, columns = -(-len(captions) // COLUMNS), min(COLUMNS, len(captions))
    grid = Image.new("RGB", (columns * width + GAP, rows * height + GAP), "white")
    for index, (pixels, lines) in enumerate(zip(images, captions, strict=True)):
        left, top = GAP + index % COLUMNS * width, GAP + index // COLUMNS * height
        grid.paste(_tile(pixels), (left, top))
        for number, line in enumerate(lines):
            grid.paste("black", (left, top + TILE + number * LINE), _text(line, TILE))
    return grid


def _tile(pixels: Pixels) -> Image.Image:
    if pixels.dtype != np.uint8:
        pixels = (np.nan_to_num(pixels).clip(0, 1) * 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, 0]).convert("RGB")
    # A sliver of an image would otherwise shrink to nothing.
    image = image.resize((max(image.width, -(-image.height // TILE)), max(image.height, -(-image.width // TILE))))
    method = Image.Resampling.NEAREST if max(image.size) < TILE else Image.Resampling.BILINEAR
    return ImageOps.pad(image, (TILE, TILE), method, color="white")


@lru_cache(maxsize=1024)
def _text(text: str, most_width: int) -> Image.Image:
    """A mask of one line, cut off at `most_width`."""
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
