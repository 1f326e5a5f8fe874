"""The loss as the engine sees it: called with whatever it asks for, and with state of its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config import Component
from trainer.config.targets import build_comparison, parameter_names
from trainer.errors import UserError
from trainer.loading.finishing import Batch
from trainer.models.build import logits_of
from trainer.objectives.base import Objective

# A loss gets each of these that it names after its first two arguments.
EXTRAS = ("output", "images", "ids")


class Criterion:
    """Calls the `bare` loss with the objective's form of the logits and labels, and the extras that it names."""

    def __init__(self, loss: Callable[..., Tensor], name: str, objective: Objective) -> None:
        self.bare, self.name, self.objective = loss, name, objective
        # What trains, is saved and follows the mode. For a function, that is the modules among its arguments.
        arguments = loss.keywords if isinstance(loss, partial) else {}
        modules = nn.ModuleDict({key: value for key, value in arguments.items() if isinstance(value, nn.Module)})
        self.module: nn.Module = loss if isinstance(loss, nn.Module) else modules
        named = parameter_names(loss.forward if isinstance(loss, nn.Module) else loss)[2:]
        self.extras = [extra for extra in EXTRAS if extra in named and extra not in arguments]
        self.wants_output = "output" in self.extras

    def __call__(self, logits: Tensor, batch: Batch, output: Any) -> Tensor:
        if not self.extras:
            return self.loss(logits, batch.labels)
        ids = torch.tensor(batch.ids, device=logits.device) if "ids" in self.extras else None
        images = batch.images if "images" in self.extras else None  # which a batch of cached features must load
        offered = {"output": output, "images": images, "ids": ids}
        return self.loss(logits, batch.labels, **{extra: offered[extra] for extra in self.extras})

    def loss(self, logits: Tensor, labels: Tensor, **extras: Any) -> Tensor:
        return self.bare(*self.objective.for_loss(logits, labels), **extras)

    @torch.no_grad()
    def check(self, batch: Batch, output: Any) -> None:
        """Try the loss in evaluation mode, which also gives lazy layers their shapes."""
        logits = logits_of(output)
        self.module.to(logits.device).eval()
        try:
            value = self(logits, batch, output)
        except Exception as error:
            raise UserError(
                f"The loss {self.name} fails on logits of shape {tuple(logits.shape)} and labels of shape "
                f"{tuple(batch.labels.shape)}, in evaluation mode: {error}"
            ) from error
        if not isinstance(value, Tensor) or value.ndim:
            raise UserError(f"The loss {self.name} must return one number as a tensor: the mean over the batch.")


def build_criterion(
    config: Component, class_counts: Sequence[int], given: Callable[..., Tensor] | None, objective: Objective
) -> Criterion:
    if given is not None:
        return Criterion(given, getattr(given, "__name__", type(given).__name__), objective)
    offered = {"num_classes": len(class_counts), "class_counts": list(class_counts), "objective": objective}
    loss = build_comparison(config, "loss", EXTRAS, **offered)
    if not callable(loss):
        raise UserError(f"loss._target_={config.target} gave a {type(loss).__name__}, which cannot be called.")
    return Criterion(loss, config.target, objective)
