"""Small image files for the tests of decoding, folders and the cache."""

import io

import numpy as np
from PIL import Image


def noise(seed=0, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def write_files(root, *names):
    """A different PNG under each name, whatever its extension."""
    paths = [root / name for name in names]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(noise(seed)))
    return paths


def all_pixels(images):
    return [images.read(row).tolist() for row in range(len(images))]
