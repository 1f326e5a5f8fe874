"""Solves a linear layer under any loss by L-BFGS, with an L2 penalty that cross-validation may choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.features.components import Components, Solution

# The mean loss of some outputs, given the positions of their samples.
Loss = Callable[[Tensor, Tensor], Tensor]

BIAS_PENALTY = 0.01  # or that of a label without examples would have no bound
MOST_ITERATIONS, TOLERANCE = 100, 0.01
LEAST_GAIN = 0.01  # in held-out loss, for which a still weaker penalty is tried
CURVATURE = 0.01  # about that of a cross-entropy near its minimum


def solve_iteratively(
    components: Components,
    width: int,
    loss: Loss,
    folds: Tensor,
    penalties: Sequence[float],
    advance: Callable[[int], None],
) -> Solution:
    """Minimize the summed loss plus a penalty × half the squared weights, on the device of `folds`.

    `folds` has each sample's fold. One at -1 is never held out, and one at -2 takes no part in cross-validation.
    """
    problem = _Problem(components.rows.to(folds.device), width, loss)
    penalty, held_out, outputs = penalties[0], (folds >= 0).nonzero()[:, 0], torch.empty((0, width))
    if len(held_out):
        penalty, outputs = _cross_validate(problem, folds, held_out, penalties, advance)
    everyone = torch.arange(len(folds), device=folds.device)
    found = problem.minimum(everyone, torch.ones_like(everyone, dtype=torch.bool)[None], penalty)[0]
    return Solution(*components.layer(found), penalty, held_out.cpu(), outputs.cpu())


def minimize(
    cost: Callable[[], Tensor], *values: Tensor, tolerance: float = TOLERANCE, iterations: int = MOST_ITERATIONS
) -> None:
    """Change `values` in place, until the cost's gradient is within the tolerance."""
    optimizer = torch.optim.LBFGS(
        [each.requires_grad_() for each in values],
        max_iter=iterations,
        history_size=10,
        tolerance_grad=tolerance,
        line_search_fn="strong_wolfe",
    )

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = cost()
        value.backward()
        return value.detach()

    optimizer.step(evaluate)


@dataclass(frozen=True)
class _Problem:
    inputs: Tensor  # uncorrelated, so that each weight can be scaled to its own curvature
    width: int
    loss: Loss

    def minimum(self, samples: Tensor, trains: Tensor, penalty: float, start: Tensor | None = None) -> Tensor:
        """Return the best weights of several fits, as fits × outputs × inputs.

        `trains` is fits × samples. All fits are one problem, which is quicker.
        """
        inputs, (fit, sample) = self.inputs[samples], trains.nonzero().T
        positions, shape = samples[sample], (len(trains), self.width, inputs.shape[1])
        penalties = torch.full_like(inputs[0], penalty)
        penalties[-1] = BIAS_PENALTY
        scale = (CURVATURE * inputs.square().sum(0) + penalties).rsqrt()
        scaled = inputs.new_zeros(shape) if start is None else start / scale

        def cost() -> Tensor:
            weights = scaled * scale
            outputs = _outputs(weights, inputs)[fit, :, sample]
            return self.loss(outputs, positions) * len(positions) + (penalties * weights.square()).sum() / 2

        minimize(cost, scaled, tolerance=TOLERANCE * min(1.0, penalty / 10))  # a weak penalty leaves the minimum flat
        return scaled.detach() * scale


def _outputs(weights: Tensor, inputs: Tensor) -> Tensor:
    """Return fits × outputs × samples. With the thin matrix first, the product takes half the time."""
    return (weights.flatten(0, 1) @ inputs.T).unflatten(0, weights.shape[:2])


def _cross_validate(
    problem: _Problem, folds: Tensor, held_out: Tensor, penalties: Sequence[float], advance: Callable[[int], None]
) -> tuple[float, Tensor]:
    """Return the best penalty and its held-out outputs.

    They are tried from the strongest down, each starting where the last ended, until the held-out loss stops falling.
    """
    samples, numbers = (folds >= -1).nonzero()[:, 0], torch.arange(int(folds.max()) + 1, device=folds.device)
    tried: list[tuple[float, float, Tensor]] = []
    weights = None
    for penalty in penalties:
        weights = problem.minimum(samples, folds[samples] != numbers[:, None], penalty, weights)
        outputs = _outputs(weights, problem.inputs[held_out])[folds[held_out], :, torch.arange(len(held_out))]
        tried.append((float(problem.loss(outputs, held_out)), penalty, outputs))
        advance(1)
        first, *_, before, last = [tried[0][0]] * 2 + [loss for loss, _, _ in tried]
        # The loss is flat under the strongest penalties too, before it has begun to fall.
        if last > before * (1 - LEAST_GAIN if before < first * (1 - 10 * LEAST_GAIN) else 1 + LEAST_GAIN / 5):
            break
    return min(tried, key=lambda each: each[0])[1:]
