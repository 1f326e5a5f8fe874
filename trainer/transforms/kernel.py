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
VECTOR_BYTES = 4 * LANES
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)  # in the order of window.Border
SCALE, BIAS, FILL, ERASED = range(4)  # the rows of the table of values


@intrinsic(prefer_literal=True)
def _convert_lanes(
    _context: Any,
    source: Any,
    start: Any,
    mirrored: Any,
    inside: Any,
    table: Any,
    out: Any,
    target: Any,
    plane: Any,
    channels: Any,
    planar: Any,
    streaming: Any,
) -> Any:
    """Scale LANES pixels from `source[start:]` into `out[target:]`, mirrored and split into planes on request.
    Output pixels outside the range `inside` get the fill instead.

    LLVM will not vectorise lines this short by itself. Its generic vector operations suit any processor.
    """
    if not all(isinstance(each, types.Literal) for each in (channels, planar, streaming)):
        return None
    depth, split = channels.literal_value, planar.literal_value
    written = [(pixel, channel) for pixel in range(LANES) for channel in range(depth)]
    vectors = [written[part::depth] if split else written[part * LANES : (part + 1) * LANES] for part in range(depth)]
    floats, integers = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, mirrored, inside, table, out, target, plane = zip(signature.args[:8], arguments, strict=False)

        def address(array: Any, offset: Any, vector: Any) -> Any:
            data = context.make_array(array[0])(context, builder, array[1]).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        def in_every_lane(number: Any) -> Any:
            one = builder.insert_element(integers(None), builder.trunc(number, integers.element), cgutils.int32_t(0))
            return builder.shuffle_vector(one, one, integers(None))

        stored = builder.load(address(source, start[1], ir.VectorType(ir.IntType(8), len(written))), align=1)
        lower, upper = map(in_every_lane, cgutils.unpack_tuple(builder, inside[1]))
        stride = plane[1] if split else cgutils.intp_t(LANES)
        for part, lanes in enumerate(vectors):
            scale, bias, fill = (
                builder.load(address(table, cgutils.intp_t((row * depth + part) * LANES), floats), align=4)
                for row in (SCALE, BIAS, FILL)
            )
            backward, forward = (
                builder.shuffle_vector(
                    stored, stored, integers([abs(end - x) * depth + channel for x, channel in lanes])
                )
                for end in (LANES - 1, 0)
            )
            values = builder.uitofp(builder.select(mirrored[1], backward, forward), floats)
            xs = integers([x for x, _ in lanes])
            shown = builder.and_(builder.icmp_signed(">=", xs, lower), builder.icmp_signed("<", xs, upper))
            result = builder.select(shown, builder.fadd(builder.fmul(values, scale), bias), fill)
            place = address(out, builder.add(target[1], builder.mul(stride, cgutils.intp_t(part))), floats)
            store = builder.store(result, place, align=VECTOR_BYTES if streaming.literal_value else 4)
            if streaming.literal_value:
                store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    index, span = types.intp, types.containers.UniTuple(types.intp, 2)
    return types.void(source, index, types.bool_, span, table, out, index, index, channels, planar, streaming), generate


@intrinsic
def _fence(_context: Any) -> Any:
    """Make streamed stores visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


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


@numba.njit(error_model="numpy", forceinline=True)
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
def fused_kernel(channels: int, planar: bool, streaming: bool) -> Callable[..., None]:
    """The kernel for one channel count and output layout: N×C×H×W when `planar`, else N×H×W×C.

    A `streaming` kernel writes past the cache, so it need not read the old contents of its output first.
    Each line of that output must start at a multiple of VECTOR_BYTES.
    """
    pixel_step = 1 if planar else channels

    def kernel(
        source: Any,  # flat uint8, N×H×W×C
        size: tuple[int, int],
        rows: Any,
        windows: Any,  # top, left, down, right for each row
        border: int,
        boxes: Any,  # top, left, height, width for each row, or no rows
        table: Any,  # 4 × C·LANES: each channel's values, repeated in the order in which LANES pixels are written
        out: Any,  # flat float32
        out_size: tuple[int, int],
    ) -> None:
        height, width = size
        out_height, out_width = out_size
        line_length, plane = width * channels, out_height * out_width
        channel_step, table_step = (plane, LANES) if planar else (1, 1)
        for sample in range(len(rows)):
            image, result = rows[sample] * height * line_length, sample * plane * channels
            to_next_image = rows[min(sample + 1, len(rows) - 1)] * height * line_length - image
            top, left, down, right = windows[sample, 0], windows[sample, 1], windows[sample, 2], windows[sample, 3]
            # Output columns first..last lie inside the image.
            first = min(out_width, max(0, -left if right > 0 else left - width + 1))
            last = max(first, min(out_width, width - left if right > 0 else left + 1))
            # Beside the image, vectors read the neighbouring lines and discard them. The array's ends have none.
            lowest = image + min(left, left + right * (out_width - 1)) * channels
            highest = lowest + (height - 1) * line_length + out_width * channels
            if out_width < LANES or lowest < 0 or highest > len(source):
                first = last = 0

            for y in range(out_height if first < last else 0):
                source_y = _fold(top + y * down, height, border)
                line = image + max(0, source_y) * line_length + left * channels
                end = last if source_y >= 0 else 0
                ahead = 0
                while ahead < out_width:
                    x = min(ahead, out_width - LANES)
                    at = result + (y * out_width + x) * pixel_step
                    start = line + (x if right > 0 else 1 - x - LANES) * channels
                    inside = first - x, end - x
                    _convert_lanes(source, start, right < 0, inside, table, out, at, plane, channels, planar, streaming)
                    _prefetch(source, start + to_next_image)
                    ahead += LANES

            # What the vectors could not do: borders that mirror or repeat the image, and whole narrow images.
            for column in range(0 if border == CONSTANT and first < last else out_width - (last - first)):
                x = column if column < first else column + last - first
                source_x = _fold(left + x * right, width, border)
                for y in range(out_height):
                    source_y = _fold(top + y * down, height, border)
                    for channel in range(channels):
                        entry, value = channel * table_step, table[FILL, channel * table_step]
                        if source_y >= 0 and source_x >= 0:
                            stored = numba.float32(source[image + (source_y * width + source_x) * channels + channel])
                            value = stored * table[SCALE, entry] + table[BIAS, entry]
                        out[result + (y * out_width + x) * pixel_step + channel * channel_step] = value

            if len(boxes):
                for y in range(boxes[sample, 0], boxes[sample, 0] + boxes[sample, 2]):
                    for x in range(boxes[sample, 1], boxes[sample, 1] + boxes[sample, 3]):
                        at = result + (y * out_width + x) * pixel_step
                        for channel in range(channels):
                            out[at + channel * channel_step] = table[ERASED, channel * table_step]
        _fence()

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
