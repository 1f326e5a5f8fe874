"""Kept for models that import it. torch's own kernels are as fast on today's processors."""

from torch import nn


class WinogradConv2d(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
