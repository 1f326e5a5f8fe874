"""IDX files of unsigned bytes, the format of MNIST."""

import gzip
import hashlib
import io
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.damage import MAX_UNPACKED_BYTES, reading

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTES = b"\x00\x00\x08"


def read_idx(path: Path, dimensions: int) -> tuple[NDArray[np.uint8], str]:
    """Return the array in a file, and the MD5 of its unpacked bytes. The content says whether it is gzipped."""
    with reading(path, "an IDX file"), path.open("rb") as file:
        return _parse(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file, dimensions)


def _parse(stream: io.BufferedIOBase, dimensions: int) -> tuple[NDArray[np.uint8], str]:
    header = stream.read(4 + 4 * dimensions)
    if header[:4] != UNSIGNED_BYTES + bytes([dimensions]) or len(header) < 4 + 4 * dimensions:
        raise ValueError(f"it does not start with the header of a {dimensions}-dimensional array of bytes")
    shape = np.frombuffer(header, ">u4", offset=4).tolist()
    size = math.prod(shape)
    if not 0 < size <= MAX_UNPACKED_BYTES:
        raise ValueError(f"its header announces {size:,} bytes, outside the range of 1 to {MAX_UNPACKED_BYTES:,}")
    values = np.empty(size, np.uint8)
    if (found := stream.readinto(values.data)) < size:
        raise ValueError(f"it is cut short, with {found:,} of the {size:,} bytes that its header announces")
    if stream.read(1):
        raise ValueError(f"it goes on past the {size:,} bytes that its header announces")
    digest = hashlib.md5(header, usedforsecurity=False)
    digest.update(values.data)
    return values.reshape(shape), digest.hexdigest()
