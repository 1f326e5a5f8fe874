"""Makes new images like those that a model was trained on, before its own transform sees them."""

import math

import numpy as np
import torch
from PIL import Image

from trainer.datasets import ArrayImages, Images
from trainer.datasets.base import Pixels
from trainer.datasets.cache import Downscaled
from trainer.errors import UserError
from trainer.tasks.inputs import Inputs
from trainer.transforms.resize import Resampler


class Conformed(Images):
    """`images` with the channels, the size and the range of values in `inputs`."""

    def __init__(self, images: Images, inputs: Inputs) -> None:
        if images.channels != inputs.channels and {images.channels, inputs.channels} != {1, 3}:
            raise UserError(
                f"The model takes images of {inputs.channels} channels, and these have {images.channels}. "
                "Give it arrays like those it was trained on, with task=evaluate."
            )
        self.images, self.inputs = images, inputs
        self.channels, self.runs_user_code = inputs.channels, images.runs_user_code

    def __len__(self) -> int:
        return len(self.images)

    def read(self, row: int) -> Pixels:
        pixels, inputs = self.images.read(row), self.inputs
        if inputs.downscale and pixels.dtype == np.uint8:
            pixels = Downscaled(ArrayImages(pixels[None]), inputs.downscale).read(0)
        if pixels.shape[2] != self.channels:
            pixels = pixels.repeat(3, axis=2) if self.channels == 3 else _grey(pixels)
        if inputs.size and list(pixels.shape[:2]) != inputs.size:
            pixels = _fit(pixels, *inputs.size)
        if inputs.dtype == "float32" and pixels.dtype == np.uint8:
            black, white = inputs.value_range
            pixels = pixels * np.float32((white - black) / 255) + np.float32(black)
        return pixels

    def fingerprint(self) -> str:
        return f"{self.images.fingerprint()}, conformed to {self.inputs}"


def _grey(pixels: Pixels) -> Pixels:
    if pixels.dtype == np.uint8:
        return np.array(Image.fromarray(pixels).convert("L"))[:, :, None]
    return pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)


def _fit(pixels: Pixels, height: int, width: int) -> Pixels:
    """The largest central part of the wanted proportions, resized."""
    rows, columns = pixels.shape[:2]
    kept_rows, kept_columns = (
        min(rows, math.ceil(columns * height / width)),
        min(columns, math.ceil(rows * width / height)),
    )
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    part = torch.from_numpy(pixels[top : top + kept_rows, left : left + kept_columns].copy())
    return Resampler().resize_one(part.permute(2, 0, 1), (height, width)).permute(1, 2, 0).contiguous().numpy()
