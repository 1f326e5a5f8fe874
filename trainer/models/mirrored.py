"""Convolutions whose filters come in left-right pairs, so that what is learnt facing one way is known facing both."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainer.models.fast_layers import convolve


class MirroredConv2d(nn.Conv2d):
    """A convolution whose `weight` holds half of the filters. The others are their mirror images.

    A channel's partner shows of the mirrored image what the channel shows of the image. It may be its own partner.
    """

    input_partners: Tensor

    def __init__(self, input_partners: Sequence[int], outputs: int, kernel: int, padding: int = 0) -> None:
        pairs, trained = outputs // 2, outputs - outputs // 2
        super().__init__(len(input_partners), trained, kernel, padding=padding, bias=False)
        self.out_channels, self.pairs = outputs, pairs
        self.partners = [*range(trained, outputs), *range(pairs, trained), *range(pairs)]
        self.register_buffer("input_partners", torch.tensor(input_partners), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        mirrored = self.weight[: self.pairs].index_select(1, self.input_partners).flip(-1)
        return convolve(self, features, torch.cat([self.weight, mirrored]))
