"""Made-up photos, and subjects that several of them show."""

import numpy as np
from PIL import Image

from tests.datasets.image_files import encode, noise

UNGUARDED = ["dataset.group_duplicates=false", "dataset.group_pattern=null", "dataset.overlap=keep"]


def scene(seed, side=24):
    return np.asarray(Image.fromarray(noise(seed, 10, 10)).resize((side, side), Image.Resampling.BICUBIC))


def shot(subject, number):
    """The subject's colours, in a pattern that no other shot has."""
    random = np.random.default_rng([subject, 1])
    base, spread = random.integers(40, 216, 3), random.normal(0, 0.15, (3, 3))
    return np.clip(base + (scene([subject, number, 2]) - 128.0) @ spread, 0, 255).astype(np.uint8)


def write(root, images):
    for name, pixels in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(np.ascontiguousarray(pixels)))
    return ["dataset=folder", f"dataset.root={root}"]


def subjects(template, count=20, each=4, make=shot):
    cells = ((s, n) for s in range(count) for n in range(each))
    return {template.format(c="ab"[s % 2], s=s, half=s // 2, n=n, any="ab"[n % 2]): make(s, n) for s, n in cells}
