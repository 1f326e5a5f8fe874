"""Decodes one box of a baseline JPEG, by a compiled loop around the libjpeg-turbo that Pillow has loaded.

On an error libjpeg ends the process unless its handler jumps away, and a jump must not cross Python's frames.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, features

from trainer.datasets.base import Pixels
from trainer.datasets.images.viewing import Box
from trainer.native import INDEX, INT32, Function, Int, address_of

# One array of 32-bit words holds jpeg_decompress_struct, a jpeg_error_mgr, a jmp_buf, and our own variables.
_COLOURS, _SCALE, _ERRORS, _JUMP, _LINE, _LEFT, _WIDTH, _DONE = 16, 17, 200, 256, 400, 402, 403, 404
_VERSION_AND_SIZE = 62, 632  # of that struct with 64-bit pointers. A libjpeg with another one refuses to start.
_MARGIN = 4  # pixels, as those at a cropped edge lack the neighbours that their colour is blended from


def decode_box(data: bytes, shape: tuple[int, int, int], eighths: int, box: Box, *, to_end: bool) -> Pixels | None:
    """Return a box of an image that decodes to `shape`. None if libjpeg cannot be called, or has any complaint.

    With `to_end`, the lines below the box are checked too.
    """
    if not (kernel := _kernel()):
        return None
    height, width, channels = shape
    state, lines = np.zeros(_DONE + 1, np.int32), np.empty((box.height + 1, width, channels), np.uint8)
    left = max(0, box.left - _MARGIN)
    state[_LEFT:_DONE] = left, min(width, box.left + box.width + _MARGIN) - left
    below = height - box.top - box.height if to_end else -1
    kernel(state, np.frombuffer(data, np.uint8), lines, len(data), eighths, width, channels, box.top, box.height, below)
    return lines[:-1, box.left : box.left + box.width] if state[_DONE] else None


@cache
def _kernel() -> Callable[..., None] | None:
    library = ctypes.CDLL(Image.core.__file__)  # on Windows it exports nothing of libjpeg's
    if not (hasattr(library, "jpeg_crop_scanline") and str(features.version("libjpeg_turbo")).startswith("3.")):
        return None
    code = Function([np.int32], 0)
    code.call("_longjmp", code.arrays[0].address(_JUMP), 1)
    give_up = code.compiled()

    code = Function([np.int32, np.uint8, np.uint8], 7, library=library)
    state, data, lines = code.arrays
    size, eighths, width, channels, top, height, below = code.integers

    def read_line(y: Int) -> None:
        state.store(_LINE, lines.address((y * width + state[_LEFT]) * channels))
        code.call("jpeg_read_scanlines", state.start, state.address(_LINE), 1)

    code.call("jpeg_std_error", state.address(_ERRORS))
    state.store(0, state.address(_ERRORS))
    state.store(_ERRORS + 4, INDEX(address_of(give_up)))  # output_message, which errors and warnings go through
    has_jumped = code.call("_setjmp", state.address(_JUMP), result=INT32)
    has_jumped.callee.attributes.add("returns_twice")
    with code.when(code.variable(has_jumped)[0].equals(0)):
        code.call("jpeg_CreateDecompress", state.start, *_VERSION_AND_SIZE)
        code.call("jpeg_mem_src", state.start, data.start, size)
        code.call("jpeg_read_header", state.start, 1)
        state[_COLOURS], state[_SCALE], state[_SCALE + 1] = code.min(channels, 2), eighths, 8  # 1 is grey, 2 is RGB
        code.call("jpeg_start_decompress", state.start)
        code.call("jpeg_crop_scanline", state.start, state.address(_LEFT), state.address(_WIDTH))
        code.call("jpeg_skip_scanlines", state.start, top)
        with code.loop(0, height) as y:
            read_line(y)
        with code.when(below > 0):
            code.call("jpeg_skip_scanlines", state.start, below - 1)  # a skip to the very end would read nothing
            read_line(height)
        with code.when(below >= 0):
            code.call("jpeg_finish_decompress", state.start)
        state[_DONE] = 1
    code.call("jpeg_destroy_decompress", state.start)
    return code.compiled(give_up)
