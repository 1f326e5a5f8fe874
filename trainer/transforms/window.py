"""Steps that only move pixels: crops, padding and flips. A run of them is one window on the stored image."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from trainer.transforms.step import Constant, Noise, Params, Size, Step

Border = Literal["constant", "edge", "reflect", "symmetric"]


@dataclass
class Window(Step):
    """A step that crops, pads or flips.

    Parameters are `top, left, down, right`: output pixel (y, x) is input pixel (top + y·down, left + x·right). `down`
    and `right` are 1, or -1 for a flip. Outside the image, `border` and `fill` say what is seen.
    """

    border: Border = field(default="constant", kw_only=True)
    fill: Constant = field(default_factory=lambda: Constant([0]), kw_only=True)  # one value, or one for each channel

    def pads(self, size: Size) -> bool:
        """Return whether the window can reach outside an image of `size`."""
        return False

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        out_height, out_width = self.output_size((height, width))
        top, left, down, right = params.long()[:, :, None].unbind(1)
        ys = top + down * torch.arange(out_height, device=images.device)
        xs = left + right * torch.arange(out_width, device=images.device)
        inside_ys, inside_xs = self._fold(ys, height), self._fold(xs, width)
        offsets = (inside_ys[:, :, None] * width + inside_xs[:, None, :]).flatten(1)
        moved = images.flatten(2).gather(2, offsets[:, None].expand(-1, channels, -1))
        moved = moved.view(count, channels, out_height, out_width)
        if self.border != "constant" or not self.pads((height, width)):
            return moved
        return self._fill_outside(moved, ys == inside_ys, xs == inside_xs)

    def apply_one(self, image: Tensor, params: Params) -> Tensor:
        size = image.shape[1], image.shape[2]
        if self.pads(size):
            return super().apply_one(image, params)
        top, left, down, right = (int(value) for value in params)
        height, width = self.output_size(size)
        top, left = min(top, top + down * (height - 1)), min(left, left + right * (width - 1))
        part = image[:, top : top + height, left : left + width]
        flipped = [axis for axis, direction in ((1, down), (2, right)) if direction < 0]
        return part.flip(flipped) if flipped else part

    def _fill_outside(self, images: Tensor, rows_inside: Tensor, columns_inside: Tensor) -> Tensor:
        # On a CPU, multiplying is several times faster than `where`.
        inside = rows_inside.to(images.dtype)[:, None, :, None] * columns_inside.to(images.dtype)[:, None, None, :]
        images.mul_(inside)
        if self.fill.values.any():
            images.add_((1 - inside) * self.fill.on(images.device).to(images.dtype)[:, None, None])
        return images

    def _fold(self, indices: Tensor, length: int) -> Tensor:
        if self.border in ("reflect", "symmetric"):
            repeated = int(self.border == "symmetric")
            period = max(1, 2 * (length - 1 + repeated))
            indices = indices % period
            return indices.minimum(period - repeated - indices)
        return indices.clamp(0, length - 1)


def placed(count: int, top: ArrayLike = 0, left: ArrayLike = 0, down: ArrayLike = 1, right: ArrayLike = 1) -> Params:
    """Return window parameters from scalars or from arrays of `count` values."""
    params = np.empty((count, 4), np.float32)
    for column, value in enumerate((top, left, down, right)):
        params[:, column] = value
    return params


@dataclass
class Flip(Window):
    horizontal: bool
    probability: float
    noise_width = 1

    def draw(self, noise: Noise, size: Size) -> Params:
        flipped = noise[:, 0] < self.probability
        if self.horizontal:
            return placed(len(noise), left=flipped * (size[1] - 1), right=1 - 2 * flipped)
        return placed(len(noise), top=flipped * (size[0] - 1), down=1 - 2 * flipped)
