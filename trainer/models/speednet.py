"""The network of the CIFAR-10 speed records (Jordan, 2024), for small images."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainer.config import checked
from trainer.errors import UserError
from trainer.models.fast_layers import HalvingPool, Normalized
from trainer.models.mirrored import MirroredConv2d
from trainer.models.whitening import EIGENVALUE_FLOOR, MirroredWhitening, Whitening

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}


@checked
class SpeedNet(nn.Sequential):
    prefers_channels_last = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        image_size: tuple[int, int],
        widths: Annotated[Sequence[PositiveInt], Field(min_length=1)] = (48, 96),
        depth: PositiveInt = 2,
        patch: PositiveInt = 2,
        stride: PositiveInt = 2,
        whitening_bias: bool = False,
        activation: Literal["relu", "gelu", "silu"] = "silu",
        pool: Literal["max", "quadrants"] = "quadrants",
        keep_edges: bool = True,
        identity_init: bool = True,
        norm_momentum: Annotated[float, Field(gt=0, le=1)] = 0.4,
        norm_eps: PositiveFloat = 1e-5,
        halving_kernel: Literal[2, 3] = 3,
        mirrored: bool = False,
        whitening_components: PositiveInt | None = None,
        whitening_floor: PositiveFloat = EIGENVALUE_FLOOR,
    ) -> None:
        if min(image_size) < patch:
            raise UserError(f"model.patch={patch} is larger than the {image_size[0]}×{image_size[1]} images. Lower it.")
        whitening = (MirroredWhitening if mirrored else Whitening)(
            in_channels, patch, stride, bias=whitening_bias, components=whitening_components, floor=whitening_floor
        )
        conv: nn.Conv2d = whitening
        side = (min(image_size) - patch) // stride + 1

        body: list[nn.Module] = [ACTIVATIONS[activation]()]
        for width, position in product(widths, range(depth)):
            halves = position == 0 and side >= 4
            conv = _conv_after(conv, width, halving_kernel if halves else 3)
            if identity_init:
                start_as_identity(conv)
            norm = nn.BatchNorm2d(width, norm_eps, norm_momentum)
            norm.weight.requires_grad_(False)  # the next convolution can scale its inputs
            body.append(conv)
            if halves:
                body.append(HalvingPool(keep_edges=keep_edges))
                side = (side - (halving_kernel == 2) + keep_edges) // 2
            body += [norm, ACTIVATIONS[activation]()]

        by_quadrant = pool == "quadrants" and side > 1
        head = nn.Linear(widths[-1] * (4 if by_quadrant else 1), num_classes, bias=False)
        nn.init.normal_(head.weight, std=1 / head.in_features)
        pooling = QuadrantMeans() if by_quadrant else GlobalMax()
        super().__init__(OrderedDict(whitening=whitening, body=Normalized(*body), pool=pooling, head=head))


def _conv_after(previous: nn.Conv2d, width: int, kernel: int) -> nn.Conv2d:
    padding = (kernel - 1) // 2
    if isinstance(previous, MirroredWhitening | MirroredConv2d):
        return MirroredConv2d(previous.partners, width, kernel, padding)
    return nn.Conv2d(previous.out_channels, width, kernel, padding=padding, bias=False)


# torch's adaptive pooling has no deterministic gradient on a GPU.
class GlobalMax(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.max_pool2d(features, features.shape[2:]).flatten(1)


class QuadrantMeans(nn.Module):
    """Averages each quadrant, which keeps roughly where a feature is. A shallow network cannot know otherwise."""

    def forward(self, features: Tensor) -> Tensor:
        if 1 in features.shape[2:]:  # of an image smaller than the model was built for
            features = features.expand(-1, -1, *(max(2, side) for side in features.shape[2:]))
        sides = features.shape[2:]
        kernel, stride = [side - side // 2 for side in sides], [side // 2 for side in sides]
        if not (self.training and features.is_cpu):
            return nn.functional.avg_pool2d(features, kernel, stride).flatten(1)
        # As a product with each pixel's shares, its gradient takes a tenth of the time.
        shares = nn.functional.avg_pool2d(torch.eye(sides.numel()).view(-1, *sides), kernel, stride).flatten(1)
        return (features.flatten(2).contiguous() @ shares.to(features.dtype)).flatten(1)


def start_as_identity(conv: nn.Conv2d) -> None:
    """Make the first filters pass their input through, so that a deep network starts out as a shallow one."""
    passing = -(-conv.in_channels // 2) if isinstance(conv, MirroredConv2d) else conv.in_channels
    nn.init.dirac_(conv.weight.detach()[:passing])
