"""Steps that set pixel values where they are: conversion to float, normalization and erasing."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainer.transforms.step import Constant, Noise, Params, Size, Span, Step

ATTEMPTS = 10  # at a random box that fits, as in torchvision


@dataclass
class Scale(Step):
    """Computes `pixel · scale + bias` in float32, with one value for all channels or one for each."""

    scale: Constant
    bias: Constant

    def then(self, other: "Scale") -> "Scale":
        """Return one step that does this and then `other`."""
        scale, bias = self.scale.values.astype(np.float64), self.bias.values.astype(np.float64)
        return Scale(Constant(scale * other.scale.values), Constant(bias * other.scale.values + other.bias.values))

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        return (images * _by_channel(self.scale, images)).add_(_by_channel(self.bias, images))


def _by_channel(constant: Constant, images: Tensor) -> Tensor:
    values = constant.on(images.device)
    if len(values) > 1 and images.stride(1) == 1 and images.device.type == "cpu":
        # A whole line laid out like the image's, or torch's inner loop would cover one pixel at a time.
        return values.expand(1, images.shape[3], -1).contiguous().permute(2, 0, 1)
    return values[:, None, None]


@dataclass
class Erase(Step):
    """RandomErasing with a fixed value. Parameters are `top, left, height, width`; an empty box erases nothing."""

    probability: float
    scale: Span
    ratio: Span
    value: Constant
    noise_width = 3 + 2 * ATTEMPTS

    def draw(self, noise: Noise, size: Size) -> Params:
        chance, y, x = noise[:, :3].T
        heights, widths = random_boxes(noise[:, 3:], size, self.scale, self.ratio)
        fits = (heights < size[0]) & (widths < size[1])
        first = np.arange(len(noise)), fits.argmax(1)
        height, width = heights[first], widths[first]
        boxes = np.stack([np.floor(y * (size[0] - height + 1)), np.floor(x * (size[1] - width + 1)), height, width], 1)
        return (boxes * (fits[first] & (chance < self.probability))[:, None]).astype(np.float32)

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        top, left, height, width = params[:, :, None, None, None].unbind(1)
        ys = torch.arange(images.shape[2], device=images.device)[:, None]
        xs = torch.arange(images.shape[3], device=images.device)
        erased = ((ys >= top) & (ys < top + height)) & ((xs >= left) & (xs < left + width))
        return torch.where(erased, self.value.on(images.device).to(images.dtype)[:, None, None], images)


def random_boxes(noise: Noise, size: Size, scale: Span, ratio: Span) -> tuple[Noise, Noise]:
    """Return a box's two sides for each pair of noise columns: a uniform share of the area, a log-uniform ratio."""
    area = size[0] * size[1] * (scale[0] + noise[:, 0::2] * (scale[1] - scale[0]))
    aspect = ratio[0] * (ratio[1] / ratio[0]) ** noise[:, 1::2]
    return np.rint(np.sqrt(area * aspect)), np.rint(np.sqrt(area / aspect))
