"""The dashboard's confusion matrix and its grid of mistakes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from trainer.datasets.base import Images, Indices
from trainer.objectives.classification.results import ClassResults
from trainer.objectives.mistakes import mistakes_picture
from trainer.reporting.drawing import GAP, LINE, SHOWN_IMAGES, drawable_name, text_mask

MOST_CLASSES = 30
CELL, NAME_WIDTH = 38, 150
DEEP_BLUE = np.array([8, 69, 148])


def mistakes_grid(results: ClassResults, images: Images) -> Image.Image | None:
    def describe(at: int, names: Sequence[str]) -> tuple[str, str]:
        return f"is {names[results.labels[at]]}", f"{results.confidence[at]:.0%} {names[results.predicted[at]]}"

    return mistakes_picture(surest_mistakes(results), results.rows, images, results.classes, describe)


def surest_mistakes(results: ClassResults) -> Indices:
    """Return the samples on which the model was wrong with most confidence, which is where wrong labels show up."""
    wrong = np.flatnonzero(results.labels != results.predicted)
    return wrong[np.argsort(-results.confidence[wrong], kind="stable")[:SHOWN_IMAGES]]


def most_confused(results: ClassResults) -> tuple[Indices, Indices]:
    """Return the classes that take part in most mistakes, in their order, and their part of the confusion matrix."""
    pairs = np.stack([results.labels, results.predicted])
    mistakes = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=results.num_classes)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(counts, tuple(np.searchsorted(shown, pairs[:, np.isin(pairs, shown).all(0)])), 1)
    return shown, counts


def confusion_chart(results: ClassResults) -> Image.Image:
    """Draw the confusion matrix's counts, shaded by their share of the true class."""
    shown, counts = most_confused(results)
    depth = np.sqrt(counts / np.maximum(results.class_counts[shown], 1)[:, None])
    names = [text_mask(drawable_name(results.classes, each), NAME_WIDTH) for each in shown]
    edge, side = max(4 * LINE, *(name.width for name in names)) + 2 * GAP, CELL * len(shown)
    chart = Image.new("RGB", (edge + side + GAP, edge + side + GAP), "white")
    shades = Image.fromarray((255 + depth[:, :, None] * (DEEP_BLUE - 255)).astype(np.uint8))
    chart.paste(shades.resize((side, side), Image.Resampling.NEAREST), (edge, edge))

    chart.paste("gray", (GAP, edge - LINE), text_mask("true", edge))
    across = text_mask("predicted", edge).rotate(90, expand=True)
    chart.paste("gray", (edge - LINE, edge - GAP - across.height), across)
    starts = range(edge, edge + side, CELL)
    inset = (CELL - LINE) // 2
    for start, name in zip(starts, names, strict=True):
        chart.paste("black", (GAP, start + inset), name)
        chart.paste("black", (start + inset, edge - GAP - name.width), name.rotate(90, expand=True))
    for row, column in zip(*counts.nonzero(), strict=True):
        count = counts[row, column]
        number = text_mask(str(count) if count < 10_000 else f"{count // 1000}k", CELL)
        corner = starts[column] + (CELL - number.width) // 2, starts[row] + inset
        chart.paste("white" if depth[row, column] > 0.55 else "black", corner, number)
    return chart
