"""Finds the layer that makes a model's logits. What that layer is given is the image's embedding."""

from collections import deque
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from trainer.models.build import logits_of

LAST_LAYERS = 9  # among which it is looked for, without holding every layer's activations


def last_layer(model: nn.Module, images: Tensor) -> tuple[nn.Module, Tensor] | None:
    """The layer and the embeddings, from one forward pass. None for a model that makes its logits in another way."""
    calls: deque[tuple[nn.Module, Tensor, Tensor]] = deque(maxlen=LAST_LAYERS)
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(
                    layer.register_forward_hook(lambda own, given, out: calls.append((own, given[0], out)))
                )
        logits = logits_of(model(images))
    heads = [
        (layer, given, output)
        for layer, given, output in calls
        if output.shape[:2] == logits.shape and (output.ndim == 2 or isinstance(layer, nn.Conv2d))
    ]
    if not heads:
        return None
    # An auxiliary head may run after the one that counts.
    layer, given, _ = next((each for each in heads if torch.equal(each[2].float(), logits.float())), heads[-1])
    return layer, as_embeddings(given)


def as_embeddings(given: Tensor) -> Tensor:
    """A convolution's input is averaged over the image."""
    return given.float().flatten(2).mean(2) if given.ndim > 2 else given.float()
