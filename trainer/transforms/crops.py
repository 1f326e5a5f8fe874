"""Crops and padding, as windows on the image."""

from dataclasses import dataclass

import numpy as np

from trainer.errors import UserError
from trainer.transforms.step import Noise, Params, Size
from trainer.transforms.window import Window, placed

Margins = tuple[int, int]  # before and after, along one axis
Padding = tuple[Margins, Margins]  # (top, bottom), (left, right)


@dataclass
class RandomCrop(Window):
    size: Size
    padding: Padding = ((0, 0), (0, 0))
    pad_if_needed: bool = False
    noise_width = 2
    fixes_size = True

    def output_size(self, size: Size) -> Size:
        self._corners(size)
        return self.size

    def pads(self, size: Size) -> bool:
        return any(map(any, self.padding)) or size[0] < self.size[0] or size[1] < self.size[1]

    def draw(self, noise: Noise, size: Size) -> Params:
        ys, xs = self._corners(size)
        return placed(
            len(noise), ys.start + np.floor(noise[:, 0] * len(ys)), xs.start + np.floor(noise[:, 1] * len(xs))
        )

    def _corners(self, size: Size) -> list[range]:
        """Return the rows and the columns where the crop may start."""
        corners = []
        for length, wanted, (before, after) in zip(size, self.size, self.padding, strict=True):
            spare = before + length + after - wanted
            if spare < 0 and not self.pad_if_needed:
                raise UserError(
                    f"A crop of {self.size[0]}×{self.size[1]} does not fit in an image of {size[0]}×{size[1]}. "
                    "Give it a smaller size or pad_if_needed=true, or resize first."
                )
            # torchvision adds what is missing to both sides.
            corners.append(range(min(spare, 0) - before, max(spare, 0) - before + 1))
        return corners


@dataclass
class CenterCrop(Window):
    size: Size
    fixes_size = True

    def output_size(self, size: Size) -> Size:
        return self.size

    def pads(self, size: Size) -> bool:
        return size[0] < self.size[0] or size[1] < self.size[1]

    def draw(self, noise: Noise, size: Size) -> Params:
        margins = (size[0] - self.size[0]) / 2, (size[1] - self.size[1]) / 2
        return placed(len(noise), *(round(margin) if margin > 0 else int(margin) for margin in margins))


@dataclass
class Pad(Window):
    padding: Padding

    def output_size(self, size: Size) -> Size:
        return size[0] + sum(self.padding[0]), size[1] + sum(self.padding[1])

    def pads(self, size: Size) -> bool:
        return any(map(any, self.padding))

    def draw(self, noise: Noise, size: Size) -> Params:
        return placed(len(noise), -self.padding[0][0], -self.padding[1][0])
