"""The compiled pass from stored uint8 images to a float batch: gather, window, scale and erase.

Numba notices changes only in the file of a cached function, so all that the kernel inlines lives here.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from trainer.host import cache_dir

LANES = 16  # pixels converted at a time
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)  # in the order of window.Border


@intrinsic(prefer_literal=True)
def _convert_lanes(
    _context: Any,
    source: Any,
    start: Any,
    out: Any,
    target: Any,
    plane: Any,
    coefficients: Any,
    channels: Any,
    planar: Any,
    mirrored: Any,
) -> Any:
    """Scale LANES pixels from `source[start:]` into `out[target:]`, mirrored and split into planes on request.

    LLVM will not vectorise rows this short by itself. Its generic vector operations suit any processor.
    """
    if not all(isinstance(each, types.Literal) for each in (channels, planar, mirrored)):
        return None
    depth, split = channels.literal_value, planar.literal_value
    pixels = range(LANES)[::-1] if mirrored.literal_value else range(LANES)
    order = [pixel * depth + channel for pixel in pixels for channel in range(depth)]
    parts = [order[part::depth] if split else order[part * LANES : (part + 1) * LANES] for part in range(depth)]
    floats = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(argument: int, offset: Any, vector: Any) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, arguments[argument]).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        def coefficient(row: int) -> Any:
            return builder.load(address(5, cgutils.intp_t(row * LANES), floats), align=4)

        stored = builder.load(address(0, arguments[1], ir.VectorType(ir.IntType(8), len(order))), align=1)
        stride = arguments[4] if split else cgutils.intp_t(LANES)
        for part, chosen in enumerate(parts):
            values = builder.shuffle_vector(stored, stored, ir.VectorType(ir.IntType(32), LANES)(chosen))
            scaled = builder.fmul(builder.uitofp(values, floats), coefficient(part))
            offset = builder.add(arguments[3], builder.mul(stride, cgutils.intp_t(part)))
            builder.store(builder.fadd(scaled, coefficient(depth + part)), address(2, offset, floats), align=4)

    index = types.intp
    return types.void(source, index, out, index, index, coefficients, channels, planar, mirrored), generate


@intrinsic
def _prefetch(_context: Any, source: Any, start: Any) -> Any:
    """Start loading `source[start]` into the cache. Hardware cannot guess where a shuffled order goes next."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [data.type, number, number, number])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = number(0), number(3), number(1)
        builder.call(prefetch, [builder.gep(data, [arguments[1]]), for_reading, keep_close, as_data])

    return types.void(source, types.intp), generate


@numba.njit(error_model="numpy")
def _fold(index: int, length: int, border: int) -> int:
    """The index inside the image that shows at `index`, or -1 where the fill does."""
    if 0 <= index < length:
        return index
    if border == CONSTANT:
        return -1
    if border == EDGE:
        return 0 if index < 0 else length - 1
    repeated = 1 if border == SYMMETRIC else 0
    period = max(1, 2 * (length - 1 + repeated))
    index %= period
    return min(index, period - repeated - index)


@cache
def fused_kernel(channels: int, planar: bool) -> Callable[..., None]:
    """The kernel for one channel count and output layout: N×C×H×W when `planar`, else N×H×W×C."""
    pixel_step = 1 if planar else channels

    def kernel(
        source: Any,  # flat uint8, N×H×W×C
        size: tuple[int, int],
        rows: Any,
        windows: Any,  # top, left, down, right for each row
        border: int,
        blank: Any,  # a line of the fill, as stored pixels, at least LANES long
        coefficients: Any,  # 2·C × LANES: the scale, then the bias, of each value in the order it is written
        boxes: Any,  # top, left, height, width for each row, or no rows
        erased: Any,  # the value for each channel
        out: Any,  # flat float32
        out_size: tuple[int, int],
    ) -> None:
        height, width = size
        out_height, out_width = out_size
        image_length, plane = height * width * channels, out_height * out_width
        channel_step = plane if planar else 1
        scale_step = LANES if planar else 1
        for sample in range(len(rows)):
            image = rows[sample] * image_length
            next_image = rows[min(sample + 1, len(rows) - 1)] * image_length - image
            top, left, down, right = windows[sample, 0], windows[sample, 1], windows[sample, 2], windows[sample, 3]
            # Columns first..last of the output lie inside the image, and go through the vector unit.
            first = max(0, -left if right > 0 else left - width + 1)
            last = min(out_width, width - left if right > 0 else left + 1)
            if last - first < LANES:
                first = last = 0
            for y in range(out_height):
                target = sample * plane * channels + y * out_width * pixel_step
                source_y = _fold(top + y * down, height, border)
                line = image + source_y * width * channels
                done_from, done_to = first, last
                if border == CONSTANT and last:
                    # Whole vectors of fill, partly written over below, are cheaper than a few single pixels.
                    for start, stop in ((0, out_width if source_y < 0 else first), (last, out_width)):
                        for x in range(start, stop, LANES):
                            at = target + min(x, out_width - LANES) * pixel_step
                            _convert_lanes(blank, 0, out, at, plane, coefficients, channels, planar, False)
                    done_from, done_to = 0, out_width
                if source_y >= 0:
                    for ahead in range(first, last, LANES):
                        x = min(ahead, last - LANES)
                        at = target + x * pixel_step
                        if right > 0:
                            start = line + (left + x) * channels
                            _convert_lanes(source, start, out, at, plane, coefficients, channels, planar, False)
                        else:
                            start = line + (left - x - LANES + 1) * channels
                            _convert_lanes(source, start, out, at, plane, coefficients, channels, planar, True)
                        _prefetch(source, start + next_image)
                for rest in range(out_width - (done_to - done_from)):
                    x = rest if rest < done_from else rest + done_to - done_from
                    source_x = _fold(left + x * right, width, border)
                    for channel in range(channels):
                        inside = source_y >= 0 and source_x >= 0
                        value = source[line + source_x * channels + channel] if inside else blank[channel]
                        scale = coefficients[channel * scale_step]
                        bias = coefficients[channel * scale_step + channels * LANES]
                        out[target + x * pixel_step + channel * channel_step] = numba.float32(value) * scale + bias
            if len(boxes):
                top, left = boxes[sample, 0], boxes[sample, 1]
                for y in range(top, top + boxes[sample, 2]):
                    for x in range(left, left + boxes[sample, 3]):
                        at = sample * plane * channels + (y * out_width + x) * pixel_step
                        for channel in range(channels):
                            out[at + channel * channel_step] = erased[channel]

    return _compile(kernel)


def _compile(function: Callable[..., None]) -> Callable[..., None]:
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = users_choice or str(cache_dir() / "kernels")
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # no folder is writable, so every run compiles
    finally:
        numba.config.CACHE_DIR = users_choice
    return compiled
