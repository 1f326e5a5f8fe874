"""A 3×3 convolution in a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin and Gray, 2016).

cuDNN does this on a GPU. On a CPU torch does not, and small feature maps are where a small model's time goes.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

TILE, POINTS = 4, 6
# Along one axis, the outputs of a tile are FROM_POINTS @ ((KERNEL_TO_POINTS @ kernel) * (TO_POINTS @ inputs)).
TO_POINTS = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
KERNEL_TO_POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FROM_POINTS = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
BOTH_AXES = np.kron(KERNEL_TO_POINTS, KERNEL_TO_POINTS).astype(np.float32)

# Beyond these, moving to the points and back costs more than it saves.
SIDES = range(3, 9)
FEWEST_CHANNELS = 32
FEWEST_IMAGES = 16


class WinogradConv2d(nn.Conv2d):
    """The weights and, but for rounding, the results of `nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return convolve(features, self.weight) if self._pays(features) else super().forward(features)

    def _pays(self, features: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or features.ndim != 4:
            return False
        count, channels, height, width = features.shape
        is_worth_it = count >= FEWEST_IMAGES and channels >= FEWEST_CHANNELS and height in SIDES and width in SIDES
        return is_worth_it and features.is_cpu and features.dtype == torch.float32


def convolve(features: Tensor, weight: Tensor) -> Tensor:
    """Positions lead and channels come last, so that every stage is one matrix product, and autograd does the rest."""
    count, inputs, height, width = features.shape
    outputs = len(weight)
    (to_rows, from_rows), (to_columns, from_columns) = (map(torch.from_numpy, _axis(side)) for side in (height, width))
    rows, columns = len(to_rows), len(to_columns)

    kernel = torch.from_numpy(BOTH_AXES) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    kernel = kernel.view(POINTS, 1, POINTS, inputs, outputs).expand(-1, rows // POINTS, -1, -1, -1).flatten(0, 2)
    points = to_rows @ features.permute(2, 3, 0, 1).reshape(height, -1)
    points = to_columns.expand(rows, -1, -1).bmm(points.view(rows, width, -1))
    points = points.view(len(kernel), -1, inputs).bmm(kernel)
    points = from_columns.expand(rows, -1, -1).bmm(points.view(rows, columns, -1))
    result = (from_rows @ points.view(rows, -1)).view(height, width, count, outputs)
    layout = torch.contiguous_format if features.is_contiguous() else torch.channels_last
    return result.permute(2, 3, 0, 1).contiguous(memory_format=layout)


@cache
def _axis(length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The matrices that take a whole line of pixels to its tiles' points and back. They hold the zero padding."""
    tiles = -(-length // TILE)
    there = np.zeros((POINTS, tiles, tiles * TILE + 2), np.float32)
    back = np.zeros((tiles * TILE, POINTS, tiles), np.float32)
    for tile in range(tiles):
        there[:, tile, tile * TILE : tile * TILE + POINTS] = TO_POINTS
        back[tile * TILE : (tile + 1) * TILE, :, tile] = FROM_POINTS
    return there[..., 1 : length + 1].reshape(-1, length).copy(), back[:length].reshape(length, -1)
