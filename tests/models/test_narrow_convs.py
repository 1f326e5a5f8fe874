import copy

import pytest
import torch
from torch import nn

from tests.strategies.processes import posix_only, run, training
from trainer.models.narrow_convs import unstride_narrow_convs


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
    unstride_narrow_convs(changed)
    assert (changed.stride != original.stride) == is_changed

    images = torch.randn(2, original.in_channels, 9, 8, dtype=torch.float64, requires_grad=True)
    results = []
    for layer in (original, changed):
        output = layer(images)
        results.append([output, *torch.autograd.grad(output.square().sum(), [images, *layer.parameters()])])
    torch.testing.assert_close(*results)


@posix_only
def test_a_narrow_resnet_trains_on_the_avx2_kernels(tmp_path):
    narrow = ("model=resnet18", "model.width=4", "train.threads=1", "train.max_steps=7")
    assert "Epoch 2/2" in run(1, training(tmp_path, *narrow), ONEDNN_MAX_CPU_ISA="AVX2")
