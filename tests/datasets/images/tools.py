"""Image files in many formats."""

import io
import struct
import zlib

import numpy as np
import tifffile

from tests.datasets.image_files import encode, noise

# Flat blocks, which lossy formats keep, in an arrangement that no turn or mirror preserves.
UPRIGHT = np.kron(noise(1, 2, 3), np.ones((16, 16, 1), np.uint8))


STORED_AS = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def with_size(format, side):
    """A small file whose header claims a square of this side."""
    data = bytearray(encode(RAMP, format))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def contiguous(values, **options):
    return tiff(values, photometric="minisblack", planarconfig="contig", **options)


def pages(values):
    return tiff(values.transpose(2, 0, 1), photometric="minisblack")


def write(root, make):
    for number in range(8):
        (root / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        (root / "ab"[number // 4] / f"{number}.tif").write_bytes(make(number))
    return root
