"""A head that is linear in an image's similarities to some of the training images."""

import torch
from torch import Tensor, nn


def standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and deviation. A unit that is nearly dead must not be blown up."""
    deviation = features.std(0, correction=0)
    return features.mean(0), deviation + 0.05 * deviation.mean() + 1e-12


class KernelHead(nn.Linear):
    """A Gaussian kernel on the directions of the standardized features. Until it is `place`d it can tell nothing apart.

    It is a Linear, so that whatever looks for a model's last layer finds it, and sees the features go in.
    """

    mean: Tensor
    deviation: Tensor
    landmarks: Tensor

    def __init__(self, width: int, landmarks: int, outputs: int) -> None:
        super().__init__(landmarks, outputs)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("landmarks", torch.zeros(landmarks, width))

    def forward(self, features: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(features.device.type):
            return super().forward(self.similarities(features))
        with torch.autocast(features.device.type, enabled=False):  # large weights cancel, which 16 bits cannot follow
            return self.forward(features.float())

    def similarities(self, features: Tensor) -> Tensor:
        return (nn.functional.linear(self._directions(features), self.landmarks) - 1).exp()

    @torch.no_grad()
    def place(self, features: Tensor) -> Tensor:
        """Make landmarks of these, evenly spaced. Returns their similarities to each other."""
        for buffer, value in zip((self.mean, self.deviation), standardization(features), strict=True):
            buffer.copy_(value)
        chosen = features[torch.arange(self.in_features) * len(features) // self.in_features]
        self.landmarks.copy_(self._directions(chosen))
        return self.similarities(chosen)

    def _directions(self, features: Tensor) -> Tensor:
        return nn.functional.normalize((features - self.mean) / self.deviation, dim=1)
