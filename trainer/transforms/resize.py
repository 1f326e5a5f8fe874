"""Resize and RandomResizedCrop."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Pixels
from trainer.datasets.images.viewing import Box
from trainer.errors import UserError
from trainer.transforms.resize_kernel import can_resize, resize_into
from trainer.transforms.step import Noise, Params, Size, Span, Step
from trainer.transforms.values import ATTEMPTS, random_boxes

Mode = Literal["nearest", "nearest-exact", "bilinear", "bicubic"]

# Above this many pixels, before or after, a CPU resizes image by image faster than it multiplies matrices.
SMALL_IMAGE = 32 * 32
# Weights are multiples of 1 / WEIGHT_STEPS. With 8-bit pixels every sum is then exact in float32, so the result is the
# same in whatever order a matrix product adds.
WEIGHT_STEPS = 2**15


@dataclass(frozen=True)
class Resampler:
    """An interpolation mode, and the ways to resize with it."""

    mode: Mode = "bilinear"
    antialias: bool = True

    @property
    def blends(self) -> bool:
        return self.mode in ("bilinear", "bicubic")

    def resize(self, images: Tensor, size: Size) -> Tensor:
        if images.shape[2:] == size:
            return images
        if self.blends and images.dtype == torch.uint8 and images.device.type != "cpu":
            return _to_pixels(self.resize(images.float(), size)).to(torch.uint8)
        if self.mode == "bilinear" and not self.antialias and images.is_floating_point() and images.shape[1] == 3:
            # For three channels, torch picks its kernel, and so its rounding, by the number of threads.
            return self.resize(images.flatten(0, 1)[:, None], size).unflatten(0, (-1, 3))[:, :, 0]
        return torch.nn.functional.interpolate(images, size, mode=self.mode, antialias=self.antialias and self.blends)

    def resize_one(self, image: Tensor, size: Size) -> Tensor:
        if image.dtype == torch.uint8 and self._has_kernel(pixels := image.numpy().transpose(1, 2, 0), size):
            return torch.from_numpy(self.resize_pixels(pixels, size)).permute(2, 0, 1)
        # `image[None]` would get a batch stride that hides channels-last memory from torch, which then copies twice.
        batch_stride = max(image.shape[0] * image.stride(0), image.shape[1] * image.stride(1))
        batch = image.as_strided((1, *image.shape), (batch_stride, *image.stride()))
        return self.resize(batch, size)[0]

    def resize_pixels(self, pixels: Pixels, size: Size, out: Pixels | None = None) -> Pixels:
        """Resize one H×W×C image, into `out` if that suits the result."""
        if not self._has_kernel(pixels, size):
            return self.resize_one(as_image(pixels), size).permute(1, 2, 0).numpy()
        if out is None or (out.shape, out.dtype) != ((*size, pixels.shape[2]), pixels.dtype):
            out = np.empty((*size, pixels.shape[2]), np.uint8)
        resize_into(out, pixels, cubic=self.mode == "bicubic")
        return out

    def _has_kernel(self, pixels: Pixels, size: Size) -> bool:
        return self.blends and self.antialias and pixels.shape[:2] != size and can_resize(pixels, size)

    def weights(self, start: Tensor, length: Tensor, source: int, target: int) -> Tensor:
        """Return N×target×source matrices that stretch `length` pixels from `start` on to `target` pixels."""
        start, length = start[:, None, None], length[:, None, None]
        pixels = torch.arange(source, device=start.device) - start
        places = torch.arange(target, device=start.device)[:, None] + (0.0 if self.mode == "nearest" else 0.5)
        scale = length / torch.full_like(length, target)  # CUDA rounds a division by a plain number differently
        if not self.blends:
            return (pixels == (places * scale).floor_().minimum(length - 1)).float()
        reach = scale.clamp(min=1) if self.antialias else 1
        distance = ((pixels + 0.5) / reach - places * scale / reach).abs_()
        weights = _cubic(distance) if self.mode == "bicubic" else distance.neg_().add_(1).clamp_(min=0)
        weights.mul_(((pixels >= 0) & (pixels < length)) * float(WEIGHT_STEPS)).round_()
        return weights.mul_(WEIGHT_STEPS / weights.sum(2, keepdim=True)).round_().mul_(1 / WEIGHT_STEPS)


def as_image(pixels: Pixels) -> Tensor:
    return torch.from_numpy(pixels if pixels.flags.writeable else pixels.copy()).permute(2, 0, 1)


def _cubic(distance: Tensor) -> Tensor:
    """Evaluate the Catmull-Rom kernel, which PIL and torch's antialiased bicubic use."""
    near, far = distance.clamp(max=1), distance.clamp(1, 2)
    return (1.5 * near - 2.5) * near * near + 1 - 0.5 * (far - 1) * (far - 2) * (far - 2)


def _to_pixels(values: Tensor) -> Tensor:
    return values.add_(0.5).floor_().clamp_(0, 255)


class Resizing(Step):
    """A step that resizes one box of an image. When it comes first, nothing else of the image need be read."""

    resampler: Resampler
    reads_part = True

    @abstractmethod
    def part(self, noise: Noise, size: Size) -> Box:
        """Return the box for one image of this size, given its row of noise."""

    def apply_to_part(self, part: Pixels, size: Size, out: Pixels | None) -> Pixels:
        """Resize the box that was cut from an image of this size, as H×W×C, and into `out` if that suits it."""
        return self.resampler.resize_pixels(part, self.output_size(size), out)


