"""Finds the images that are far from all others."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from trainer.datasets.base import Indices

MOST_COMPARED, CHUNK = 4000, 1024
FEWEST_IMAGES = 20
NEAREST_SHARE = 0.05  # so many that a batch of strays cannot vouch for each other
FAR = 3.0  # in standard deviations of the distances


def deviations(values: Tensor) -> Tensor:
    """Return the offsets from each column's median, in standard deviations that odd values do not inflate."""
    offsets = values - values.nanmedian(0).values
    spread = torch.maximum(1.4826 * offsets.abs().nanmedian(0).values, 0.3 * offsets.abs().nanmean(0))
    return offsets / spread.clamp(min=1e-6)


def doubt_of(oddness: Tensor, even_odds: float) -> Tensor:
    return 1 - 1 / (1 + (oddness.clamp(min=0) / even_odds) ** 8)


def strangeness(features: Tensor, groups: Indices) -> NDArray[np.float32]:
    """Return how far each image is from all but its copies, from 0 to 1.

    Standardizing the features first would hide strays.
    """
    distinct = np.flatnonzero(groups == np.arange(len(groups)))
    if len(distinct) < FEWEST_IMAGES:
        return np.zeros(len(groups), np.float32)
    compared = torch.from_numpy(np.random.default_rng(0).permutation(distinct)[:MOST_COMPARED])
    others, neighbours = normalize(features[compared]), max(2, round(NEAREST_SHARE * len(compared)))
    distances = features.new_empty(len(features))
    for at in range(0, len(features), CHUNK):
        alike = normalize(features[at : at + CHUNK]) @ others.T
        alike.masked_fill_(torch.from_numpy(groups[at : at + CHUNK, None]) == compared, -1)
        distances[at : at + CHUNK] = 1 - alike.topk(neighbours, sorted=False).values.mean(1)
    return doubt_of(deviations(distances), FAR).numpy()
