"""Refuses an image size at which a model's patches would stop short of the image's edge."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import cast

import torch
from torch import Tensor, nn

from trainer.errors import UserError

SMALLEST_PATCH = 3  # a stem with a stride of 2 may skip one pixel, as some do at their published size


class _Reached(Exception):
    """Ends a forward pass at the first convolution."""


def refuse_lost_edge(model: nn.Module, shape: Sequence[int], key: str = "transform.size") -> None:
    """Raise if the first convolution would leave out pixels of an image of `shape`. `key` is what sets its size."""
    layer, size = _first_convolution(model, shape)
    if layer is None or min(layer.stride) < SMALLEST_PATCH:
        return
    paddings = cast("tuple[int, ...]", layer.padding)  # "same" allows no stride
    for side, kernel, stride, padding in zip(size, layer.kernel_size, layer.stride, paddings, strict=True):
        left_over = (side + 2 * padding - kernel) % stride
        if side + 2 * padding < kernel:
            nearest = str(kernel)
        elif (lost := left_over - padding) > 0:
            nearest = f"{side - lost} or {side - left_over + stride}"
        else:
            continue
        raise UserError(
            f"The model cuts an image into patches of {kernel} pixels, which do not fill a side of {side}, so it would "
            f"not see the whole image. Change {key} so that the side is {nearest}."
        )


@torch.no_grad()
def _first_convolution(model: nn.Module, shape: Sequence[int]) -> tuple[nn.Conv2d | None, Sequence[int]]:
    """Return the layer and the size that it is given, as a model may pad or resize an image before it."""
    layers = [each for each in model.modules() if isinstance(each, nn.Conv2d)]
    # timm's transformers for any size refuse these sizes themselves, without naming better ones.
    takes_any_size = any(getattr(each, "dynamic_img_size", False) for each in model.modules())
    first, size = layers[0] if layers and takes_any_size else None, shape[1:]

    def reach(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        nonlocal first, size
        first, size = layer, inputs[0].shape[-2:]
        raise _Reached

    with ExitStack() as hooks, suppress(Exception):  # any other failure is for `check_model` to explain
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(reach))
        model.eval()(torch.zeros((1, *shape), device=layers[0].weight.device))
    return first, size
