"""Solves a linear layer on fixed features, under an L2 penalty that cross-validation may choose."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# The mean loss of some outputs, given the positions of their samples.
Loss = Callable[[Tensor, Tensor], Tensor]

PENALTIES = (1e5, 3e4, 1e4, 3e3, 1e3, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
UNTESTED_PENALTY = 10.0  # when nothing can be held out
BIAS_PENALTY = 0.01  # or that of a label without examples would have no bound
MOST_ITERATIONS, TOLERANCE = 100, 0.01
TURNED = 1.002  # of the least held-out loss
CURVATURE = 0.01  # about that of a loss near its minimum, which only the speed depends on


@dataclass(frozen=True)
class Solution:
    """On the host."""

    weight: Tensor  # outputs × features
    bias: Tensor
    penalty: float
    held_out: Tensor  # the positions of the samples that were in a fold
    outputs: Tensor  # for each of those, from the weights that had not seen it


def solve(features: Tensor, width: int, loss: Loss, folds: Tensor, penalty: float | None) -> Solution:
    """Minimizes the summed loss plus `penalty` × half the squared weights, for standardized features.

    `folds` has each sample's fold. One at -1 is never held out, and one at -2 takes no part in cross-validation.
    """
    mean, deviation = features.mean(0), features.std(0, correction=0)
    deviation += 0.05 * deviation.mean() + 1e-12  # a unit that is nearly dead must not be blown up
    # On the principal axes, which leave the penalty as it is, each weight can be scaled to its own curvature.
    axes = _principal_axes(standard := (features - mean) / deviation)
    problem = _Problem(torch.cat([standard @ axes, torch.ones_like(standard[:, :1])], 1), width, loss)

    held_out, outputs = (folds >= 0).nonzero()[:, 0], features.new_empty((0, width))
    if len(held_out):
        penalty, outputs = _cross_validate(problem, folds, held_out, (penalty,) if penalty else PENALTIES)
    penalty, everyone = penalty or UNTESTED_PENALTY, torch.arange(len(features), device=features.device)
    found = problem.minimum(everyone, torch.ones_like(everyone, dtype=torch.bool)[None], penalty)[0]
    weight = found[:, :-1] @ axes.T / deviation
    return Solution(weight.cpu(), (found[:, -1] - weight @ mean).cpu(), penalty, held_out.cpu(), outputs.cpu())


def _principal_axes(rows: Tensor) -> Tensor:
    """As columns. From the smaller of the two products, which takes a fraction of the time of an SVD."""
    is_wide = rows.shape[1] > len(rows)
    variances, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = variances > 1e-6 * variances[-1]
    return rows.T @ vectors[:, kept] / variances[kept].sqrt() if is_wide else vectors[:, kept]


@dataclass(frozen=True)
class _Problem:
    inputs: Tensor  # with a last column of ones
    width: int
    loss: Loss

    def minimum(self, samples: Tensor, trains: Tensor, penalty: float, start: Tensor | None = None) -> Tensor:
        """Fits × outputs × inputs. `trains` is fits × samples, and all fits are one problem, which is quicker."""
        inputs, (fit, sample) = self.inputs[samples], trains.nonzero().T
        positions, shape = samples[sample], (len(trains), self.width, inputs.shape[1])
        penalties = torch.full_like(inputs[0], penalty)
        penalties[-1] = BIAS_PENALTY
        scale = (CURVATURE * inputs.square().sum(0) + penalties).rsqrt()
        scaled = inputs.new_zeros(shape) if start is None else start / scale
        optimizer = torch.optim.LBFGS(
            [scaled.requires_grad_()],
            max_iter=MOST_ITERATIONS,
            history_size=10,
            tolerance_grad=TOLERANCE * min(1.0, penalty / 10),  # a weak penalty leaves the minimum flat
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            weights = scaled * scale
            outputs = _outputs(weights, inputs)[fit, :, sample]
            value = self.loss(outputs, positions) * len(positions) + (penalties * weights.square()).sum() / 2
            value.backward()
            return value.detach()

        optimizer.step(objective)
        return scaled.detach() * scale


def _outputs(weights: Tensor, inputs: Tensor) -> Tensor:
    """Fits × outputs × samples. With the thin matrix first, the product takes half the time."""
    return (weights.flatten(0, 1) @ inputs.T).unflatten(0, weights.shape[:2])


def _cross_validate(
    problem: _Problem, folds: Tensor, held_out: Tensor, penalties: tuple[float, ...]
) -> tuple[float, Tensor]:
    """From the strongest penalty down, each starting where the last ended, until the held-out loss has turned."""
    samples, numbers = (folds >= -1).nonzero()[:, 0], torch.arange(int(folds.max()) + 1, device=folds.device)
    tried: list[tuple[float, float, Tensor]] = []
    weights = None
    for penalty in penalties:
        weights = problem.minimum(samples, folds[samples] != numbers[:, None], penalty, weights)
        outputs = _outputs(weights, problem.inputs[held_out])[folds[held_out], :, torch.arange(len(held_out))]
        tried.append((float(problem.loss(outputs, held_out)), penalty, outputs))
        if tried[-1][0] > TURNED * min(loss for loss, _, _ in tried):
            break
    return min(tried, key=lambda each: each[0])[1:]
