"""The built-in loss."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from trainer.config import checked
from trainer.config.schema import Fraction
from trainer.errors import UserError

Loss = Callable[[Tensor, Tensor], Tensor]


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


class WeightedCrossEntropy(nn.Module):
    """A plain mean over the samples. torch's own divides by the batch's total weight, so its gradient depends on how
    ranks and accumulation divide a step.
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
