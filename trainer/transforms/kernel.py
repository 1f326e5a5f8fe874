"""The compiled pass from stored uint8 images to a float batch: gather, window, scale and erase."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from trainer.native import INT32, Function, Int, in_every_lane
from trainer.transforms.window import Border

LANES = 16  # pixels converted at a time
VECTOR_BYTES = 4 * LANES
SCALE, BIAS, FILL, ERASED = range(4)  # the rows of the table of values

FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)
PREFETCH = INT32(0), INT32(3), INT32(1)  # for reading, into the nearest cache, as data


@cache
def fused_kernel(
    channels: int, planar: bool, streaming: bool, border: Border, factor: float = 1.0
) -> Callable[..., None]:
    """Return the kernel for one channel count and output layout: N×C×H×W when `planar`, else N×H×W×C.

    A `streaming` kernel writes past the cache, so it need not read the old contents of its output first.
    Each line of that output must start at a multiple of VECTOR_BYTES.
    Pixels are multiplied by `factor`, and rounded, before they are scaled. LLVM leaves out a factor of 1.
    """
    return _Kernel(channels, planar, streaming, border, factor).write()


class _Sample(NamedTuple):
    image: Int  # where it starts in the source
    result: Int  # and in the output
    top: Int
    left: Int
    down: Int  # 1, or -1 for a flip
    right: Int


class _Kernel:
    def __init__(self, channels: int, planar: bool, streaming: bool, border: Border, factor: float) -> None:
        self.channels, self.planar, self.streaming, self.border = channels, planar, streaming, border
        self.factor = factor
        self.code = code = Function([np.uint8, np.int64, np.int32, np.int32, np.float32, np.float32], 7)
        (
            self.source,  # N×H×W×C
            self.rows,
            self.windows,  # top, left, down, right for each row
            self.boxes,  # top, left, height, width to erase for each row
            self.table,  # 4 × C·LANES: each channel's values, repeated in the order in which LANES pixels are written
            self.out,
        ) = code.arrays
        self.source_size, self.count, self.box_count, self.height, self.width = code.integers[:5]
        self.out_height, self.out_width = code.integers[5:]
        self.line_length, self.plane = self.width * channels, self.out_height * self.out_width

    def write(self) -> Callable[..., None]:
        code, image_size = self.code, self.height * self.line_length
        with code.loop(0, self.count) as index:
            window = (self.windows[index * 4 + field] for field in range(4))
            sample = _Sample(self.rows[index] * image_size, index * self.plane * self.channels, *window)
            first, last = self._columns_for_vectors(sample)
            self._vectors(sample, first, last, self.rows[code.min(index + 1, self.count - 1)] * image_size)
            self._single_pixels(sample, first, last)
            with code.when(index < self.box_count):
                self._erase(sample, *(self.boxes[index * 4 + field] for field in range(4)))
        code.builder.fence("seq_cst")  # makes streamed stores visible to other threads
        return code.compiled()

    def _columns_for_vectors(self, sample: _Sample) -> tuple[Int, Int]:
        """Return the range of output columns that lie inside the image; empty where vectors cannot be used."""
        code, left, forward = self.code, sample.left, sample.right > 0
        first = code.min(self.out_width, code.max(code.choose(forward, -left, left - self.width + 1), 0))
        last = code.max(first, code.min(self.out_width, code.choose(forward, self.width - left, left + 1)))
        # Beside the image, vectors read the neighbouring lines and discard them. The array's ends have none.
        lowest = sample.image + code.min(left, left + sample.right * (self.out_width - 1)) * self.channels
        highest = lowest + (self.height - 1) * self.line_length + self.out_width * self.channels
        unsafe = (self.out_width < LANES) | (lowest < 0) | (highest > self.source_size)
        return code.choose(unsafe, 0, first), code.choose(unsafe, 0, last)

    def _vectors(self, sample: _Sample, first: Int, last: Int, next_image: Int) -> None:
        code = self.code
        with code.loop(0, code.choose(first < last, self.out_height, 0)) as y:
            source_y = self._fold(sample.top + y * sample.down, self.height)
            line = sample.image + code.max(source_y, 0) * self.line_length + sample.left * self.channels
            end = code.choose(source_y >= 0, last, 0)
            with code.loop(0, self.out_width, LANES) as ahead:
                x = code.min(ahead, self.out_width - LANES)
                start = line + code.choose(sample.right > 0, x, -x + 1 - LANES) * self.channels
                self._convert_lanes(start, sample.right < 0, first - x, end - x, self._place(sample, y, x))
                # Hardware cannot guess where a shuffled order goes next.
                code.call("llvm.prefetch.p0", self.source.address(start + next_image - sample.image), *PREFETCH)

    def _convert_lanes(self, start: Int, mirrored: Int, lower: Int, upper: Int, target: Int) -> None:
        """Scale LANES pixels from `source[start:]` into `out[target:]`. Those outside `lower..upper` get the fill.

        LLVM will not vectorise lines this short by itself. Its generic vector operations suit any processor.
        """
        builder, depth = self.code.builder, self.channels
        written = [(pixel, channel) for pixel in range(LANES) for channel in range(depth)]
        stored = self.source.load(start, len(written))
        for part in range(depth):
            lanes = written[part::depth] if self.planar else written[part * LANES : (part + 1) * LANES]
            scale, bias, fill = (self.table.load((row * depth + part) * LANES, LANES) for row in (SCALE, BIAS, FILL))
            backward, forward = (
                builder.shuffle_vector(stored, stored, INTEGERS([abs(end - x) * depth + each for x, each in lanes]))
                for end in (LANES - 1, 0)
            )
            values = builder.uitofp(builder.select(mirrored.value, backward, forward), FLOATS)
            values = builder.fmul(values, FLOATS([self.factor] * LANES))
            xs = INTEGERS([x for x, _ in lanes])
            shown = builder.and_(
                builder.icmp_signed(">=", xs, in_every_lane(lower, LANES)),
                builder.icmp_signed("<", xs, in_every_lane(upper, LANES)),
            )
            result = builder.select(shown, builder.fadd(builder.fmul(values, scale), bias), fill)
            place = target + (self.plane * part if self.planar else LANES * part)
            store = self.out.store(place, result, VECTOR_BYTES if self.streaming else 4)
            if self.streaming:
                store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    def _single_pixels(self, sample: _Sample, first: Int, last: Int) -> None:
        """Write what the vectors could not: borders that mirror or repeat the image, and whole narrow images."""
        code, builder = self.code, self.code.builder
        columns = self.out_width - (last - first)
        with code.loop(0, code.choose(first < last, 0, columns) if self.border == "constant" else columns) as column:
            x = code.choose(column < first, column, column + last - first)
            source_x = self._fold(sample.left + x * sample.right, self.width)
            with code.loop(0, self.out_height) as y:
                source_y = self._fold(sample.top + y * sample.down, self.height)
                shown = (source_y >= 0) & (source_x >= 0)
                pixel = sample.image + code.choose(shown, source_y * self.width + source_x, 0) * self.channels
                for channel in range(self.channels):
                    stored = builder.uitofp(self.source.load(pixel + channel), FLOATS.element)
                    stored = builder.fmul(stored, FLOATS.element(self.factor))
                    scale, bias, fill = (self._value(row, channel) for row in (SCALE, BIAS, FILL))
                    value = builder.select(shown.value, builder.fadd(builder.fmul(stored, scale), bias), fill)
                    self.out.store(self._place(sample, y, x, channel), value)

    def _erase(self, sample: _Sample, top: Int, left: Int, height: Int, width: Int) -> None:
        with self.code.loop(top, top + height) as y, self.code.loop(left, left + width) as x:
            for channel in range(self.channels):
                self.out.store(self._place(sample, y, x, channel), self._value(ERASED, channel))

    def _fold(self, index: Int, length: Int) -> Int:
        """Return the index inside the image that shows at `index`, or -1 where the fill does."""
        code, is_outside = self.code, (index < 0) | (index >= length)
        if self.border == "constant":
            return code.choose(is_outside, -1, index)
        if self.border == "edge":
            return code.min(code.max(index, 0), length - 1)
        repeated = int(self.border == "symmetric")

        def mirrored() -> Int:
            period = code.max((length - 1 + repeated) * 2, 1)
            within = code.max(index, -index - repeated) % period
            return code.min(within, period - repeated - within)

        return code.choose_lazily(is_outside, mirrored, index)

    def _place(self, sample: _Sample, y: Int, x: Int, channel: int = 0) -> Int:
        pixel = y * self.out_width + x
        return sample.result + (pixel + self.plane * channel if self.planar else pixel * self.channels + channel)

    def _value(self, row: int, channel: int) -> Any:
        return self.table.load(row * self.channels * LANES + channel * (LANES if self.planar else 1))
