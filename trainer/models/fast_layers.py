"""Layers that train faster on a CPU than torch's, with the same weights. Anywhere else they are torch's."""

from typing import Any

import torch
from torch import Tensor, nn

from trainer.models import layer_kernels as kernels

CHANNELS_LAST = torch.channels_last
# Up to this many pixels in an image's features, one product gives the weights' gradient sooner than oneDNN does.
FEW_PIXELS = 49


def _suits_kernels(layer: nn.Module, features: Tensor) -> bool:
    if not (layer.training and type(features) is Tensor and features.is_cpu) or torch.compiler.is_compiling():
        return False
    is_laid_out = features.ndim == 4 and features.is_contiguous(memory_format=CHANNELS_LAST)
    is_float = features.dtype in (torch.float32, torch.bfloat16)
    return is_laid_out and is_float and len(features) > 1 and features.shape[1] % kernels.LANES == 0


def _run(kernel: kernels.Kernel, tensors: list[Tensor], *sizes: int) -> None:
    kernel(*(tensor.data_ptr() for tensor in tensors), *sizes)


class HalvingPool(nn.MaxPool2d):
    def __init__(self, *, keep_edges: bool) -> None:
        super().__init__(2, ceil_mode=keep_edges)

    def forward(self, features: Tensor) -> Tensor:
        if self.ceil_mode and _suits_kernels(self, features):
            return _Pool.apply(features)
        return super().forward(features)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        images, channels, height, width = context.shape = features.shape
        shape = (images, channels, (height + 1) // 2, (width + 1) // 2)
        pooled = torch.empty(shape, dtype=features.dtype, memory_format=CHANNELS_LAST)
        context.winners = torch.empty_like(pooled, dtype=torch.uint8)
        _run(kernels.pool(features.dtype), [features, pooled, context.winners], *features.shape)
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        gradient = gradient.contiguous(memory_format=CHANNELS_LAST)
        result = torch.empty(context.shape, dtype=gradient.dtype, memory_format=CHANNELS_LAST)
        _run(kernels.unpool(gradient.dtype), [result, gradient, context.winners], *result.shape)
        return result


class Normalized(nn.Sequential):
    """A sequence of layers in which a BatchNorm of fixed scale and the ReLU after it are one pass."""

    def forward(self, features: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            is_pair = type(layer) is nn.BatchNorm2d and not layer.weight.requires_grad and type(layers[0]) is nn.ReLU
            if is_pair and _suits_kernels(layer, features):
                features = _NormAndRelu.apply(features, layer.bias, layer)
                layers.pop(0)
            else:
                features = layer(features)
        return features


class _NormAndRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, bias: Tensor, norm: Any) -> Tensor:
        dtype, channels = features.dtype, features.shape[1]
        pixels, sums, output = features.numel() // channels, torch.zeros(2, channels), torch.empty_like(features)
        _run(kernels.sum_products(dtype, masked=False), [features, features, features, *sums], pixels, channels)
        mean, squares = sums.div_(pixels)
        variance = squares.addcmul_(mean, mean, value=-1).clamp_min_(0)
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (pixels / (pixels - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
        variance += norm.eps
        scale = norm.weight * variance.rsqrt()
        shift = bias.addcmul(mean, scale, value=-1)
        _run(kernels.scale_and_rectify(dtype), [features, output, scale, shift], pixels, channels)
        context.save_for_backward(features, output, mean, variance, scale)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        features, output, mean, variance, scale = context.saved_tensors
        dtype, channels = features.dtype, features.shape[1]
        pixels, result = features.numel() // channels, torch.empty_like(features)
        tensors = [gradient.contiguous(memory_format=CHANNELS_LAST), features, output]
        sums, products = torch.zeros(channels), torch.zeros(channels)
        _run(kernels.sum_products(dtype, masked=True), [*tensors, sums, products], pixels, channels)
        # What the mean and the variance pass on is linear in the features.
        slope = (mean * sums - products) * scale / (variance * pixels)
        shift = -(sums * scale / pixels + slope * mean)
        _run(kernels.norm_gradient(dtype), [*tensors, result, scale, slope, shift], pixels, channels)
        return result, sums, None


def convolve(layer: nn.Conv2d, features: Tensor, weight: Tensor) -> Tensor:
    """Return the convolution of a layer with a stride of 1 and no bias, under these weights."""
    if _suits_kernels(layer, features) and features.dtype == torch.bfloat16 and features[0, 0].numel() <= FEW_PIXELS:
        return _SmallConvolution.apply(features, weight.bfloat16(), layer.padding[0])
    return nn.functional.conv2d(features, weight, padding=layer.padding)


class _SmallConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, padding: int) -> Tensor:
        context.save_for_backward(features, weight)
        context.padding = padding
        return nn.functional.conv2d(features, weight, padding=padding)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (features, weight), padding = context.saved_tensors, context.padding
        outputs, inputs, side, _ = weight.shape
        padded = nn.functional.pad(features, [padding] * 4) if padding else features
        patches = padded.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 4, 5, 1).reshape(-1, side**2 * inputs)
        of_weight = gradient.permute(0, 2, 3, 1).reshape(-1, outputs).T @ patches
        of_features = None
        if context.needs_input_grad[0]:
            arguments = [1, 1], [padding] * 2, [1, 1], False, [0, 0], 1, [True, False, False]
            of_features = torch.ops.aten.convolution_backward(gradient, features, weight, None, *arguments)[0]
        return of_features, of_weight.view(outputs, side, side, inputs).permute(0, 3, 1, 2), None
