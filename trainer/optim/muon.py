"""Muon (Jordan et al., 2024): momentum, made orthogonal before it is applied."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from trainer.config import checked
from trainer.config.schema import Fraction
from trainer.errors import UserError

# The published quintic. It lifts small singular values fast, and leaves all of them near 1 rather than at it.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.7750, 2.0315
TINY = 1e-20


@checked
class Muon(torch.optim.Optimizer):
    """Muon, for which any weight is a matrix with a row for each output. torch's own takes no convolutions."""

    def __init__(
        self,
        parameters: list[nn.Parameter],
        lr: NonNegativeFloat,
        momentum: Fraction = 0.6,
        nesterov: bool = True,
        iterations: PositiveInt = 3,
        rescale: bool = True,
        weight_decay: NonNegativeFloat = 0.0,
    ) -> None:
        if any(parameter.ndim < 2 for parameter in parameters):
            raise UserError(
                "Muon cannot train biases or the scales of norm layers. Keep a group with another _target_ for them "
                "under optimizer.groups, as optimizer=muon has."
            )
        settings = {"momentum": momentum, "nesterov": nesterov, "iterations": iterations, "rescale": rescale}
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, **settings})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and group["lr"]:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(gradient)
        direction = gradient.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity
        if group["rescale"]:
            weight.mul_(math.sqrt(len(weight)) / weight.norm().clamp_min(TINY))
        if group["weight_decay"]:
            weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(orthogonalized(direction.flatten(1), group["iterations"]).view(weight.shape), alpha=group["lr"])


def orthogonalized(matrix: Tensor, iterations: int) -> Tensor:
    """Return the matrix with its singular values moved toward 1 by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T, iterations).T.contiguous()
    matrix = matrix / matrix.norm().clamp_min(TINY)
    if matrix.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        matrix = matrix.bfloat16()
    for _ in range(iterations):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), matrix, beta=LINEAR)
    return matrix
