"""ColorJitter and the conversions to grey. As in torchvision, uint8 results are rounded down after each operation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.transforms.step import Constant, Noise, Params, Size, Span, Step, spread

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
PRIMARY_HUES = Constant([0, 1 / 3, 2 / 3])
# Floats are added up as multiples of 1 / FIXED_POINT, since a float sum depends on how threads split it.
FIXED_POINT = 2**24
# A CPU makes its many passes over this much of the batch at a time, so that they stay in its cache.
CACHED_VALUES = 200_000


@dataclass
class Grayscale(Step):
    channels: int

    def output_channels(self, channels: int) -> int:
        return self.channels

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        return _grey(images).to(images.dtype).repeat(1, self.channels, 1, 1)


@dataclass
class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue, in a random order for each image.

    The first three are each `pixel·a + mean grey·b + grey·c`, so one pass over the batch can do a different one for
    each image. Parameters are the hue shift, then `a, b, c` for each pass. The hue turns halfway through the passes,
    and an image sits out those that its own order does not need.
    """

    brightness: Span | None = None
    contrast: Span | None = None
    saturation: Span | None = None
    hue: Span | None = None
    noise_width = 8

    def draw(self, noise: Noise, size: Size) -> Params:
        spans = [self.brightness or (1, 1), self.contrast or (1, 1), self.saturation or (1, 1), self.hue or (0, 0)]
        return self.params(spread(noise[:, :4], spans), noise[:, 4:])

    def params(self, factors: NDArray[np.float64], times: NDArray[np.float64]) -> Params:
        """Return parameters that apply the four `factors` of each row, in the order of their `times`."""
        blends = np.flatnonzero([span is not None for span in (self.brightness, self.contrast, self.saturation)])
        kinds = blends[times[:, blends].argsort(1)]
        factor = np.take_along_axis(factors, kinds, 1)
        if self.hue:
            early = np.take_along_axis(times, kinds, 1) < times[:, HUE, None]
            factor, kinds = np.hstack([np.where(early, factor, 1), np.where(early, 1, factor)]), np.tile(kinds, 2)
        passes = np.stack([factor, (1 - factor) * (kinds == CONTRAST), (1 - factor) * (kinds == SATURATION)], 2)
        return np.hstack([factors[:, HUE, None], passes.reshape(len(factors), 3 * kinds.shape[1])]).astype(np.float32)

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        rows = max(1, CACHED_VALUES // math.prod(images.shape[1:]))
        if images.device.type == "cpu" and len(images) > rows:
            return torch.cat([self.apply(*part) for part in zip(images.split(rows), params.split(rows), strict=True)])
        is_uint8 = images.dtype == torch.uint8
        pixels = images.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        shift, *weights = params[:, :, None, None, None].unbind(1)
        passes = list(zip(weights[0::3], weights[1::3], weights[2::3], strict=True))
        for own, of_mean, of_grey in passes[: len(passes) // 2]:
            self._blend(pixels, own, of_mean, of_grey, is_uint8)
        if self.hue and images.shape[1] == 3:
            pixels = _turn_hue(pixels, shift)
            if is_uint8:
                pixels.mul_(255.999 / 255).floor_()
        for own, of_mean, of_grey in passes[len(passes) // 2 :]:
            self._blend(pixels, own, of_mean, of_grey, is_uint8)
        return pixels.to(images.dtype)

    def _blend(self, pixels: Tensor, own: Tensor, of_mean: Tensor, of_grey: Tensor, is_uint8: bool) -> None:
        if pixels.shape[1] == 1:
            own, of_grey = own.masked_fill(of_grey != 0, 1), of_grey * 0
        if self.contrast or self.saturation:
            grey = _grey(pixels).floor_() if is_uint8 else _grey(pixels)
            other = grey * of_grey
            if self.contrast:
                other.add_(_mean(grey, is_uint8) * of_mean)
            pixels.mul_(own).add_(other)
        else:
            pixels.mul_(own)
        if is_uint8:
            pixels.clamp_(0, 255).floor_()
        else:
            pixels.clamp_(0, 1)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    return (red * 0.2989).add_(green * 0.587).add_(blue * 0.114)


def _mean(grey: Tensor, is_whole: bool) -> Tensor:
    unit = 1 if is_whole else FIXED_POINT
    total = (grey if is_whole else grey * unit).long().sum((2, 3), keepdim=True)
    return total / (unit * grey.shape[2] * grey.shape[3])


def _turn_hue(pixels: Tensor, shift: Tensor) -> Tensor:
    """Shift the hue, which is an angle in turns.

    A channel is at the pixel's most within 1/6 of its own hue, and at its least beyond 1/3.
    """
    red, green, blue = pixels.split(1, 1)
    most, least = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = most - least
    # Sixths of a turn from red, times chroma: the other two part, red fades, the other two meet. Negative toward blue.
    gap = green - blue
    way = (most - red).add_(green.minimum(blue).sub_(least).mul_(2)).add_(gap.abs()).copysign_(gap)
    hue = way.div_((6 * chroma).clamp_(min=1e-12)).add_(shift)
    distance = hue - PRIMARY_HUES.on(pixels.device)[:, None, None]
    fall = distance.sub_(distance.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return fall.mul_(chroma.neg_()).add_(most)
