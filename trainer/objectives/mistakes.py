"""The dashboard's picture of a model's worst answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainer.datasets.base import Images, Indices
from trainer.reporting.drawing import SHOWN_IMAGES, drawable_end, drawable_name, grid_of

TILE = 152  # six fit across a laptop's screen
# From a sample's position and the names to use for the classes, to the truth and the model's answer in a few words.
Describe = Callable[[int, Sequence[str]], tuple[str, str]]


def mistakes_picture(
    worst: Indices, ids: Indices, images: Images, classes: Sequence[str], describe: Describe
) -> Image.Image | None:
    """Draw the images at the positions `worst` in `ids`. The legend has the names in full, whatever the fonts."""
    if not len(worst):
        return None
    drawable = [drawable_name(classes, label) for label in range(len(classes))]
    captions, legend = [], [("", "file", "truth", "model")]
    for number, (at, row) in enumerate(zip(worst.tolist(), ids[worst].tolist(), strict=True), 1):
        captions.append((*describe(at, drawable), drawable_end(f"{number}. ", images.name(row), TILE)))
        legend.append((str(number), images.name(row), *describe(at, classes)))
    picture = grid_of(map(images.read, ids[worst].tolist()), captions, TILE)
    picture.info["legend"] = legend
    return picture


def largest_errors(errors: NDArray[Any]) -> Indices:
    """Return the samples with the largest error in any column, the worst first, and none without an error."""
    worst = np.argsort(-errors.max(1), kind="stable")[:SHOWN_IMAGES]
    return worst[errors[worst].any(1)]
