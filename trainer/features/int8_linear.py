"""A linear layer and its GELU in int8, compiled for one image's tokens on an x86 CPU."""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor, nn

from trainer.features.kernels import INTEGERS, LANES, ROWS, VECTOR, Vector, broadcast, empty, fold, load, run
from trainer.host import cpu_features
from trainer.native import INT8, INT16, INT32, Array, Function, Int, begin, in_every_lane

HALF = LANES // 2  # the words in a register. A word holds four bytes.
WORDS, SHORTS = ir.VectorType(INT32, HALF), ir.VectorType(INT16, LANES)
_MULTIPLY = "llvm.x86.avx512.pmaddubs.w.512" if HALF == 16 else "llvm.x86.avx2.pmadd.ub.sw"
_WIDEN = "llvm.x86.avx512.pmaddw.d.512" if HALF == 16 else "llvm.x86.avx2.pmadd.wd"
HAS_VNNI = cpu_features().get("avx512vnni" if HALF == 16 else "avxvnni")
# Without VNNI, products are summed in 16 bits, two bytes from each of STEPS words, and only then widened.
STEPS = 4
LARGEST_SUM = 2**15 // 255 - STEPS  # of those weights that have one sign, with room for their rounding


class Int8Linear(nn.Module):
    """Has a scale for each output's weights, and finds one for each token. Both sides are multiples of LANES."""

    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool) -> None:
        super().__init__()
        scales = _scales(weight).clamp(min=1e-20)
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


def _scales(weight: Tensor) -> Tensor:
    """Return the finest step for each output's weights at which no input can overflow a sum."""
    if HAS_VNNI:
        return weight.abs().amax(1) / 127
    together = torch.stack([weight, -weight], 1).clamp(min=0).reshape(len(weight), -1, STEPS, 2, 2)
    return together.sum((2, 4)).amax((1, 2)) / LARGEST_SUM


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

    def zeros(kind: Any) -> list[list[Array]]:
        return [[code.variable(kind(None)) for _ in range(2)] for _ in rows]

    def accumulate(sums: list[list[Array]], at: Int) -> None:
        weights = [panels.load(column * depth + at * LANES + half, HALF) for half in (0, HALF)]
        for row, halves in zip(rows, sums, strict=True):
            word = in_every_lane(inputs[row * depth + at], HALF)
            for total, weight in zip(halves, weights, strict=True):
                total.store(0, _add_products(code, total.load(0), word, weight))

    with code.loop(0, width, LANES) as column, code.loop(0, count, ROWS) as first:
        rows = [code.min(first + row, count - 1) for row in range(ROWS)]
        sums = zeros(WORDS)
        if HAS_VNNI:
            with code.loop(0, depth) as at:
                accumulate(sums, at)
        else:
            with code.loop(0, depth, STEPS) as start:
                shorts = zeros(SHORTS)
                for step in range(STEPS):
                    accumulate(shorts, start + step)
                for total, short in zip(chain(*sums), chain(*shorts), strict=True):
                    widened = code.call(_WIDEN, short.load(0), SHORTS([1] * LANES), result=WORDS)
                    total.store(0, builder.add(total.load(0), widened))
        for row, (low, high) in zip(rows, sums, strict=True):
            joined = builder.shuffle_vector(low.load(0), high.load(0), INTEGERS(list(range(LANES))))
            value = Vector(builder, builder.sitofp(joined, VECTOR)) * broadcast(ranges, row * 2 + 1)
            value += load(weight_sums, column) * broadcast(ranges, row * 2)
            value = value * load(scales, column) + load(bias, column)
            outputs.store(row * width + column, (value.gelu() if gelu else value).value)
    return code.compiled()


def _add_products(code: Function, total: Any, inputs: Any, weights: Any) -> Any:
    """Add the products of the bytes in `inputs` and `weights`: four to each word of `total`, or two to each short."""
    if HAS_VNNI:
        return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * HALF}", total, inputs, weights, result=WORDS)
    octets = (code.builder.bitcast(each, ir.VectorType(INT8, 4 * HALF)) for each in (inputs, weights))
    return code.builder.add(total, code.call(_MULTIPLY, *octets, result=SHORTS))
