"""The built-in losses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from trainer.config import checked
from trainer.config.schema import Fraction
from trainer.errors import UserError

Loss = Callable[[Tensor, Tensor], Tensor]
MOST_WEIGHT = 100  # or the few images of a very rare label would decide every step that they are in


@checked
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


@checked
def binary_cross_entropy(
    objective: Any, num_classes: int, class_weights: Literal["balanced"] | list[NonNegativeFloat] | None = None
) -> Loss:
    """Return the loss for multilabel data. A weight says how much more an image with that label counts."""
    if class_weights is None:
        return nn.functional.binary_cross_entropy_with_logits
    if class_weights == "balanced":
        shares = objective.fitted["shares"]
        class_weights = [min((1 - share) / share, MOST_WEIGHT) if 0 < share < 1 else 1.0 for share in shares]
    if len(class_weights) != num_classes:
        raise UserError(
            f"loss.class_weights={class_weights}: must be balanced, or one weight for each of the {num_classes} labels."
        )
    return nn.BCEWithLogitsLoss(pos_weight=torch.tensor(class_weights, dtype=torch.float32))


@checked
def huber(delta: PositiveFloat = 1.0) -> Loss:
    return partial(nn.functional.huber_loss, delta=delta)


class WeightedCrossEntropy(nn.Module):
    """Cross-entropy with class weights, as a plain mean over the samples.

    torch's own divides by the batch's total weight, so its gradient depends on how a step is divided.
    """

    weights: Tensor

    def __init__(self, weights: Sequence[float], label_smoothing: float) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32), persistent=False)
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            logits, labels, self.weights, reduction="none", label_smoothing=self.label_smoothing
        ).mean()
