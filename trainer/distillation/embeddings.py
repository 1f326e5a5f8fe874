"""Catches what a model's last layer is given, in a forward pass that someone else makes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.features.last_layer import as_embeddings, last_layer
from trainer.models.build import check_model


class Head(NamedTuple):
    layer: nn.Module
    width: int  # of the embedding


@torch.no_grad()
def find_head(model: nn.Module, shape: Sequence[int], outputs: int, device: torch.device) -> Head | None:
    check_model(model, images := torch.ones((2, *shape), device=device), outputs)
    found = last_layer(model, images)
    return Head(found[0], found[1].shape[1]) if found else None


class Tap:
    """A forward pre-hook for a head. It heeds one mode only, and under DataParallel each of `devices` calls it."""

    def __init__(self, devices: Sequence[torch.device], *, training: bool) -> None:
        self._order, self._training = [device.index or 0 for device in devices], training
        self._given: dict[int, Tensor] = {}

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if layer.training == self._training:
            self._given[inputs[0].device.index or 0] = inputs[0]

    def take(self, device: torch.device) -> Tensor:
        """The embeddings of the last pass."""
        parts = [self._given.pop(index).to(device, torch.float32) for index in self._order if index in self._given]
        return as_embeddings(torch.cat(parts) if parts else torch.empty(0))
