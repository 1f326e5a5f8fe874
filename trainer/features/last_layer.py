"""Catches what a model's last layer is given, which is the image's embedding."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainer.models.build import logits_of

KEPT_CALLS = 9  # among which the last layer is looked for, without holding every layer's activations


class Call(NamedTuple):
    """One call of a layer."""

    layer: nn.Module
    inputs: tuple[Tensor, ...]
    output: Tensor

    @property
    def embeddings(self) -> Tensor:
        return as_embeddings(self.inputs[0])

    @property
    def width(self) -> int:
        return self.inputs[0].shape[1]


def record_calls(
    forward: Callable[[Tensor], Any], inputs: Tensor, layers: Iterable[nn.Module]
) -> tuple[Tensor, deque[Call]]:
    """Run one forward pass, and return its logits and the latest calls that it made of `layers`."""
    calls: deque[Call] = deque(maxlen=KEPT_CALLS)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda *call: calls.append(Call(*call))))
        return logits_of(forward(inputs)), calls


def call_last_layer(model: nn.Module, images: Tensor) -> tuple[Tensor, Call | None]:
    """Run one forward pass, and return its logits and the call of the Linear or Conv2d layer that made them, if any."""
    layers = [each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    logits, calls = record_calls(model, images, layers)
    fitting = [
        call
        for call in calls
        if call.output.shape[:2] == logits.shape and (call.output.ndim == 2 or isinstance(call.layer, nn.Conv2d))
    ]
    for call in fitting[:-1]:  # an auxiliary head may run after the one that counts
        if torch.equal(call.output.float(), logits.float()):
            return logits, call
    return logits, fitting[-1] if fitting else None


def as_embeddings(given: Tensor) -> Tensor:
    """Return a layer's input as a float32 row for each image. A convolution's is averaged over the image."""
    return given.float().flatten(2).mean(2) if given.ndim > 2 else given.float()
