"""Catches what a model's last layer is given, in a forward pass that someone else makes."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.models.build import check_model, logits_of


class Head(NamedTuple):
    layer: nn.Module
    width: int  # of the embedding


def find_head(model: nn.Module, shape: Sequence[int], outputs: int, device: torch.device) -> Head | None:
    """The layer that makes the logits. None for a model that makes them in another way."""
    calls: list[tuple[Head, Tensor]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.shape[:2] == (2, outputs) and (output.ndim == 2 or isinstance(layer, nn.Conv2d)):
            calls.append((Head(layer, inputs[0].shape[1]), output))

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(note))
        logits = logits_of(check_model(model, torch.ones((2, *shape), device=device), outputs))
    # An auxiliary head may run after the one that counts.
    return next((head for head, output in calls if torch.equal(output, logits)), calls[-1][0] if calls else None)


class Tap:
    """A forward pre-hook for a head. It heeds one mode only, and under DataParallel each of `devices` calls it."""

    def __init__(self, devices: Sequence[torch.device], *, training: bool) -> None:
        self._order, self._training = [device.index or 0 for device in devices], training
        self._given: dict[int, Tensor] = {}

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if layer.training == self._training:
            self._given[inputs[0].device.index or 0] = inputs[0]

    def take(self, device: torch.device) -> Tensor:
        """The embeddings of the last pass. A convolution's input is averaged over the image."""
        parts = [self._given.pop(index).to(device, torch.float32) for index in self._order if index in self._given]
        given = torch.cat(parts) if parts else torch.empty(0)
        return given.flatten(2).mean(2) if given.ndim > 2 else given
