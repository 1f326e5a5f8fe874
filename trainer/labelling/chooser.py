"""Chooses the photos whose labels would teach the most, and estimates the accuracy so far.

The photos stand in a fixed random order, and a part of each screen is simply the next in it. So those before the first
undecided photo are a fair sample of the heap, however the others were chosen.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainer.audit.held_out import similarities, to_directions
from trainer.audit.mistakes import in_turn
from trainer.datasets.base import Indices
from trainer.objectives.base import share_interval

OPEN, SKIPPED, DISCARDED, UNREAD = -1, -2, -3, -4  # in place of a class's number
FAIR_EVERY = 5  # of a screen's photos, one in so many is drawn at random
UNSURE_FOR_EACH = 5  # of the least sure photos, among which one is chosen
# These bound a screen's time and memory. A pair is a candidate and a photo that teaches.
MOST_CANDIDATES, MOST_TAUGHT, MOST_PAIRS, MOST_SAMPLED = 3000, 1000, 1_000_000, 500
PENALTY, ROUNDS = 0.03, 8
SLOPES = torch.linspace(4, 20, 17)  # logits for each unit of score


class Estimate(NamedTuple):
    accuracy: float
    low: float  # of a 95% interval, for which skipped photos count as mistakes
    high: float
    samples: int


class Screen(NamedTuple):
    photos: list[tuple[int, int, float]]  # each one's position, its suggested class or OPEN, and the confidence
    estimate: Estimate | None = None


def next_screen(features: Tensor, rows: Indices, labels: Indices, count: int) -> Screen:
    """Choose `count` open photos, with like ones side by side. Each photo has a row of `features` and a label."""
    known = np.flatnonzero(labels >= 0)
    taught = known[in_turn(labels[known])[:MOST_TAUGHT]]
    candidates = np.flatnonzero(labels == OPEN)[: min(MOST_CANDIDATES, MOST_PAIRS // max(1, len(taught)))]
    fair = np.flatnonzero(~np.logical_or.accumulate(np.isin(labels, (OPEN, UNREAD))))[:MOST_SAMPLED]
    sample = np.intersect1d(fair, known)
    used = np.concatenate([candidates, np.union1d(taught, sample)])
    if not len(used):
        return Screen([])
    directions = to_directions(features[rows[used]].float())
    if len(set(labels[taught])) < 2:
        chosen = _spanning(directions[: len(candidates)], count)
        return Screen([(int(used[chosen[at]]), OPEN, 0.0) for at in _chained(directions[chosen])])

    chances = _chances(directions, torch.from_numpy(labels[used]), torch.from_numpy(np.isin(used, taught)))
    (first, second), said = chances.topk(2).values.T, chances.argmax(1).numpy()
    drawn = min(count // FAIR_EVERY, len(candidates))
    unsure = drawn + (first - second)[drawn : len(candidates)].argsort()[: UNSURE_FOR_EACH * count]
    chosen = [*range(drawn), *unsure[_spanning(directions[unsure], count - drawn)].tolist()]
    chosen.sort(key=lambda at: (said[at], -first[at]))
    is_right = (said == labels[used])[np.isin(used, sample)]
    estimate = _estimate(int(is_right.sum()), len(sample), int((labels[fair] == SKIPPED).sum()))
    return Screen([(int(used[at]), int(said[at]), float(first[at])) for at in chosen], estimate)


def _chances(directions: Tensor, labels: Tensor, is_taught: Tensor) -> Tensor:
    """Return each photo's chances by kernel ridge regression. A photo that taught it is judged by the others alone."""
    kernel, given = similarities(directions, directions[is_taught]), labels[is_taught]
    targets = nn.functional.one_hot(given).float()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel[is_taught] + PENALTY * torch.eye(len(given))))
    weights = inverse @ targets
    scores = kernel @ weights
    scores[is_taught] = held_out = targets - weights / inverse.diagonal()[:, None]
    slope = min(SLOPES, key=lambda each: float(nn.functional.cross_entropy(each * held_out, given)))
    return (slope * scores).masked_fill(targets.sum(0) == 0, -torch.inf).softmax(1)


def _spanning(directions: Tensor, count: int) -> list[int]:
    """Return the photos at the centres of `count` clusters, found by k-means."""
    if len(directions) <= count:
        return list(range(len(directions)))
    centres, chosen = directions[:count], list[int]()
    for _ in range(ROUNDS):
        nearest = (directions @ centres.T).argmax(1)
        centres = nn.functional.normalize(torch.zeros_like(centres).index_add(0, nearest, directions))
    for likeness in centres @ directions.T:
        likeness[chosen] = -torch.inf
        chosen.append(int(likeness.argmax()))
    return chosen


def _chained(directions: Tensor) -> list[int]:
    """Return an order in which each photo is followed by the most similar of the rest."""
    likeness, order = directions @ directions.T, list[int]()
    for _ in directions:
        likeness[:, order] = -torch.inf
        order.append(int(likeness[order[-1]].argmax()) if order else 0)
    return order


def _estimate(right: int, samples: int, skipped: int) -> Estimate | None:
    if not samples:
        return None
    low = share_interval(right / (samples + skipped), samples + skipped)[0]
    return Estimate(right / samples, low, share_interval(right / samples, samples)[1], samples)
