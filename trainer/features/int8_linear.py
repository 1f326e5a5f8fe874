"""A linear layer and its GELU in int8, compiled for one image's tokens on an x86 CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor, nn

from trainer.features.kernels import INTEGERS, LANES, ROWS, VECTOR, Vector, broadcast, empty, fold, load, run
from trainer.host import cpu_features
from trainer.native import INT8, INT16, INT32, Function, Int, begin, in_every_lane

HALF = LANES // 2  # the words in a register. A word holds four bytes.
WORDS = ir.VectorType(INT32, HALF)
HAS_VNNI = cpu_features().get("avx512vnni" if HALF == 16 else "avxvnni")
LARGEST_WEIGHT = 127 if HAS_VNNI else 63  # without VNNI, pairs of products saturate at 16 bits


class Int8Linear(nn.Module):
    """Has a scale for each output's weights, and finds one for each token. Both sides are multiples of LANES."""

    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool) -> None:
        super().__init__()
        scales = weight.abs().amax(1).clamp(min=1e-20) / LARGEST_WEIGHT
        levels = (weight / scales[:, None]).round().char().contiguous()
        words = levels.view(torch.int32)
        panels = words.view(-1, LANES, words.shape[1]).mT.contiguous()
        self.constants = [panels, *(each.float().contiguous() for each in (scales, levels.sum(1), bias))]
        self.width, self.kernel = len(weight), _multiply(*words.shape, gelu=gelu)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = empty((*inputs.shape[:-1], self.width))
        tensors = *quantize(inputs), *self.constants, outputs
        self.kernel(*map(Tensor.data_ptr, tensors), inputs.shape[:-1].numel())
        return outputs


def quantize(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return bytes that span each row's own range, and for each row what 0 stands for and the size of a step."""
    levels, ranges = empty(inputs.shape, dtype=torch.uint8), empty((*inputs.shape[:-1], 2))
    run(_quantize(inputs.shape[-1]), [inputs], levels, ranges)
    return levels, ranges


@cache
def _quantize(width: int) -> Callable[..., None]:
    code, (inputs, levels, ranges) = begin(np.float32, np.uint8, np.float32)
    place = code.variable(0)

    def widen(at: Int, below: Vector, above: Vector) -> list[Vector]:
        return [below.max(load(inputs, row + at) * -1), above.max(load(inputs, row + at))]

    with code.loop(0, code.integers[0], width) as row:
        below, above = (each.reduced(Vector.max) for each in fold(code, [0, 1e-20], width, LANES, widen))
        step = (below + above) / 255
        for each in (below * -1, step):
            ranges.store(place[0], code.builder.extract_element(each.value, INT32(0)))
            place[0] += 1
        steps = step.new(VECTOR([1] * LANES)) / step
        with code.loop(row, row + width, LANES) as at:
            level = code.builder.fptosi(((load(inputs, at) + below) * steps + 0.5).value, INTEGERS)
            levels.store(at, code.builder.trunc(level, ir.VectorType(INT8, LANES)))
    return code.compiled()


@cache
def _multiply(width: int, depth: int, *, gelu: bool) -> Callable[..., None]:
    """Return the kernel for `width` outputs of `depth` words each. It keeps ROWS × LANES sums in registers."""
    code, arrays = begin(np.int32, np.float32, np.int32, *[np.float32] * 4)
    inputs, ranges, panels, scales, weight_sums, bias, outputs = arrays
    builder, count = code.builder, code.integers[0]
    with code.loop(0, width, LANES) as column, code.loop(0, count, ROWS) as first:
        rows = [code.min(first + row, count - 1) for row in range(ROWS)]
        sums = [[code.variable(WORDS(None)) for _ in range(2)] for _ in rows]
        with code.loop(0, depth) as at:
            weights = [panels.load(column * depth + at * LANES + half, HALF) for half in (0, HALF)]
            for row, halves in zip(rows, sums, strict=True):
                word = in_every_lane(inputs[row * depth + at], HALF)
                for total, weight in zip(halves, weights, strict=True):
                    total.store(0, _add_products(code, total.load(0), word, weight))
        for row, (low, high) in zip(rows, sums, strict=True):
            joined = builder.shuffle_vector(low.load(0), high.load(0), INTEGERS(list(range(LANES))))
            value = Vector(builder, builder.sitofp(joined, VECTOR)) * broadcast(ranges, row * 2 + 1)
            value += load(weight_sums, column) * broadcast(ranges, row * 2)
            value = value * load(scales, column) + load(bias, column)
            outputs.store(row * width + column, (_gelu(value) if gelu else value).value)
    return code.compiled()


def _add_products(code: Function, total: Any, inputs: Any, weights: Any) -> Any:
    """Add to each word of `total` the four products of the bytes in that word of `inputs` and of `weights`."""
    if HAS_VNNI:
        return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * HALF}", total, inputs, weights, result=WORDS)
    names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if HALF == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    octets = (code.builder.bitcast(each, ir.VectorType(INT8, 4 * HALF)) for each in (inputs, weights))
    pairs = code.call(f"llvm.x86.{names[0]}", *octets, result=ir.VectorType(INT16, LANES))
    return code.builder.add(total, code.call(f"llvm.x86.{names[1]}", pairs, pairs.type([1] * LANES), result=WORDS))


def _gelu(value: Vector) -> Vector:
    """Return the form of GELU with tanh, which is within 0.0005 of the other."""
    bounded = value.max(-6)
    return value / ((bounded * (bounded * bounded * -0.0713548 - 1.5957691)).exp() + 1)
