"""Catches what a model's last layer is given, in a forward pass that someone else makes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainer.features.last_layer import Call, as_embeddings, call_last_layer
from trainer.models.build import check_model


@torch.no_grad()
def find_last_layer(model: nn.Module, shape: Sequence[int], outputs: int, device: torch.device) -> Call | None:
    """Return a call of the layer that makes the model's logits, if there is one."""
    check_model(model, images := torch.ones((2, *shape), device=device), outputs)
    return call_last_layer(model, images)[1]


class Tap:
    """A forward pre-hook that keeps a layer's input in training. Under DataParallel each of `devices` calls it."""

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self._order = [device.index or 0 for device in devices]
        self._given: dict[int, Tensor] = {}

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if layer.training:
            self._given[inputs[0].device.index or 0] = inputs[0]

    def take(self, device: torch.device) -> Tensor:
        """Return the embeddings of the last pass."""
        parts = [self._given.pop(index).to(device, torch.float32) for index in self._order if index in self._given]
        return as_embeddings(torch.cat(parts) if parts else torch.empty(0))
