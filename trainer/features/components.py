"""Features on their principal axes, which leave an L2 penalty as it is and make a linear layer quick to solve."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

BLOCK = 384


@dataclass(frozen=True)
class Solution:
    """A solved linear layer, on the host."""

    weight: Tensor  # outputs × features
    bias: Tensor
    penalty: float
    held_out: Tensor  # the positions of the samples that were held out
    outputs: Tensor  # for each of those, from weights that had not seen it


class Components:
    """Features on their principal axes.

    `rows` are the features, centred, divided by `scale` and rotated, with a last column of ones for the bias.
    """

    def __init__(self, features: Tensor, scale: Tensor | float) -> None:
        self._mean, self._scale = features.mean(0), scale
        centred = (features - self._mean).div_(scale)
        # The smaller of the two products takes a fraction of the time of an SVD.
        if centred.shape[1] > len(centred):
            self.variances, vectors = _spectrum(centred)
            rows, self._factors = vectors * self.variances.sqrt(), [vectors.T / self.variances.sqrt()[:, None], centred]
        else:
            self.variances, vectors = _spectrum(centred.T)
            rows, self._factors = centred @ vectors, [vectors.T]
        del centred
        self.rows = nn.functional.pad(rows, (0, 1), value=1)

    def layer(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and bias that make of the features what `weights`, outputs × columns, make of `rows`."""
        weights = weights.cpu()
        weight = torch.linalg.multi_dot([weights[:, :-1], *self._factors]) / self._scale
        return weight, weights[:, -1] - weight @ self._mean


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of `rows @ rows.T`, without those that are only rounding."""
    product = rows.new_zeros((len(rows), len(rows)))
    for end in range(BLOCK, len(rows) + BLOCK, BLOCK):  # eigh reads only the lower triangle
        product[end - BLOCK : end, :end] = rows[end - BLOCK : end] @ rows[:end].T
    values, vectors = torch.linalg.eigh(product)
    kept = values > 1e-6 * values[-1]
    return values[kept], vectors[:, kept]
