import copy

import pytest
import torch
from torch import nn

from tests.strategies.processes import posix_only, run, training
from trainer.models.kernel_faults import avoid_faulty_kernels


@pytest.mark.parametrize(
    ("arguments", "is_changed"),
    [
        ({"stride": 2}, True),
        ({"stride": (1, 3), "padding": "valid"}, True),
        ({"stride": 2, "padding": 1}, False),
        ({"stride": 2, "kernel_size": 3}, False),
        ({"stride": 2, "in_channels": 8}, False),
    ],
    ids=str,
)
def test_a_layer_gives_the_same_outputs_and_gradients(arguments, is_changed):
    # In float64, which the faulty kernel does not handle.
    original = nn.Conv2d(**{"in_channels": 3, "out_channels": 5, "kernel_size": 1} | arguments).double()
    changed = copy.deepcopy(original)
    undo = avoid_faulty_kernels(changed, bf16=True)
    assert (changed.stride != original.stride) == is_changed

    images = torch.randn(2, original.in_channels, 9, 8, dtype=torch.float64, requires_grad=True)
    results = []
    for layer in (original, changed):
        output = layer(images)
        results.append([output, *torch.autograd.grad(output.square().sum(), [images, *layer.parameters()])])
    torch.testing.assert_close(*results)
    undo.close()
    assert changed.stride == original.stride and torch.equal(changed(images), results[0][0])


@pytest.mark.parametrize(("width", "stride", "groups"), [(1, 2, 1), (1, 2, 32), (3, 4, 1), (2, 2, 1)])
def test_bf16_gradients_are_right_on_an_input_narrower_than_the_stride(width, stride, groups):
    layer = nn.Conv2d(32, 32, 3, stride, 1, groups=groups).to(memory_format=torch.channels_last)
    images = torch.randn(4, 32, 6, width).contiguous(memory_format=torch.channels_last)
    (wanted,) = torch.autograd.grad(layer(images).square().sum(), layer.weight)
    with avoid_faulty_kernels(layer, bf16=True), torch.autocast("cpu", torch.bfloat16):
        output = layer(images.bfloat16())
        assert torch.is_autocast_enabled("cpu")
    assert output.dtype == (torch.float32 if width < stride else torch.bfloat16)
    (found,) = torch.autograd.grad(output.float().square().sum(), layer.weight)
    assert (found - wanted).norm() < 0.02 * wanted.norm()


@posix_only
@pytest.mark.slow
def test_a_narrow_resnet_trains_on_the_avx2_kernels(tmp_path):
    narrow = ("model=resnet18", "model.width=4", "train.threads=1", "train.max_steps=7")
    assert "Epoch 2/2" in run(1, training(tmp_path, *narrow), ONEDNN_MAX_CPU_ISA="AVX2")
