"""Keeps CPU training off two faults in oneDNN's gradients for the weights of a strided convolution.

- With AVX2, a 1×1 kernel over fewer than eight channels in channels_last writes out of bounds. The step hangs, crashes
  or gives a wrong gradient: https://github.com/uxlfoundation/oneDNN/issues/6035
- In bf16, an input that is narrower than the stride gives a wrong gradient or NaN. Deep networks shrink small images
  that far.
"""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

AVX2_FLOATS = 8


def avoid_faulty_kernels(model: nn.Module, *, bf16: bool) -> ExitStack:
    """Route the affected layers around the faults, with the same function and weights, until the result is closed."""
    undo = ExitStack()
    for layer in model.modules():
        if not isinstance(layer, nn.Conv2d) or layer.stride == (1, 1):
            continue
        if _can_skip_pixels(layer):
            undo.enter_context(layer.register_forward_pre_hook(partial(_skip_pixels, layer.stride)))
            undo.callback(setattr, layer, "stride", layer.stride)
            layer.stride = (1, 1)
        elif bf16:
            guard = _FullPrecisionWhenNarrow()
            undo.enter_context(layer.register_forward_pre_hook(guard.before))
            undo.enter_context(layer.register_forward_hook(guard.after, always_call=True))
    return undo


def _can_skip_pixels(layer: nn.Conv2d) -> bool:
    return (
        type(layer).forward is nn.Conv2d.forward  # another forward may use the stride in its own way
        and layer.kernel_size == (1, 1)
        and layer.padding in ((0, 0), "valid")
        and layer.in_channels < AVX2_FLOATS
    )


def _skip_pixels(stride: tuple[int, ...], _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


class _FullPrecisionWhenNarrow:
    paused = False

    def before(self, layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if not inputs or inputs[0].shape[-1] >= layer.stride[1] or not torch.is_autocast_enabled("cpu"):
            return None
        self.paused = True
        torch.set_autocast_enabled("cpu", False)
        return inputs[0].float(), *inputs[1:]

    def after(self, *_: object) -> None:
        if self.paused:
            self.paused = False
            torch.set_autocast_enabled("cpu", True)
