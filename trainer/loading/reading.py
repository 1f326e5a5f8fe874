"""The first half of a job: gets a selection's images into one array, running the steps that work image by image."""

import math
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainer.datasets.base import Images, Indices, Pixels
from trainer.datasets.images.encoded import read_part, spent
from trainer.errors import TrainerError, UserError
from trainer.loading.buffers import BufferPool
from trainer.loading.order import Selection
from trainer.loading.plan import Plan, draw_in_turn
from trainer.seeding import SEEDS, host_generators_restored, seed_host
from trainer.transforms.pipeline import NamedStep
from trainer.transforms.resize import as_image
from trainer.transforms.step import Noise, Size

PROBED_SAMPLES = 8
PROBED_PIXELS = 1 << 22


class Effort(NamedTuple):
    """The seconds that preparing some images took. They include those of storage and decoding."""

    images: int = 0
    seconds: float = 0.0
    storage: float = 0.0
    decoding: float = 0.0

    @property
    def seconds_per_image(self) -> float:
        return self.seconds / max(1, self.images)

    def plus(self, other: "Effort") -> "Effort":
        return Effort._make(map(operator.add, self, other))


class Gathered(NamedTuple):
    """A selection's images, which are `pixels[rows]`."""

    pixels: Pixels
    rows: Indices
    effort: Effort = Effort()


class Reader:
    """Reads images into one array, through the plan's steps that work image by image."""

    def __init__(self, images: Images, plan: Plan, rows: Indices, key: str) -> None:
        """Read a few of `rows` at once, so that mistakes show early. `key` names the transform in messages."""
        self.images, self.plan, self.key = images, plan, key
        self._pool = BufferPool()
        probed = rows[:: -(-len(rows) // PROBED_SAMPLES)]
        noise = np.linspace(0.1, 0.9, len(probed))[:, None].repeat(plan.noise_width, 1)
        with host_generators_restored():
            first = self._read_one(int(probed[0]), noise[:1])
        self.shape: tuple[int, ...] = first.shape
        self.size: Size = first.shape[0], first.shape[1]
        self.dtype, self.image_bytes = first.dtype, first.nbytes
        self.probed = Effort()
        for index in range(1, len(probed)):  # singly, as even a few may be large
            self.probed = self.probed.plus(self.read(probed[index : index + 1], noise[index : index + 1]).effort)
        if plan.stored_size and not plan.array:
            self._compare_sizes(rows, math.prod(plan.stored_size))

    def __call__(self, selection: Selection) -> Gathered:
        return self.read(selection.rows, selection.noise)

    def read(self, rows: Indices, noise: Noise) -> Gathered:
        if self.plan.array and not self.plan.by_image:
            return Gathered(self.plan.array.pixels, rows)
        stacked = self._pool.take((len(rows), *self.shape), self.dtype)
        began, storage, decoding = perf_counter(), spent.storage, spent.decoding
        with host_generators_restored() if self.plan.seeded else nullcontext():
            for index, (row, place) in enumerate(zip(rows.tolist(), stacked, strict=True)):
                image = self._read_one(row, noise[index : index + 1], place)
                if (image.shape, image.dtype) != (self.shape, self.dtype):
                    raise UserError(self._mismatch(row, image))
                if image is not place:
                    place[...] = image
        effort = Effort(len(rows), perf_counter() - began, spent.storage - storage, spent.decoding - decoding)
        return Gathered(stacked, np.arange(len(rows), dtype=np.int64), effort)

    def _compare_sizes(self, rows: Indices, area: int) -> None:
        """Check the sizes of as many images as are quickly read. The others are checked when their turn comes."""
        with host_generators_restored():
            for row in rows[:: -(-len(rows) * area // PROBED_PIXELS)].tolist():
                self._stored(row)

    def _stored(self, row: int) -> Pixels:
        pixels = self.images.read(row)
        self._checked(row, (pixels.shape[0], pixels.shape[1]))
        return pixels

    def _checked(self, row: int, size: Size) -> Size:
        if (wanted := self.plan.stored_size) and size != wanted:
            raise UserError(
                f"A crop in {self.key} has size=null, which means the size of the images, but they differ in size: "
                f"{self.images.name(row)} is {size[0]}×{size[1]} and another is {wanted[0]}×{wanted[1]}. "
                "Use transform=photos, or give a size."
            )
        return size

    def _read_one(self, row: int, noise: Noise, out: Pixels | None = None) -> Pixels:
        """Return one image after the steps that work image by image. It may have been written to `out`."""
        if self.plan.seeded:
            seed_host(int(noise[0, 0] * SEEDS))
            noise = noise[:, 1:]
        sizing = self.plan.sizing
        if opening := self.plan.opening:
            own, noise, sizing = noise[0, : opening.noise_width], noise[:, opening.noise_width :], sizing[1:]
            part, size = read_part(self.images, row, lambda size: opening.part(own, self._checked(row, size)))
            pixels = opening.apply_to_part(part, size, None if sizing else out)
        else:
            pixels = self._stored(row)
        if self.plan.foreign:
            steps, noise = self.plan.foreign_due(noise)
            pixels = self._run_foreign(steps, pixels, row)
        if not sizing:
            return pixels
        image = as_image(pixels)
        for step, params in draw_in_turn(sizing, noise, (pixels.shape[0], pixels.shape[1])):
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
        return self._as_pixels(image)

    def _as_pixels(self, image: Any) -> Pixels:
        if isinstance(image, Image.Image) and image.mode in ("L", "RGB", "RGBA"):
            return np.atleast_3d(np.array(image))
        if isinstance(image, Tensor) and image.ndim == 3:
            if image.is_floating_point():
                image = image.detach().float()
            if image.dtype in (torch.uint8, torch.float32):
                return image.permute(1, 2, 0).numpy()
        raise UserError(
            f"{self.key}.{self.plan.foreign[-1].name} returned {_describe(image)}. "
            "A step must return a C×H×W tensor, uint8 or float, or a PIL image."
        )

    def _mismatch(self, row: int, image: Pixels) -> str:
        found, wanted = ("×".join(map(str, shape)) for shape in (image.shape, self.shape))
        return (
            f"After {self.key}, {self.images.name(row)} is {found} ({image.dtype}) and another is {wanted} "
            f"({self.dtype}), so they cannot share a batch. Use a transform that resizes or crops to one size, "
            "such as transform=photos."
        )


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {tuple(value.shape)}"
    return f"a PIL image of mode {value.mode}" if isinstance(value, Image.Image) else f"a {type(value).__name__}"
