"""A step that each image gets or not, by chance."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainer.transforms.step import Noise, Params, Size, Step


@dataclass
class Sometimes(Step):
    """Applies `step`, which must keep an image's shape, with some probability.

    Parameters are 1 or 0, for whether it applies, and then its own.
    """

    step: Step
    probability: float

    def __post_init__(self) -> None:
        self.noise_width = 1 + self.step.noise_width

    def draw(self, noise: Noise, size: Size) -> Params:
        return np.hstack([noise[:, :1] < self.probability, self.step.draw(noise[:, 1:], size)])

    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        if images.device.type == "cpu":
            # Finding the chosen rows would stall a GPU, but here it saves the work on the others.
            chosen = params[:, 0].nonzero()[:, 0]
            changed = self.step.apply(images.index_select(0, chosen), params[chosen, 1:])
            return images.clone().index_copy_(0, chosen, changed)
        return torch.where(params[:, 0, None, None, None] > 0, self.step.apply(images, params[:, 1:]), images)

    def apply_one(self, image: Tensor, params: Params) -> Tensor:
        return self.step.apply_one(image, params[1:]) if params[0] else image
