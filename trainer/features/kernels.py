"""Compiled forms of the steps between a transformer's linear layers, which torch takes several times as long over."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor, nn

from trainer.host import cpu_features
from trainer.native import FLOAT, INT32, Array, Function, Int, begin

# A product keeps ROWS vectors of LANES sums in twelve registers.
LANES, ROWS = 32 if cpu_features().get("avx512bw") else 16, 6
VECTOR, INTEGERS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
empty = partial(torch.empty, dtype=torch.float32, device="cpu")  # whatever torch's defaults are


def _operator(instruction: str) -> Callable[["Vector", "Vector | float"], "Vector"]:
    return lambda self, other: self.new(getattr(self.builder, instruction)(self.value, _raw(other), flags=["contract"]))


@dataclass(frozen=True)
class Vector:
    """Floats that a kernel computes when it runs."""

    builder: Any
    value: Any

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("fadd", "fsub", "fmul", "fdiv"))

    def new(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def max(self, other: "Vector | float") -> "Vector":
        is_larger = self.builder.fcmp_ordered(">", self.value, _raw(other))
        return self.new(self.builder.select(is_larger, self.value, _raw(other)))

    def exp(self) -> "Vector":
        """Return e to this power, within 1e-5 up to 0: a 64th of it by Taylor's series, squared six times."""
        part = self.max(-30) * (1 / 64)
        power = ((part * (1 / 6) + 1 / 2) * part + 1) * part + 1
        for _ in range(6):
            power *= power
        return power

    def gelu(self) -> "Vector":
        """Return GELU within 1e-5, as a sigmoid of a polynomial that was fitted to it."""
        negated = (self.max(-6) * -1).max(-6)
        square = negated * negated
        polynomial = square * 2.279895e-6 - 6.190103e-5
        for coefficient in (-2.459565e-4, 0.07293149, 1.5956584):
            polynomial = polynomial * square + coefficient
        return self / ((negated * polynomial).exp() + 1)

    def shuffled(self, lanes: Sequence[int]) -> "Vector":
        return self.new(self.builder.shuffle_vector(self.value, self.value, INTEGERS(lanes)))

    def reduced(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """Combine all lanes, and return the result in each."""
        result = self
        for bit in range(LANES.bit_length() - 1):
            result = combine(result, result.shuffled([lane ^ (1 << bit) for lane in range(LANES)]))
        return result


def _raw(number: Vector | float) -> Any:
    return number.value if isinstance(number, Vector) else VECTOR([number] * LANES)


def run(kernel: Callable[..., None], inputs: Sequence[Tensor], *outputs: Tensor) -> None:
    floats = [each.float().contiguous() for each in inputs]
    kernel(*map(Tensor.data_ptr, (*floats, *outputs)), floats[0].numel())


def _intrinsic(code: Function, name: str, vector: Vector) -> Vector:
    return vector.new(code.call(f"llvm.{name}.v{LANES}f32", vector, result=VECTOR))


def load(array: Array, index: Int) -> Vector:
    return Vector(array.builder, array.load(index, LANES))


def broadcast(array: Array, index: Int) -> Vector:
    first = array.builder.insert_element(VECTOR(None), array.load(index), INT32(0))
    return Vector(array.builder, first).shuffled([0] * LANES)


def fold(code: Function, first: list[float], stop: Int | int, stride: int, step: Callable[..., Any]) -> list[Vector]:
    """Write `values = step(index, *values)` for each index in `range(0, stop, stride)`."""
    variables = [code.variable(_raw(value)) for value in first]

    def read() -> list[Vector]:
        return [Vector(code.builder, variable.load(0)) for variable in variables]

    with code.loop(0, stop, stride) as index:
        for variable, vector in zip(variables, step(index, *read()), strict=True):
            variable.store(0, vector.value)
    return read()


def layer_norm(inputs: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """Stand in for torch's function of this name."""
    if tuple(shape) != inputs.shape[-1:] or shape[0] % LANES:
        return nn.functional.layer_norm(inputs, shape, weight, bias, eps)
    outputs = empty(inputs.shape)
    affine = torch.ones(shape) if weight is None else weight, torch.zeros(shape) if bias is None else bias
    run(_layer_norm(shape[0], eps), (inputs, *affine), outputs)
    return outputs


@cache
def _layer_norm(width: int, eps: float) -> Callable[..., None]:
    code, (inputs, weight, bias, outputs) = begin(*[np.float32] * 4)

    def mean(term: Callable[[Int], Vector]) -> Vector:
        (total,) = fold(code, [0], width, LANES, lambda at, total: [total + term(at)])
        return total.reduced(Vector.__add__) * (1 / width)

    with code.loop(0, code.integers[0], width) as row:
        centre = mean(lambda at: load(inputs, row + at))
        variance = mean(lambda at: (centred := load(inputs, row + at) - centre) * centred) + eps
        factor = _intrinsic(code, "sqrt", variance) / variance
        with code.loop(0, width, LANES) as at:
            normalized = (load(inputs, row + at) - centre) * factor
            outputs.store(row + at, (normalized * load(weight, at) + load(bias, at)).value)
    return code.compiled()


def gelu_in_place(values: Tensor) -> Tensor:
    """Apply GELU to contiguous floats that fill whole vectors."""
    run(_gelu(), [values])
    return values


@cache
def _gelu() -> Callable[..., None]:
    code, (values,) = begin(np.float32)
    with code.loop(0, code.integers[0], LANES) as at:
        values.store(at, load(values, at).gelu().value)
    return code.compiled()


def attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Stand in for `scaled_dot_product_attention`."""
    has_options = more or any(isinstance(each, Tensor) or each for each in options.values())
    if has_options or not query.shape == key.shape == value.shape:
        return nn.functional.scaled_dot_product_attention(query, key, value, *more, **options)
    *heads, tokens, width = query.shape
    outputs = empty((tokens, *heads, width))
    scratch = empty((width, LANES)), empty((tokens, LANES))
    run(_attention(math.prod(heads), tokens, width), (query, key, value), outputs, *scratch)
    return outputs.movedim(0, -2)


@cache
def _attention(heads: int, tokens: int, width: int) -> Callable[..., None]:
    """Each lane has a query of its own, so the softmax never looks across lanes."""
    code, (queries, keys, values, outputs, channels, scores) = begin(*[np.float32] * 6)

    def multiply(left: Callable[[Int, Int], Vector], right: Array, depth: int, into: Array, count: int) -> None:
        with code.loop(0, count, ROWS) as first:
            rows = [code.min(first + row, count - 1) for row in range(ROWS)]

            def add(at: Int, *sums: Vector) -> list[Vector]:
                return [total + left(row, at) * load(right, at * LANES) for row, total in zip(rows, sums, strict=True)]

            for row, total in zip(rows, fold(code, [0] * ROWS, depth, 1, add), strict=True):
                into.store(row * LANES, total.value)

    def exponentiate(at: Int, total: Vector) -> list[Vector]:
        power = ((load(scores, at) - largest) * width**-0.5).exp()
        scores.store(at, power.value)
        return [total + power]

    with code.loop(0, heads) as head, code.loop(0, tokens, LANES) as first:
        start = head * tokens
        with code.loop(0, LANES) as lane, code.loop(0, width) as at:
            channels.store(at * LANES + lane, queries.load((start + code.min(first + lane, tokens - 1)) * width + at))
        multiply(lambda key, at: broadcast(keys, (start + key) * width + at), channels, width, scores, tokens)
        (largest,) = fold(code, [-1e38], tokens * LANES, LANES, lambda at, most: [most.max(load(scores, at))])
        (total,) = fold(code, [0], tokens * LANES, LANES, exponentiate)
        multiply(lambda at, key: broadcast(values, (start + key) * width + at), scores, tokens, channels, width)
        with code.loop(0, width * LANES, LANES) as at:
            channels.store(at, (load(channels, at) / total).value)
        with code.loop(first, code.min(first + LANES, tokens)) as token, code.loop(0, width) as at:
            outputs.store((token * heads + head) * width + at, channels.load(at * LANES + token - first))
    return code.compiled()