@dataclass
class Resize(Resizing):
    size: Size | int | None  # both sides, or the shorter one; with None, the longer one becomes `max_size`
    max_size: int | None = None
    resampler: Resampler = Resampler()

    def __post_init__(self) -> None:
        self.fixes_size = isinstance(self.size, tuple)

    def output_size(self, size: Size) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = sorted(size)
        if self.size is not None:
            short, long = self.size, int(self.size * long / short)
        if self.max_size is not None and (self.size is None or long > self.max_size):
            short, long = int(self.max_size * short / long), self.max_size
        if not short:
            raise UserError(f"An image of {size[0]}×{size[1]} is too narrow to shrink to max_size={self.max_size}.")
        return (long, short) if size[1] <= size[0] else (short, long)

    def part(self, noise: Noise, size: Size) -> Box:
        return Box(0, 0, *size)

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        return self.resampler.resize(images, self.output_size((images.shape[2], images.shape[3])))

    def apply_one(self, image: Tensor, params: Params) -> Tensor:
        return self.resampler.resize_one(image, self.output_size((image.shape[1], image.shape[2])))


@dataclass
class RandomResizedCrop(Resizing):
    """Resizes a random box of each image. Parameters are its `top, left, height, width`."""

    size: Size
    scale: Span = (0.08, 1.0)
    ratio: Span = (3 / 4, 4 / 3)
    resampler: Resampler = Resampler()
    noise_width = 2 + 2 * ATTEMPTS
    fixes_size = True

    def __post_init__(self) -> None:
        self.reads_part = self.size[0] * self.size[1] > SMALL_IMAGE  # small images round as a batch of them does

    def output_size(self, size: Size) -> Size:
        return self.size

    def part(self, noise: Noise, size: Size) -> Box:
        return Box(*self._draw_one(noise.tolist(), size))

    def draw(self, noise: Noise, size: Size) -> Params:
        if len(noise) == 1:
            return np.array([self._draw_one(noise[0].tolist(), size)], np.float32)
        widths, heights = random_boxes(noise[:, 2:], size, self.scale, self.ratio)
        fits = (heights > 0) & (heights <= size[0]) & (widths > 0) & (widths <= size[1])
        first = np.arange(len(noise)), fits.argmax(1)
        sides = np.stack([heights[first], widths[first]], 1)
        boxes = np.hstack([np.floor(noise[:, :2] * (size - sides + 1)), sides])
        return np.where(fits[first][:, None], boxes, self._central(size)).astype(np.float32)

    def _draw_one(self, noise: list[float], size: Size) -> tuple[int, int, int, int]:
        """Do `draw` for one row, without NumPy's overhead: photos are drawn one by one, under the GIL."""
        for column in range(2, self.noise_width, 2):
            area = size[0] * size[1] * (self.scale[0] + noise[column] * (self.scale[1] - self.scale[0]))
            aspect = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** noise[column + 1]
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= size[0] and 0 < width <= size[1]:
                return int(noise[0] * (size[0] - height + 1)), int(noise[1] * (size[1] - width + 1)), height, width
        return self._central(size)

    def _central(self, size: Size) -> tuple[int, int, int, int]:
        """Return the largest central box of an allowed ratio, taken when no attempt fits."""
        height = max(1, min(size[0], round(size[1] / self.ratio[0])))
        width = max(1, min(size[1], round(size[0] * self.ratio[1])))
        return (size[0] - height) // 2, (size[1] - width) // 2, height, width

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        count, channels = images.shape[:2]
        if images.device.type == "cpu" and not self._is_small(images):
            layout = torch.channels_last if images.stride(1) == 1 else torch.contiguous_format
            out = torch.empty((count, channels, *self.size), dtype=images.dtype, memory_format=layout)
            for image, row, place in zip(images, params.numpy(), out, strict=True):
                place.copy_(self.apply_one(image, row))
            return out
        return self.apply_with_matrices(images, params)

    def apply_with_matrices(self, images: Tensor, params: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        is_uint8 = images.dtype == torch.uint8
        top, left, box_height, box_width = params.unbind(1)
        across = self.resampler.weights(left, box_width, width, self.size[1])
        down = self.resampler.weights(top, box_height, height, self.size[0])
        # Like torch's own uint8 kernel: across, round, down, round.
        lines = images.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2).bmm(across.mT)
        lines = (_to_pixels(lines) if is_uint8 else lines).view(count, channels, height, self.size[1])
        resized = torch.stack([down.bmm(plane) for plane in lines.unbind(1)], 1)
        return _to_pixels(resized).to(torch.uint8) if is_uint8 else resized

    def apply_one(self, image: Tensor, params: Params) -> Tensor:
        if self._is_small(image):
            return super().apply_one(image, params)  # to round as a batch of them does
        top, left, height, width = map(int, params.tolist())
        return self.resampler.resize_one(image[:, top : top + height, left : left + width], self.size)

    def _is_small(self, images: Tensor) -> bool:
        pixels = max(images.shape[-2] * images.shape[-1], self.size[0] * self.size[1])
        return pixels <= SMALL_IMAGE and images.dtype == torch.uint8
