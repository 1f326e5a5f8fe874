"""Solves a linear layer by ridge regression, where each group's held-out outputs have a closed form too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Indices
from trainer.features.components import Components, Solution
from trainer.features.lbfgs import BIAS_PENALTY, Loss, minimize

LARGEST_GROUP = 2048  # holding one out takes the cube of its size
BATCH = 128  # samples, whose rows stay in the CPU's caches
MOST_COMPARED = 64  # outputs, which are enough to tell the best penalty
LEAST_PENALTY = 1e-4  # as a share of the mean variance, below which rounding would decide the held-out outputs
USUAL_SLOPE = 10.0  # logits for each unit of a score that aims at 0 and 1
MOST_LOGITS = 1 << 21  # that a classifier's slope is fitted to


def batch_groups(groups: Indices, largest: int = LARGEST_GROUP) -> list[Tensor]:
    """Return the samples' positions in batches of groups × members. A group beyond `largest` is divided."""
    order = np.argsort(groups, kind="stable")
    by_size: dict[int, list[Indices]] = {}
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        for start in range(0, len(members), largest):
            part = members[start : start + largest]
            by_size.setdefault(len(part), []).append(part)
    stacks = (torch.from_numpy(np.stack(parts)) for parts in by_size.values())
    return [batch for stack in stacks for batch in stack.split(math.ceil(BATCH / stack.shape[1]))]


def held_out_errors(rows: Tensor, shrinkage: Tensor, errors: Tensor, batches: list[Tensor], weights: Tensor) -> Tensor:
    """Turn a ridge regression's `errors`, in place, into those that each group would have if it were left out.

    `weights` has a row for each sample. Under them the columns of `rows` must be uncorrelated, and `shrinkage` is one
    over each column's sum of squares plus its penalty.
    """
    for members in batches:
        own = rows[members]
        influence = (own * shrinkage) @ own.mT * weights[members].mT
        errors[members] = torch.linalg.solve(torch.eye(members.shape[1]) - influence, errors[members])
    return errors


def solve_ridge(
    components: Components,
    targets: Tensor,
    groups: Indices,
    held_out: Tensor,
    penalties: Sequence[float],
    curvature: float,
    advance: Callable[[int], None],
) -> Solution:
    """Minimize `curvature` × the squared errors plus a penalty × the squared weights. The bias is free.

    Of `penalties`, that one is taken under which the samples `held_out` are best predicted without their groups.
    """
    rows, variances, batches = components.rows, components.variances, batch_groups(groups)
    least, moments = LEAST_PENALTY * float(variances.mean()), rows.T @ targets

    def shrinkage(penalty: float) -> Tensor:
        return 1 / torch.cat([variances + max(penalty / curvature, least), torch.tensor([len(rows)])])

    def errors(penalty: float, step: int = 1) -> Tensor:
        advance(1)
        found = targets[:, ::step] - rows @ (shrinkage(penalty)[:, None] * moments[:, ::step])
        if len(held_out):
            held_out_errors(rows, shrinkage(penalty), found, batches, torch.ones(len(rows), 1))
        return found[held_out]

    step = math.ceil(targets.shape[1] / MOST_COMPARED)
    penalty = min(penalties, key=lambda each: float(errors(each, step).square().sum()))
    weight, bias = components.layer(moments.T * shrinkage(penalty))
    return Solution(weight, bias, penalty, held_out, targets[held_out] - errors(penalty))


def with_class_shares_kept(solution: Solution, one_hot: Tensor, groups: Indices) -> Solution:
    """Undo the fall in a class's share when one of its groups is left out, as far as the features explain nothing.

    Otherwise a head that has learnt nothing answers with another class every time, and scores far below chance.
    """
    if not len(solution.held_out):
        return solution
    _, numbers, sizes = torch.from_numpy(groups).unique(return_inverse=True, return_counts=True)
    centred, own = one_hot - one_hot.mean(0), numbers[solution.held_out]
    falls = torch.zeros(len(sizes), one_hot.shape[1]).index_add_(0, numbers, centred) / (len(groups) - sizes[:, None])
    explained = (solution.outputs + falls[own] - one_hot.mean(0)).square().mean() / centred.square().mean()
    return replace(solution, outputs=solution.outputs + falls[own] * (1 - explained).clamp(min=0))


def as_class_logits(solution: Solution, loss: Loss, offsets: Tensor) -> Solution:
    """Turn scores into logits, with the one slope under which the held-out loss is least."""
    sample = torch.randperm(len(solution.held_out), generator=torch.Generator().manual_seed(0))
    sample = sample[: MOST_LOGITS // len(offsets)]
    scores, positions, steepness = solution.outputs[sample], solution.held_out[sample], torch.zeros(1)

    def cost() -> Tensor:
        return loss(scores * _slope(steepness) + offsets, positions) * len(scores) + steepness.square().sum() / 2

    if len(scores):
        minimize(cost, steepness)
    return _rescaled(solution, _slope(steepness), offsets)


def as_label_logits(solution: Solution, loss: Loss) -> Solution:
    """Turn scores into logits, with each label's slope and offset under which the held-out loss is least."""
    scores, labels = solution.outputs, len(solution.bias)
    shared, own, shifts = torch.zeros(1), torch.zeros(labels), torch.zeros(labels)

    def line() -> tuple[Tensor, Tensor]:
        return _slope(shared + own), shifts - _slope(shared) / 2

    def cost() -> Tensor:
        slopes, offsets = line()
        prior = shared.square().sum() + own.square().sum() + BIAS_PENALTY * shifts.square().sum()
        return loss(scores * slopes + offsets, solution.held_out) * scores.numel() + prior / 2

    if len(scores):
        minimize(cost, shared, own, shifts)
    return _rescaled(solution, *line())


def _slope(steepness: Tensor) -> Tensor:
    return USUAL_SLOPE * steepness.clamp(max=5).exp()


@torch.no_grad()
def _rescaled(solution: Solution, slopes: Tensor, offsets: Tensor) -> Solution:
    weight, bias = solution.weight * slopes[:, None], solution.bias * slopes + offsets
    return replace(solution, weight=weight, bias=bias, outputs=solution.outputs * slopes + offsets)
