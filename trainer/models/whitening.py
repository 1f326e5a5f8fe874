"""A first layer that is fitted to the data rather than trained (tysam-code's hlb-CIFAR10; Jordan, 2024)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

# Added to each eigenvalue, so that a direction in which the data hardly varies is not blown up.
EIGENVALUE_FLOOR = 5e-4


class Whitening(nn.Conv2d):
    """Gives a patch's decorrelated components and their negatives, so that a rectifier after it loses nothing.

    A new run fits each of these in its model to the training images. Only the bias trains.
    """

    def __init__(self, in_channels: int, patch: int = 2, stride: int = 1, *, bias: bool = True) -> None:
        super().__init__(in_channels, 2 * in_channels * patch**2, patch, stride, bias=bias)
        self.weight.requires_grad_(False)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def filters_for(self, batches: Iterable[Tensor]) -> Tensor:
        """The weight that whitens these images."""
        width = self.weight[0].numel()
        moments, count = torch.zeros(width, width, dtype=torch.float64), 0
        for images in batches:
            patches = nn.functional.unfold(images, self.kernel_size, stride=self.stride).transpose(0, 1).flatten(1)
            moments += patches.double() @ patches.double().T
            count += patches.shape[1]
        values, vectors = torch.linalg.eigh(moments / count)
        filters = vectors.T / (values[:, None].clamp_min(0) + EIGENVALUE_FLOOR).sqrt()
        return torch.cat([filters, -filters]).reshape(self.weight.shape).float()
