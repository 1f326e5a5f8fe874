"""Predicts each image's label from all other images, by kernel ridge regression, where that has a closed form."""

import torch
from torch import Tensor, nn

from trainer.datasets.base import Indices
from trainer.features.ridge import batch_groups, held_out_errors
from trainer.models.kernel_head import standardization

MOST_LANDMARKS = 2000
PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
CHUNK, LARGEST_GROUP = 4096, 512


def to_directions(features: Tensor) -> Tensor:
    """Standardize the features and scale them to length 1, in place, as an audit holds nothing larger."""
    mean, deviation = standardization(features)
    for rows in features.split(CHUNK):
        nn.functional.normalize(rows.sub_(mean).div_(deviation), out=rows)
    return features


class HeldOut:
    """Predicts for each image without its whole group, or its copies would vouch for it."""

    def __init__(self, directions: Tensor, groups: Indices) -> None:
        count = len(directions)
        landmarks = directions[torch.randperm(count, generator=torch.Generator().manual_seed(0))[:MOST_LANDMARKS]]
        # In float32, rounding could outweigh the small term below.
        kernel = similarities(landmarks.double(), landmarks.double())
        root = torch.linalg.cholesky(kernel + 1e-4 * torch.eye(len(kernel))).float()
        self._rows = directions.new_empty((count, len(landmarks)))
        for rows, given in zip(self._rows.split(CHUNK), directions.split(CHUNK), strict=True):
            rows.copy_(torch.linalg.solve_triangular(root.T, similarities(given, landmarks), upper=True, left=False))
        self._batches = batch_groups(groups, LARGEST_GROUP)

    def predict(self, targets: Tensor, weights: Tensor) -> Tensor:
        """Predict each target from the others, under the best penalty. Each image counts by its weight."""
        weights = weights[:, None].clamp(min=1e-3)
        parts = zip(self._rows.split(CHUNK), weights.split(CHUNK), strict=True)
        variances, axes = torch.linalg.eigh(sum(rows.T @ (rows * each) for rows, each in parts))
        for rows in self._rows.split(CHUNK):  # turning them changes no prediction
            rows.copy_(rows @ axes)
        centred = targets - (weights * targets).sum(0) / weights.sum()
        moments = self._rows.T @ (weights * centred)

        def errors(penalty: float) -> Tensor:
            shrinkage = 1 / (variances.clamp(min=0) + penalty)
            found = centred - self._rows @ (shrinkage[:, None] * moments)
            return held_out_errors(self._rows, shrinkage, found, self._batches, weights)

        return targets - min(map(errors, PENALTIES), key=lambda each: float((weights * each.square()).sum()))


def similarities(directions: Tensor, landmarks: Tensor) -> Tensor:
    return (directions @ landmarks.T).sub_(1).exp_()
