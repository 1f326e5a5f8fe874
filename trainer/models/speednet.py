"""The network of the CIFAR-10 speed records (Jordan, 2024), for small images."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainer.errors import UserError
from trainer.models.whitening import Whitening

Counts = Annotated[Sequence[PositiveInt], Field(min_length=1)]


class SpeedNet(nn.Sequential):
    prefers_channels_last = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        image_size: tuple[int, int],
        widths: Counts = (64, 128),
        depth: PositiveInt = 2,
        patch: PositiveInt = 2,
        stride: PositiveInt = 2,
        whitening_bias: bool = False,
        activation: Literal["relu", "gelu"] = "relu",
        identity_init: bool = True,
        norm_momentum: Annotated[float, Field(gt=0, le=1)] = 0.4,
        norm_eps: PositiveFloat = 1e-5,
    ) -> None:
        if min(image_size) < patch:
            raise UserError(f"model.patch={patch} is larger than the {image_size[0]}×{image_size[1]} images. Lower it.")

        def activated(*layers: nn.Module) -> list[nn.Module]:
            return [*layers, nn.ReLU(inplace=True) if activation == "relu" else nn.GELU()]

        def unit(inputs: int, outputs: int, *, pool: bool) -> list[nn.Module]:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            if identity_init:
                start_as_identity(conv)
            norm = nn.BatchNorm2d(outputs, norm_eps, norm_momentum)
            norm.weight.requires_grad_(False)
            return activated(conv, *[nn.MaxPool2d(2)] * pool, norm)

        whitening = Whitening(in_channels, patch, stride, bias=whitening_bias)
        body, channels, side = activated(), whitening.out_channels, (min(image_size) - patch) // stride + 1
        for width in widths:
            for position in range(depth):
                body += unit(channels, width, pool=position == 0 and side > 1)
                channels = width
            side //= 2
        head = nn.Linear(channels, num_classes, bias=False)
        nn.init.normal_(head.weight, std=1 / channels)
        super().__init__(OrderedDict(whitening=whitening, body=nn.Sequential(*body), pool=GlobalMaxPool(), head=head))


class GlobalMaxPool(nn.Module):
    """AdaptiveMaxPool2d has no deterministic gradient on a GPU."""

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.max_pool2d(features, features.shape[2:]).flatten(1)


def start_as_identity(conv: nn.Conv2d) -> None:
    """The first filters pass their input through, so that a deep network starts out as a shallow one."""
    nn.init.dirac_(conv.weight.detach()[: conv.in_channels])
