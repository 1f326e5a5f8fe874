"""Keeps CPU training off a faulty convolution kernel.

On an AVX2 CPU, oneDNN's weight gradient for a strided 1×1 convolution over fewer than eight channels in channels_last
writes out of bounds. The step hangs, crashes or gives a wrong gradient: https://github.com/uxlfoundation/oneDNN/issues/6035
"""

from functools import partial
from typing import TypeGuard

from torch import Tensor, nn

AVX2_FLOATS = 8


def unstride_narrow_convs(model: nn.Module) -> None:
    """Have such layers skip pixels first and convolve at stride 1: the same function of the same weights."""
    for layer in filter(_is_affected, model.modules()):
        layer.register_forward_pre_hook(partial(_skip_pixels, layer.stride))
        layer.stride = (1, 1)


def _is_affected(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        isinstance(layer, nn.Conv2d)
        and type(layer).forward is nn.Conv2d.forward  # another forward may use the stride in its own way
        and layer.kernel_size == (1, 1)
        and layer.stride != (1, 1)
        and layer.padding in ((0, 0), "valid")
        and layer.in_channels < AVX2_FLOATS
    )


def _skip_pixels(stride: tuple[int, ...], _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
