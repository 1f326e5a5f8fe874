"""SGD and AdamW, each with torch's fused update."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn

from trainer.config import checked
from trainer.config.schema import Fraction


@checked
def sgd(
    parameters: list[nn.Parameter],
    lr: NonNegativeFloat,
    momentum: Fraction = 0.0,
    nesterov: bool = False,
    weight_decay: NonNegativeFloat = 0.0,
) -> torch.optim.Optimizer:
    optimizer = torch.optim.SGD(
        parameters,
        lr=lr,
        momentum=momentum,
        nesterov=nesterov and momentum > 0,
        weight_decay=weight_decay,
        fused=_can_fuse(parameters),
    )
    if momentum:
        # Left to itself, the fused update keeps uninitialised buffers when the loss scaler skips the first step.
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


@checked
def adamw(
    parameters: list[nn.Parameter],
    lr: NonNegativeFloat,
    betas: tuple[Fraction, Fraction] = (0.9, 0.999),
    eps: PositiveFloat = 1e-8,
    weight_decay: NonNegativeFloat = 0.0,
) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr, betas, eps, weight_decay, fused=_can_fuse(parameters))


def _can_fuse(parameters: list[nn.Parameter]) -> bool:
    return all(each.is_floating_point() and each.device.type in ("cpu", "cuda") for each in parameters)
