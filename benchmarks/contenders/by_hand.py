"""The photo recipe, written to be fast, for the libraries that leave it to their user."""

import math
import random
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from benchmarks.workload import CROP_AREA, CROP_ATTEMPTS, CROP_RATIO, SHRINKS, Workload


class Crop(NamedTuple):
    """A box in the photo as decoded at 1/`shrink` of its size."""

    top: int
    left: int
    height: int
    width: int
    shrink: int


def random_crop(photo: bytes, side: int, shrink: bool = True) -> Crop:
    """As torchvision's RandomResizedCrop draws it, at the smallest scale that leaves it `side` pixels each way."""
    rows, columns, *_ = simplejpeg.decode_jpeg_header(photo)
    for _ in range(CROP_ATTEMPTS):
        area, ratio = rows * columns * random.uniform(*CROP_AREA), math.exp(random.uniform(*map(math.log, CROP_RATIO)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= rows and 0 < width <= columns:
            break
    else:
        height, width = min(rows, round(columns / CROP_RATIO[0])), min(columns, round(rows * CROP_RATIO[1]))
    factor = max((each for each in SHRINKS if shrink and min(height, width) >= side * each), default=1)
    box = random.randint(0, rows - height), random.randint(0, columns - width), height, width
    return Crop(*(value // factor for value in box), factor)


class Normalize:
    """From HWC bytes. The constants are as large as an image, since broadcasting over three channels is slow."""

    def __init__(self, workload: Workload) -> None:
        mean, std = workload.statistics(255)
        self.scale, self.shift = (np.tile(values, (*workload.shape[1:], 1)) for values in (1 / std, -mean / std))

    def __call__(self, pixels: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
        np.multiply(pixels, self.scale, out=out)
        out += self.shift
