"""Solves a linear layer on fixed features, under an L2 penalty that cross-validation may choose."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.models.kernel_head import standardization

# The mean loss of some outputs, given the positions of their samples.
Loss = Callable[[Tensor, Tensor], Tensor]

PENALTIES = (1e5, 3e4, 1e4, 3e3, 1e3, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
UNTESTED_PENALTY = 10.0  # when nothing can be held out
BIAS_PENALTY = 0.01  # or that of a label without examples would have no bound
MOST_ITERATIONS, TOLERANCE = 100, 0.01
KERNEL_VARIANCE = 3000.0  # about that of a backbone's standardized features, so that like penalties suit both
LEAST_GAIN = 0.01  # in held-out loss, for which a still weaker penalty is tried
CURVATURE = 0.01  # about that of a loss near its minimum, which only the speed depends on


@dataclass(frozen=True)
class Solution:
    """On the host."""

    weight: Tensor  # outputs × features
    bias: Tensor
    penalty: float
    held_out: Tensor  # the positions of the samples that were in a fold
    outputs: Tensor  # for each of those, from the weights that had not seen it


def solve(
    features: Tensor, width: int, loss: Loss, folds: Tensor, penalty: float | None, kernel: Tensor | None = None
) -> Solution:
    """Minimizes the summed loss plus `penalty` × half the squared weights, for standardized features.

    `folds` has each sample's fold. One at -1 is never held out, and one at -2 takes no part in cross-validation.
    If the features are similarities to landmarks, `kernel` has those between the landmarks, and its norm is penalized.
    """
    mean, deviation = standardization(features)
    # On axes that leave the penalty as it is and are uncorrelated, each weight can be scaled to its own curvature.
    if kernel is None:
        axes = _principal_axes((features - mean) / deviation) / deviation[:, None]
    else:
        values, vectors = _spectrum(kernel)
        axes = vectors * (KERNEL_VARIANCE / values).sqrt()
    problem = _Problem(torch.cat([(features - mean) @ axes, torch.ones_like(features[:, :1])], 1), width, loss)

    held_out, outputs = (folds >= 0).nonzero()[:, 0], features.new_empty((0, width))
    if len(held_out):
        penalty, outputs = _cross_validate(problem, folds, held_out, (penalty,) if penalty else PENALTIES)
    penalty, everyone = penalty or UNTESTED_PENALTY, torch.arange(len(features), device=features.device)
    found = problem.minimum(everyone, torch.ones_like(everyone, dtype=torch.bool)[None], penalty)[0]
    weight = found[:, :-1] @ axes.T
    return Solution(weight.cpu(), (found[:, -1] - weight @ mean).cpu(), penalty, held_out.cpu(), outputs.cpu())


def _principal_axes(rows: Tensor) -> Tensor:
    """As columns. From the smaller of the two products, which takes a fraction of the time of an SVD."""
    is_wide = rows.shape[1] > len(rows)
    variances, vectors = _spectrum(rows @ rows.T if is_wide else rows.T @ rows)
    return rows.T @ vectors / variances.sqrt() if is_wide else vectors


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Without what is only rounding."""
    values, vectors = torch.linalg.eigh(matrix)
    return values[kept := values > 1e-6 * values[-1]], vectors[:, kept]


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
    """From the strongest penalty down, each starting where the last ended, until the held-out loss stops falling."""
    samples, numbers = (folds >= -1).nonzero()[:, 0], torch.arange(int(folds.max()) + 1, device=folds.device)
    tried: list[tuple[float, float, Tensor]] = []
    weights = None
    for penalty in penalties:
        weights = problem.minimum(samples, folds[samples] != numbers[:, None], penalty, weights)
        outputs = _outputs(weights, problem.inputs[held_out])[folds[held_out], :, torch.arange(len(held_out))]
        tried.append((float(problem.loss(outputs, held_out)), penalty, outputs))
        first, *_, before, last = [tried[0][0]] * 2 + [loss for loss, _, _ in tried]
        # The loss is flat under the strongest penalties too, before it has begun to fall.
        if last > before * (1 - LEAST_GAIN if before < first * (1 - 10 * LEAST_GAIN) else 1 + LEAST_GAIN / 5):
            break
    return min(tried, key=lambda each: each[0])[1:]
