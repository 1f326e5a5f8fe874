"""The compiled resize of one uint8 image. It gives the pixels of torch's antialiased one, several times as fast.

Like torch, it blends across with 16-bit weights, rounds to bytes, and then blends down. Unlike torch, it reads a crop
where it lies, and remembers its weights.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from trainer.native import INT8, INT16, INT32, Function, Int, in_every_lane
from trainer.transforms.step import Size

GROUP = 4  # pixels that are blended across at a time, and the weights that each takes at a time
LOAD = 16  # bytes, which hold a GROUP of pixels
LANES = 4 * GROUP  # each of those pixels has four, whatever its channels
STRETCH = 32  # bytes that are blended down at a time
MOST_SHRINKING = 32  # beyond it, the remembered weights would take much memory


class Blend(NamedTuple):
    """The weights of a resize along one axis.

    Result `i` is the sum over `j` of `weights[i, j] * source[starts[i] + j]`, shifted right.
    """

    starts: NDArray[np.int32]
    pairs: NDArray[np.int32]  # the 16-bit weights two by two, as results / GROUP × taps / GROUP × GROUP × 2
    taps: int  # the most weights that a result has
    shift: int


def can_resize(pixels: NDArray[Any], size: Size) -> bool:
    height, width, channels = pixels.shape
    is_packed = pixels.strides[1] == channels and (channels == 1 or pixels.strides[2] == 1)
    is_moderate = 0 < height <= MOST_SHRINKING * size[0] and 0 < width <= MOST_SHRINKING * size[1]
    return pixels.dtype == np.uint8 and is_packed and is_moderate and GROUP * channels <= LOAD < size[1] * channels / 2


def resize_into(out: NDArray[np.uint8], pixels: NDArray[np.uint8], *, cubic: bool) -> None:
    """Resize `pixels` into `out`, without the GIL. Both are H×W×C, and the lines of `pixels` may lie apart."""
    (height, width, channels), (out_height, out_width, _) = pixels.shape, out.shape
    across, down = _blend(width, out_width, cubic), _blend(height, out_height, cubic)
    # Vectors reach past the ends of both, where their weights are zero.
    line = np.empty((width + across.taps) * channels + 2 * LOAD, np.uint8)
    narrowed = np.empty((height + down.taps + 1) * out_width * channels + LOAD, np.uint8)
    spread = np.empty(4 * across.pairs.size, np.int32)
    arrays = pixels, line, narrowed, out, spread, across.starts, across.pairs, down.starts, down.pairs
    sizes = pixels.strides[0], height, width, out_height, out_width
    _kernel(channels)(*arrays, *sizes, across.pairs.shape[1], across.shift, down.pairs.shape[1], *down[2:])


@lru_cache(2048)
def _blend(source: int, target: int, cubic: bool) -> Blend:
    """Compute the weights in the order of torch's arithmetic, so that they round alike."""
    scale = source / target
    reach = max(scale, 1.0) * (2 if cubic else 1)
    centres = scale * (np.arange(target)[:, None] + 0.5)
    starts = np.maximum(centres - reach + 0.5, 0).astype(np.int32)
    counts = np.minimum(centres + reach + 0.5, source).astype(np.int32) - starts
    places = np.arange(_whole_groups(taps := int(counts.max())))
    x = np.abs((places + starts - centres + 0.5) * (1 / max(scale, 1.0)))
    if cubic:
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2))
    else:
        weights = np.maximum(1 - x, 0)
    weights *= places < counts
    weights /= weights.cumsum(1)[:, -1:]
    largest = float(weights.max())
    shift = next((bits for bits in range(22) if 0.5 + largest * 2 ** (bits + 1) >= 2**15), 22)
    table, firsts = np.zeros((_whole_groups(target), len(places)), np.int16), np.zeros(_whole_groups(target), np.int32)
    table[:target], firsts[:target] = weights * 2**shift + np.copysign(0.5, weights), starts[:, 0]
    pairs = table.view(np.int32).reshape(-1, GROUP, len(places) // GROUP, 2).swapaxes(1, 2)
    return Blend(firsts, np.ascontiguousarray(pairs), taps, shift)


def _whole_groups(count: int) -> int:
    return math.ceil(count / GROUP) * GROUP


@cache
def _kernel(channels: int) -> Callable[..., None]:
    return _Kernel(channels).write()


class _Kernel:
    def __init__(self, channels: int) -> None:
        self.code = code = Function([np.uint8] * 4 + [np.int32] * 5, 10, strided=1)
        self.channels, self.builder = channels, code.builder
        self.source, self.line, self.narrowed, self.out, self.spread = code.arrays[:5]
        self.lefts, self.across, self.tops, self.down = code.arrays[5:]
        self.stride, self.height, self.width, self.out_height, self.out_width = code.integers[:5]
        self.across_groups, self.across_shift, self.down_groups, self.down_taps, self.down_shift = code.integers[5:]
        self.out_line = self.out_width * channels

    def write(self) -> Callable[..., None]:
        code = self.code
        with code.loop(0, ((self.out_width + 3) >> 2) * self.across_groups) as group:
            self._spread_weights(group)
        with code.loop(0, self.height) as y:
            self._copy_line(y)
            with code.loop(0, self.out_width, GROUP) as x:
                self._blend_across(y, x)
        with code.loop(0, self.out_height) as y, code.loop(0, self.out_line, STRETCH) as ahead:
            self._blend_down(y, code.min(ahead, self.out_line - STRETCH))
        return code.compiled()

    def _copy_line(self, y: Int) -> None:
        """Copy a line of the source to where reading past its end is safe."""
        line, is_volatile = self.source.address(y * self.stride), ir.IntType(1)(0)
        self.code.call("llvm.memcpy.p0.p0.i64", self.line.start, line, self.width * self.channels, is_volatile)

    def _spread_weights(self, group: Int) -> None:
        """Repeat each pixel's pairs in its four lanes, once for all lines."""
        pairs = self.across.load(group * 2 * GROUP, 2 * GROUP)
        spread = self._pick((lane // 4 * 2 + half for half in (0, 1) for lane in range(LANES)), pairs)
        self.spread.store(group * 2 * LANES, spread)

    def _blend_across(self, y: Int, x: Int) -> None:
        depth = self.channels
        starts = [self.lefts[x + pixel] * depth for pixel in range(GROUP)]
        places = [lane // 4 * LOAD + tap * depth + lane % 4 % depth for lane in range(LANES) for tap in (0, 1)]

        def term(group: Int) -> Any:
            a, b, c, d = (self.line.load(start + group * GROUP * depth, LOAD) for start in starts)
            stored = self._pick(range(4 * LOAD), self._pick(range(2 * LOAD), a, b), self._pick(range(2 * LOAD), c, d))
            first = ((x >> 2) * self.across_groups + group) * 2 * LANES
            early = self._products(stored, places, self.spread.load(first, LANES))
            late = self._products(stored, [at + 2 * depth for at in places], self.spread.load(first + LANES, LANES))
            return self.builder.add(early, late)

        blended = self._blended(LANES, self.across_groups, term, self.across_shift)
        packed = self._pick((min(each // depth * 4 + each % depth, LANES - 1) for each in range(LOAD)), blended)
        self.narrowed.store(y * self.out_line + x * depth, packed)

    def _blend_down(self, y: Int, at: Int) -> None:
        first = ((y >> 2) * GROUP * self.down_groups + (y & 3)) * 2

        def term(pair: Int) -> Any:
            start = (self.tops[y] + pair * 2) * self.out_line + at
            lines = self.narrowed.load(start, STRETCH), self.narrowed.load(start + self.out_line, STRETCH)
            values = self._pick((each + line * STRETCH for each in range(STRETCH) for line in (0, 1)), *lines)
            weights = self.down[first + (pair >> 1) * 2 * GROUP + (pair & 1)]
            return self._products(values, range(2 * STRETCH), in_every_lane(weights, STRETCH))

        blended = self._blended(STRETCH, (self.down_taps + 1) >> 1, term, self.down_shift)
        self.out.store(y * self.out_line + at, blended)

    def _products(self, values: Any, places: Iterable[int], pairs: Any) -> Any:
        """Multiply the bytes at `places` by 16-bit weights, and add them in pairs, as one x86 instruction does."""
        builder, count = self.builder, 2 * pairs.type.count
        # Putting a zero after each byte widens it in the same shuffle that picks it.
        widened = self._pick((at for place in places for at in (place, values.type.count)), values, values.type(None))
        halves, wholes = ir.VectorType(INT16, count), ir.VectorType(INT32, count)
        products = builder.mul(*(builder.sext(builder.bitcast(each, halves), wholes) for each in (widened, pairs)))
        return builder.add(self._pick(range(0, count, 2), products), self._pick(range(1, count, 2), products))

    def _blended(self, lanes: int, terms: Int, term: Callable[[Int], Any], shift: Int) -> Any:
        """Return the sum of the terms, rounded to bytes."""
        builder, integers = self.builder, ir.VectorType(INT32, lanes)
        half = builder.shl(integers(1), in_every_lane(shift - 1, lanes))
        values = builder.ashr(self.code.summed(half, terms, term), in_every_lane(shift, lanes))
        for beyond, limit in (("<", integers(0)), (">", integers(255))):
            values = builder.select(builder.icmp_signed(beyond, values, limit), limit, values)
        return builder.trunc(values, ir.VectorType(INT8, lanes))

    def _pick(self, lanes: Iterable[int], first: Any, second: Any = None) -> Any:
        chosen = list(lanes)
        return self.builder.shuffle_vector(first, second or first, ir.VectorType(INT32, len(chosen))(chosen))
