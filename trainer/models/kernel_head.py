"""Heads that apply a Gaussian kernel to the direction of an image's standardized features."""

import math

import numpy as np
import torch
from torch import Tensor, nn


def standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's mean and deviation. The deviation has a floor, so a nearly dead unit is not blown up."""
    deviation = features.std(0, correction=0)
    return features.mean(0), deviation + 0.05 * deviation.mean() + 1e-12


class DirectionHead(nn.Linear):
    """A layer that is linear in what a subclass makes of the direction of the standardized features.

    It is a Linear, so that whatever looks for a model's last layer finds it, and sees the features go in.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, expanded: int, outputs: int) -> None:
        super().__init__(expanded, outputs)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(features.device.type):
            return super().forward(self.expand(features))
        with torch.autocast(features.device.type, enabled=False):  # large weights cancel, which 16 bits cannot follow
            return self.forward(features.float())

    def expand(self, features: Tensor) -> Tensor:
        """Return what the weights multiply."""
        raise NotImplementedError

    def _directions(self, features: Tensor) -> Tensor:
        return nn.functional.normalize((features - self.mean) / self.deviation, dim=1)


class FourierHead(DirectionHead):
    """Approximates the kernel with the direction itself and `count` random Fourier features, and so holds no image.

    A dense random projection would outweigh the backbone. Here the features' slices of `slice_width` are added up under
    random signs, many times over, and one small Gaussian matrix projects each sum.
    """

    signs: Tensor
    projection: Tensor

    def __init__(self, width: int, slice_width: int, count: int, outputs: int) -> None:
        super().__init__(width, width + count, outputs)
        self.count = count
        random = np.random.RandomState(0)  # NumPy never changes this stream, so files need not hold what it gives
        projection = random.standard_normal((slice_width, slice_width))
        signs = random.choice([-1, 1], (math.ceil(count / slice_width), width // slice_width, slice_width))
        self.register_buffer("projection", torch.from_numpy(projection).float(), persistent=False)
        self.register_buffer("signs", torch.from_numpy(signs).float(), persistent=False)

    def standardize_like(self, features: Tensor) -> None:
        for buffer, value in zip((self.mean, self.deviation), standardization(features), strict=True):
            buffer.copy_(value)

    def expand(self, features: Tensor) -> Tensor:
        directions = self._directions(features)
        sums = (directions.unflatten(1, (1, *self.signs.shape[1:])) * self.signs).sum(2)
        angles = (sums @ self.projection).flatten(1)[:, : self.count]
        # The sines would only add a noisy copy of the direction.
        return torch.cat([directions, angles.cos() * math.sqrt(math.e / max(1, self.count))], 1)


class KernelHead(DirectionHead):
    """Weighs an image's similarity to `landmarks`, which are features of training images. Only stored runs have it."""

    landmarks: Tensor

    def __init__(self, width: int, landmarks: int, outputs: int) -> None:
        super().__init__(width, landmarks, outputs)
        self.register_buffer("landmarks", torch.zeros(landmarks, width))

    def expand(self, features: Tensor) -> Tensor:
        return (nn.functional.linear(self._directions(features), self.landmarks) - 1).exp()
