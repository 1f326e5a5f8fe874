"""A first layer that is fitted to the data rather than trained (tysam-code's hlb-CIFAR10; Jordan, 2024)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

EIGENVALUE_FLOOR = 5e-4


class Whitening(nn.Conv2d):
    """Gives a patch's decorrelated components and their negatives, so that a rectifier after it loses nothing.

    A new run fits each of these in its model to the training images. Only the bias trains. It keeps at most
    `components`, the strongest. `floor` is added to each eigenvalue, so that a direction in which the data hardly
    varies is not blown up.
    """

    def __init__(
        self,
        in_channels: int,
        patch: int = 2,
        stride: int = 1,
        *,
        bias: bool = True,
        components: int | None = None,
        floor: float = EIGENVALUE_FLOOR,
    ) -> None:
        size = in_channels * patch**2
        self.components, self.floor = min(size, components or size), floor
        super().__init__(in_channels, 2 * self.components, patch, stride, bias=bias)
        self.weight.requires_grad_(False)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @property
    def is_fitted(self) -> bool:
        return torch.equal(self.weight[: self.components], -self.weight[self.components :])

    def filters_for(self, batches: Iterable[Tensor]) -> Tensor:
        """Return the weight that whitens these images."""
        width = self.weight[0].numel()
        moments, count = torch.zeros(width, width, dtype=torch.float64), 0
        for images in batches:
            patches = nn.functional.unfold(images, self.kernel_size, stride=self.stride).transpose(0, 1).flatten(1)
            moments += patches.double() @ patches.double().T
            count += patches.shape[1]
        values, vectors = self._strongest(moments / count)
        filters = vectors.T / (values[:, None].clamp_min(0) + self.floor).sqrt()
        return torch.cat([filters, -filters]).reshape(self.weight.shape).float()

    def _strongest(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(moments)
        return values[-self.components :], vectors[:, -self.components :]


class MirroredWhitening(Whitening):
    """Whitening fitted to the images and their mirror images, so each component is odd or even from left to right.

    The odd ones come first. A mirror turns each into its negative, which gives `MirroredConv2d` its `partners`.
    """

    @property
    def partners(self) -> list[int]:
        odd, count = self._odd_among(self.components), self.components
        return [(each + count * (each % count < odd)) % (2 * count) for each in range(2 * count)]

    def _odd_among(self, components: int) -> int:
        return components * (self.kernel_size[1] // 2) // self.kernel_size[1]

    def _strongest(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        size = len(moments)
        mirror = torch.eye(size, dtype=moments.dtype).view(size, *self.weight.shape[1:]).flip(-1).flatten(1)
        moments = (moments + mirror @ moments @ mirror) / 2
        # The two commute, so this has the same vectors, with all the odd ones' values below the even ones'.
        vectors = torch.linalg.eigh(moments + (1 + moments.trace()) * mirror).eigenvectors
        all_odd, odd = self._odd_among(size), self._odd_among(self.components)
        vectors = vectors[:, [*range(all_odd - odd, all_odd), *range(size - self.components + odd, size)]]
        return (vectors * (moments @ vectors)).sum(0), vectors
