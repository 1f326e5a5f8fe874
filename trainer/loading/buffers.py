"""Reuses the memory of batches that nobody holds any more."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trainer.transforms.fused import ALIGNMENT

SPARE_BUFFERS = 4


class BufferPool:
    """Hands out aligned arrays, and reuses their memory once they are gone.

    Fresh memory costs a page fault for every 4 kB, which is more than filling it does. A buffer comes back only when
    the last array or tensor on it is gone, so nothing still held is overwritten.
    """

    def __init__(self) -> None:
        self._spare: deque[memoryview] = deque(maxlen=SPARE_BUFFERS)
        self._capacity = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        count = math.prod(shape)
        needed = count * np.dtype(dtype).itemsize
        try:
            buffer = self._spare.pop()
        except IndexError:
            buffer = None
        if buffer is None or len(buffer) < needed:
            self._capacity = capacity = max(self._capacity, needed)
            memory = np.empty(capacity + ALIGNMENT, np.uint8)
            buffer = memory[-memory.ctypes.data % ALIGNMENT :].data
        # NumPy points every view at this array, since what lies behind it is not an array. Tensors hold their view.
        lease = np.frombuffer(buffer, dtype, count)
        weakref.finalize(lease, self._spare.append, buffer).atexit = False
        return lease.reshape(shape)
