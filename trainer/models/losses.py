"""The built-in loss, and the making of a user's own."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from trainer.config import build, import_target
from trainer.config.schema import Component, Fraction
from trainer.errors import UserError

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(
    class_counts: Sequence[int],
    label_smoothing: Fraction = 0.0,
    class_weights: Literal["balanced"] | list[NonNegativeFloat] | None = None,
) -> Loss:
    if class_weights is None:
        return partial(nn.functional.cross_entropy, label_smoothing=label_smoothing)
    if class_weights == "balanced":
        even_share = sum(class_counts) / sum(map(bool, class_counts))
        class_weights = [even_share / count if count else 1.0 for count in class_counts]
    if len(class_weights) != len(class_counts) or not any(class_weights):
        raise UserError(
            f"loss.class_weights={class_weights}: must be balanced, or one weight for each of the "
            f"{len(class_counts)} classes, not all of them 0."
        )
    return WeightedCrossEntropy(class_weights, label_smoothing)


class WeightedCrossEntropy(nn.Module):
    """A plain mean over the samples. torch's own divides by the batch's total weight, so its gradient depends on how
    ranks and accumulation divide a step.
    """

    weights: Tensor

    def __init__(self, weights: Sequence[float], label_smoothing: float) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            logits, labels, self.weights, reduction="none", label_smoothing=self.label_smoothing
        ).mean()


def build_loss(config: Component, class_counts: Sequence[int], device: torch.device) -> Loss:
    """`_target_` either makes a loss or, as a function of logits and labels, is one."""
    target = import_target(config.target, "loss")
    offered = {"num_classes": len(class_counts), "class_counts": list(class_counts)}
    if inspect.isfunction(target) and _open_parameters(target, {*offered, *config.arguments}) == 2:
        wanted = {name: value for name, value in offered.items() if name in inspect.signature(target).parameters}
        loss = partial(target, **wanted | config.arguments)
    else:
        loss = build(config, "loss", **offered)
    if isinstance(loss, nn.Module):
        if any(parameter.requires_grad for parameter in loss.parameters()):
            raise UserError(f"The loss {config.target} has parameters, which would not train. Move them to the model.")
        loss.to(device)
    _check(loss, config.target, len(class_counts), device)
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
