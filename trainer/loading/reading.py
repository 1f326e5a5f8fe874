"""The first half of a job: gets a selection's images into one array, running the steps that work image by image."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainer.datasets.base import ArrayImages, Images, Indices, Pixels
from trainer.errors import TrainerError, UserError
from trainer.loading.buffers import BufferPool
from trainer.loading.order import Selection
from trainer.loading.plan import Plan, draw_in_turn
from trainer.seeding import SEEDS, host_generators_restored, seed_host
from trainer.transforms.pipeline import NamedStep
from trainer.transforms.step import Noise

PROBED_SAMPLES = 8
PROBED_PIXELS = 1 << 22


class Gathered(NamedTuple):
    """The selection's images are `pixels[rows]`."""

    pixels: Pixels
    rows: Indices


class Reader:
    def __init__(self, images: Images, plan: Plan, rows: Indices, key: str) -> None:
        """`key` names the transform in messages. A few of `rows` are read at once, so that mistakes show early."""
        self.images, self.plan, self.key = images, plan, key
        self._pool = BufferPool()
        probed = rows[:: -(-len(rows) // PROBED_SAMPLES)]
        noise = np.linspace(0.1, 0.9, len(probed))[:, None].repeat(plan.noise_width, 1)
        with host_generators_restored():
            first = self._read_one(int(probed[0]), noise[:1])
        self.shape: tuple[int, ...] = first.shape
        self.dtype = first.dtype
        for index in range(1, len(probed)):  # singly, as even a few may be large
            self._read(probed[index : index + 1], noise[index : index + 1])
        if plan.stored_size and not isinstance(images, ArrayImages):
            self._compare_sizes(rows, math.prod(plan.stored_size))

    def __call__(self, selection: Selection) -> Gathered:
        return self._read(selection.rows, selection.noise)

    def _read(self, rows: Indices, noise: Noise) -> Gathered:
        if isinstance(self.images, ArrayImages) and not self.plan.by_image:
            return Gathered(self.images.pixels, rows)
        stacked = self._pool.take((len(rows), *self.shape), self.dtype)
        with host_generators_restored() if self.plan.seeded else nullcontext():
            for index, row in enumerate(rows.tolist()):
                image = self._read_one(row, noise[index : index + 1])
                if (image.shape, image.dtype) != (self.shape, self.dtype):
                    raise UserError(self._mismatch(row, image))
                stacked[index] = image
        return Gathered(stacked, np.arange(len(rows), dtype=np.int64))

    def _compare_sizes(self, rows: Indices, area: int) -> None:
        """Of as many images as are quickly read. The others are compared when their turn comes."""
        with host_generators_restored():
            for row in rows[:: -(-len(rows) * area // PROBED_PIXELS)].tolist():
                self._stored(row)

    def _stored(self, row: int) -> Pixels:
        pixels, size = self.images.read(row), self.plan.stored_size
        if size and pixels.shape[:2] != size:
            raise UserError(
                f"A crop in {self.key} has size=null, which means the size of the images, but they differ in size: "
                f"{self.images.name(row)} is {pixels.shape[0]}×{pixels.shape[1]} and another is {size[0]}×{size[1]}. "
                "Use transform=imagenet, or give a size."
            )
        return pixels

    def _read_one(self, row: int, noise: Noise) -> Pixels:
        if self.plan.seeded:
            seed_host(int(noise[0, 0] * SEEDS))
            noise = noise[:, 1:]
        pixels = self._stored(row)
        if self.plan.foreign:
            steps, noise = self.plan.foreign_due(noise)
            pixels = self._run_foreign(steps, pixels, row)
        if not self.plan.sizing:
            return pixels
        image = torch.from_numpy(pixels if pixels.flags.writeable else pixels.copy()).permute(2, 0, 1)
        for step, params in draw_in_turn(self.plan.sizing, noise, (pixels.shape[0], pixels.shape[1])):
            image = step.apply_one(image, params[0])
        return image.permute(1, 2, 0).numpy()

    def _run_foreign(self, steps: Sequence[NamedStep], pixels: Pixels, row: int) -> Pixels:
        image: Any
        if self.plan.through_pil and pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
            image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
        else:
            # A copy, since a user's step may write to its input.
            image = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        for step in steps:
            try:
                image = step.per_image(image)
            except (TrainerError, MemoryError):
                raise
            except Exception as error:
                raise UserError(
                    f"{self.key}.{step.name} failed on {self.images.name(row)} with {type(error).__name__}: {error}\n"
                    f"It was given {_describe(image)}."
                ) from error
        if isinstance(image, Image.Image) and image.mode in ("L", "RGB", "RGBA"):
            return np.atleast_3d(np.array(image))
        if isinstance(image, Tensor) and image.ndim == 3 and (image.dtype == torch.uint8 or image.is_floating_point()):
            return (image.detach().float() if image.is_floating_point() else image).permute(1, 2, 0).numpy()
        raise UserError(
            f"{self.key}.{self.plan.foreign[-1].name} returned {_describe(image)}. "
            "A step must return a C×H×W tensor, uint8 or float, or a PIL image."
        )

    def _mismatch(self, row: int, image: Pixels) -> str:
        found, wanted = ("×".join(map(str, shape)) for shape in (image.shape, self.shape))
        return (
            f"After {self.key}, {self.images.name(row)} is {found} ({image.dtype}) and another is {wanted} "
            f"({self.dtype}), so they cannot share a batch. Use a transform that resizes or crops to one size, "
            "such as transform=imagenet."
        )


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {tuple(value.shape)}"
    return f"a PIL image of mode {value.mode}" if isinstance(value, Image.Image) else f"a {type(value).__name__}"
