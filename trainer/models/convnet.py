"""A small convolutional network that gets a lot of accuracy from each second of CPU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import nn

from trainer.config import checked
from trainer.config.schema import Fraction

WORKING_SIDE = 48


@checked
class ConvNet(nn.Sequential):
    prefers_channels_last = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        image_size: tuple[int, int],
        widths: Annotated[Sequence[PositiveInt], Field(min_length=1)] = (32, 64, 128),
        dropout: Fraction = 0.0,
    ) -> None:
        # Photos are brought down to about the size of small images by the first convolution.
        stride = max(1, min(image_size) // WORKING_SIDE)
        super().__init__(
            _block(in_channels, widths[0], stride=stride),
            *(_block(narrow, wide) for narrow, wide in pairwise(widths)),
            _block(widths[-1], widths[-1], pool=False),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(widths[-1], num_classes),
        )


def _block(inputs: int, outputs: int, *, stride: int = 1, pool: bool = True) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, stride + 2, stride, padding=1, bias=False),
        # Pooling first leaves the next two layers a quarter of the pixels.
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
