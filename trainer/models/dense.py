"""A linear layer that trains on the faster of torch's two CPU libraries.

torch gives fp32 matrix products to MKL, which leaves AVX-512 unused on AMD's CPUs. oneDNN uses it.
"""

from functools import cache
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, nn

# Below this many multiplications, calling oneDNN takes longer than it saves.
LEAST_WORK = 1 << 23


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and not torch.compiler.is_compiling() and _suits_onednn(input, self.out_features):
            return _OneDnnLinear.apply(input, self.weight, self.bias)
        return super().forward(input)


def _suits_onednn(rows: Tensor, width: int) -> bool:
    is_plain = rows.is_cpu and rows.ndim == 2 and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and rows.numel() * width >= LEAST_WORK and onednn_is_faster()


@cache
def onednn_is_faster() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and get_host_cpu_name().startswith("znver") and torch.backends.mkldnn.is_available()


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        # oneDNN's product has no gradient of its own, which a penalty on gradients would need.
        linear = nn.functional.linear if torch.is_grad_enabled() else _linear
        return (
            linear(gradient, weight.t()) if for_rows else None,
            linear(gradient.t(), rows.t()) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
