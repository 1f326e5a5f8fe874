import pytest
import torch
from torch import nn

from trainer.optim.muon import Muon, orthogonalized


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e4])
def test_singular_values_end_near_one_and_the_vectors_stay(shape, scale):
    matrix = scale * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalized(matrix, 5) @ right.T
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25
    assert (core - core.diag().diag()).abs().max() < 1e-3


@pytest.mark.parametrize("nesterov", [True, False])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_steps_as_torchs_muon_steps_its_matrix(nesterov, layout):
    kernel = nn.Parameter(torch.randn(8, 4, 3, 3).contiguous(memory_format=layout))
    matrix, start = nn.Parameter(kernel.detach().flatten(1).clone()), kernel.detach().flatten(1).clone()
    shared = {"lr": 0.1, "momentum": 0.6, "nesterov": nesterov, "weight_decay": 0.1}
    optimizers = Muon([kernel], iterations=3, rescale=False, **shared), torch.optim.Muon([matrix], ns_steps=3, **shared)
    for gradient in torch.randn(4, 8, 4, 3, 3):
        kernel.grad, matrix.grad = gradient.contiguous(memory_format=layout), gradient.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # torch iterates in bfloat16


def test_rescaling_gives_the_norm_of_unit_rows_and_zeros_stay_finite():
    kernel, zeros = nn.Parameter(7 * torch.randn(9, 4, 3, 3)), nn.Parameter(torch.zeros(2, 2))
    kernel.grad, zeros.grad = torch.zeros_like(kernel), torch.zeros_like(zeros)
    Muon([kernel], lr=0).step()
    assert kernel.norm() > 100
    Muon([kernel, zeros], lr=0.1).step()
    assert kernel.detach().norm() == pytest.approx(3)
    assert not zeros.any()
