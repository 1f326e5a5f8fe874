"""The compiled layers against torch's own."""

import copy

import pytest
import torch
from torch import nn

from trainer.models.fast_layers import HalvingPool, Normalized, convolve
from trainer.models.speednet import QuadrantMeans

dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
shapes = pytest.mark.parametrize("shape", [(4, 16, 6, 6), (3, 48, 5, 7), (2, 32, 1, 1), (2, 32, 2, 3)], ids=str)


def features(shape, dtype):
    return torch.randn(shape).to(dtype).contiguous(memory_format=torch.channels_last)


def passed(layer, inputs):
    """The output, and the gradient of the inputs under a fixed gradient of the output."""
    inputs = inputs.clone().requires_grad_()
    output = layer(inputs)
    output.backward(torch.arange(output.numel()).sin().view(output.shape).bfloat16().to(output.dtype))
    return output, inputs.grad


def assert_near(ours, theirs):
    tolerance = 1e-2 if ours.dtype == torch.bfloat16 else 1e-3
    assert (ours.float() - theirs).norm() <= tolerance * theirs.norm() + 1e-3


@dtypes
@shapes
def test_pooling_equals_torchs_even_with_ties_and_odd_edges(dtype, shape):
    inputs = features(shape, dtype).round()
    ours, theirs = passed(HalvingPool(keep_edges=True), inputs), passed(nn.MaxPool2d(2, ceil_mode=True), inputs)
    assert type(ours[0].grad_fn).__name__ == "_PoolBackward"
    assert all(map(torch.equal, ours, theirs))


@dtypes
@shapes
def test_norm_and_relu_equal_torchs(dtype, shape):
    norm = nn.BatchNorm2d(shape[1], eps=0.01, momentum=0.4)
    nn.init.normal_(norm.bias)
    nn.init.uniform_(norm.weight.requires_grad_(False), 0.5, 2)
    ours, theirs = Normalized(norm, nn.ReLU()), nn.Sequential(copy.deepcopy(norm), nn.ReLU())
    inputs = features(shape, dtype) * 2 + 1
    results = passed(ours, inputs)
    assert type(results[0].grad_fn).__name__ == "_NormAndReluBackward"
    for pair in zip(results, passed(theirs, inputs.float()), strict=True):
        assert_near(*pair)
    assert_near(norm.bias.grad, theirs[0].bias.grad)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)


def test_a_nan_is_not_hidden():
    norm = nn.BatchNorm2d(16)
    norm.weight.requires_grad_(False)
    inputs = features((2, 16, 2, 2), torch.float32)
    inputs[0, 3, 1, 1] = torch.nan
    assert Normalized(norm, nn.ReLU())(inputs)[:, 3].isnan().all()


@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (2, 0)])
def test_a_small_convolution_has_torchs_gradients(kernel, padding):
    layer = nn.Conv2d(16, 8, kernel, padding=padding, bias=False).bfloat16().float()
    inputs = features((4, 16, 3, 5), torch.bfloat16)
    ours = *passed(lambda each: convolve(layer, each, layer.weight), inputs), layer.weight.grad.bfloat16()
    layer.zero_grad()
    for pair in zip(ours, (*passed(layer, inputs.float()), layer.weight.grad), strict=True):
        assert_near(*pair)


@shapes
def test_quadrant_means_train_as_they_evaluate(shape):
    inputs = features(shape, torch.float32)
    torch.testing.assert_close(passed(QuadrantMeans(), inputs), passed(QuadrantMeans().eval(), inputs))
