"""Compiled passes over channels_last features, for max pooling and for BatchNorm with a ReLU.

Each takes the addresses of its tensors and then their sizes. It runs in the calling thread, without the GIL.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import ir

from trainer.native import FLOAT, INT8, INT16, INT32, Array, Function, Int, begin

LANES = 16
FLOATS, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
CORNERS = ir.VectorType(INT8, LANES)
STORED = {torch.float32: np.float32, torch.bfloat16: np.int16, torch.uint8: np.uint8}

Kernel = Callable[..., None]


class _Vectors(Array):
    """A tensor's memory, as a vector of channels at each index. bfloat16 is read and written as float32."""

    def read(self, index: Int) -> Any:
        builder, values = self.builder, self.load(index, LANES)
        if self.element != INT16:
            return values
        return builder.bitcast(builder.shl(builder.zext(values, WORDS), WORDS(16)), FLOATS)

    def write(self, index: Int, values: Any) -> None:
        builder = self.builder
        if self.element == INT16:  # a tie rounds to the even one
            bits = builder.bitcast(values, WORDS)
            half = builder.add(WORDS(0x7FFF), builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1)))
            values = builder.trunc(builder.lshr(builder.add(bits, half), WORDS(16)), ir.VectorType(self.element, LANES))
        self.store(index, values)

    def add(self, index: Int, values: Any) -> None:
        self.write(index, self.builder.fadd(self.read(index), values))


def _begin(dtypes: list[torch.dtype], sizes: int) -> tuple[Function, list[_Vectors]]:
    function, arrays = begin(*(STORED[dtype] for dtype in dtypes), sizes=sizes)
    return function, [_Vectors(**vars(array)) for array in arrays]


@contextmanager
def _windows(function: Function) -> Iterator[tuple[Int, list[Int]]]:
    """Loop over the pooled vectors, giving the index of each and of its four corners. An odd edge counts twice."""
    images, channels, height, width = function.integers
    rows, columns = (height + 1) >> 1, (width + 1) >> 1
    with function.loop(0, images) as image, function.loop(0, rows) as row, function.loop(0, columns) as column:
        ys, xs = (row * 2, function.min(row * 2 + 1, height - 1)), (column * 2, function.min(column * 2 + 1, width - 1))
        corners = [((image * height + y) * width + x) * channels for y in ys for x in xs]
        pooled = ((image * rows + row) * columns + column) * channels
        with function.loop(0, channels, LANES) as channel:
            yield pooled + channel, [corner + channel for corner in corners]


@contextmanager
def _vectors(function: Function) -> Iterator[tuple[Int, Int]]:
    """Loop over all vectors, giving the index of each and of its first channel."""
    pixels, channels = function.integers
    with function.loop(0, pixels) as pixel, function.loop(0, channels, LANES) as channel:
        yield pixel * channels + channel, channel


@cache
def pool(dtype: torch.dtype) -> Kernel:
    """Return the kernel that writes the largest of each 2×2 window, and which corner that was."""
    function, (features, pooled, winners) = _begin([dtype, dtype, torch.uint8], 4)
    builder = function.builder
    with _windows(function) as (at, corners):
        largest, winner = features.read(corners[0]), CORNERS(0)
        for number in (1, 2, 3):
            wins = builder.fcmp_unordered(">", value := features.read(corners[number]), largest)
            largest, winner = builder.select(wins, value, largest), builder.select(wins, CORNERS(number), winner)
        pooled.write(at, largest)
        winners.write(at, winner)
    return function.compiled()


@cache
def unpool(dtype: torch.dtype) -> Kernel:
    """Return the kernel that gives each window's gradient to its winning corner, and zero to the others."""
    function, (features, pooled, winners) = _begin([dtype, dtype, torch.uint8], 4)
    builder = function.builder
    with _windows(function) as (at, corners):
        gradient, winner = pooled.load(at, LANES), winners.read(at)
        for number in (3, 2, 1, 0):  # of two corners in one place, the first has won
            has_won = builder.icmp_unsigned("==", winner, CORNERS(number))
            features.store(corners[number], builder.select(has_won, gradient, gradient.type(None)))
    return function.compiled()


def _positive_part(builder: Any, of: Any, values: Any) -> Any:
    return builder.select(builder.fcmp_unordered(">", of, FLOATS(0)), values, FLOATS(0))


@cache
def sum_products(dtype: torch.dtype, *, masked: bool) -> Kernel:
    """Return the kernel that adds up `first` and `first * second` by channel, if `masked` only where `mask` > 0."""
    function, (first, second, mask, sums, products) = _begin([dtype] * 3 + [torch.float32] * 2, 2)
    builder = function.builder
    with _vectors(function) as (at, channel):
        values = _positive_part(builder, mask.read(at), first.read(at)) if masked else first.read(at)
        sums.add(channel, values)
        products.add(channel, builder.fmul(values, second.read(at)))
    return function.compiled()


@cache
def scale_and_rectify(dtype: torch.dtype) -> Kernel:
    """Return the kernel that writes `relu(features * scale + shift)`, with a scale and a shift for each channel."""
    function, (features, output, scale, shift) = _begin([dtype] * 2 + [torch.float32] * 2, 2)
    builder = function.builder
    with _vectors(function) as (at, channel):
        values = builder.fadd(builder.fmul(features.read(at), scale.read(channel)), shift.read(channel))
        output.write(at, _positive_part(builder, values, values))
    return function.compiled()


@cache
def norm_gradient(dtype: torch.dtype) -> Kernel:
    """Return the kernel that writes `gradient * (output > 0) * scale + features * slope + shift`."""
    function, (gradient, features, output, result, scale, slope, shift) = _begin([dtype] * 4 + [torch.float32] * 3, 2)
    builder = function.builder
    with _vectors(function) as (at, channel):
        passed = builder.fmul(_positive_part(builder, output.read(at), gradient.read(at)), scale.read(channel))
        centring = builder.fadd(builder.fmul(features.read(at), slope.read(channel)), shift.read(channel))
        result.write(at, builder.fadd(passed, centring))
    return function.compiled()
