import pytest
import torch
from torch import nn

from trainer.models import winograd
from trainer.models.winograd import WinogradConv2d, convolve


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (4, 4), (7, 7), (8, 8), (5, 8), (8, 3), (13, 6)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_and_both_gradients_are_torchs(size, layout):
    features, weight = (
        torch.randn(shape).contiguous(memory_format=layout).requires_grad_() for shape in ((3, 5, *size), (7, 5, 3, 3))
    )
    gradient = torch.randn(3, 7, *size)
    results = convolve(features, weight), nn.functional.conv2d(features, weight, padding=1)
    assert results[0].is_contiguous(memory_format=layout)
    for ours, theirs in zip(
        *([each, *torch.autograd.grad(each, (features, weight), gradient)] for each in results), strict=True
    ):
        assert (ours - theirs).abs().max() < 2e-5 * theirs.abs().max()


def test_the_layer_leaves_to_torch_what_it_would_not_speed_up(monkeypatch):
    taken = []
    monkeypatch.setattr(winograd, "convolve", lambda features, weight: taken.append(features.shape))
    layer = WinogradConv2d(32, 4)
    for shape in [(16, 32, 8, 8), (2, 32, 8, 8), (16, 32, 16, 16), (32, 8, 8)]:
        layer(torch.zeros(shape))
    with torch.autocast("cpu"):
        assert layer(torch.zeros(16, 32, 4, 4)).dtype == torch.bfloat16
    assert taken == [(16, 32, 8, 8)]
