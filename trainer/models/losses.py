"""The built-in loss, and the making of a user's own."""

import inspect
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from trainer.config import build, import_target
from trainer.config.schema import Component, Fraction
from trainer.errors import UserError

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(label_smoothing: Fraction = 0.0) -> Loss:
    return partial(nn.functional.cross_entropy, label_smoothing=label_smoothing)


def build_loss(config: Component, num_classes: int, device: torch.device) -> Loss:
    """`_target_` either makes a loss or, as a function of logits and labels, is one."""
    target = import_target(config.target, "loss")
    if inspect.isfunction(target) and _open_parameters(target, {"num_classes", *config.arguments}) == 2:
        loss = partial(target, **config.arguments)
    else:
        loss = build(config, "loss", num_classes=num_classes)
    if isinstance(loss, nn.Module):
        if any(parameter.requires_grad for parameter in loss.parameters()):
            raise UserError(f"The loss {config.target} has parameters, which would not train. Move them to the model.")
        loss.to(device)
    _check(loss, config.target, num_classes, device)
    return loss


def _open_parameters(function: Callable[..., object], given: set[str]) -> int:
    return sum(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD and each.name not in given
        for each in inspect.signature(function).parameters.values()
    )


def _check(loss: Loss, name: str, num_classes: int, device: torch.device) -> None:
    try:
        value = loss(torch.zeros(2, num_classes, device=device), torch.zeros(2, dtype=torch.int64, device=device))
    except Exception as error:
        raise UserError(
            f"The loss {name} fails on logits of shape (2, {num_classes}) and 2 class indices: {error}"
        ) from error
    if not isinstance(value, Tensor) or value.ndim:
        raise UserError(f"The loss {name} must return one number as a tensor: the mean over the batch.")
