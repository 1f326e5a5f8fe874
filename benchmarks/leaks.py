"""Time the search for copies and subjects on ever more images, or count the crops that it finds among photos."""

import argparse
import os
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from benchmarks.report import table
from trainer.config.schema import DatasetConfig
from trainer.datasets import ArrayImages, Data, Split
from trainer.datasets.leaks import find_kinship

SHOTS, PHOTOS, PLANTED = 10, 2500, 100
CONFIG = DatasetConfig.model_validate({"_target_": "none"})


def made_up(count: int) -> Data:
    """Return subjects of ten images, which their paths name. The last of each is the first in a mirror."""
    random, rows = np.random.default_rng(0), np.arange(count)
    pixels = random.integers(0, 128, (count, 8, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    pixels += random.integers(0, 128, (count // SHOTS, 1, 1, 3), np.uint8).repeat(SHOTS, 0)
    pixels[SHOTS - 1 :: SHOTS] = pixels[::SHOTS, :, ::-1]
    paths = [f"{row // SHOTS % 10}/clip_{row // SHOTS}/frame_{row % SHOTS}.jpg" for row in range(count)]
    return Data(list("0123456789"), Split(ArrayImages(pixels), rows // SHOTS % 10, rows, paths=paths))


def measure(count: int) -> list[str]:
    data = made_up(count)
    started = process_time()
    found = find_kinship(data, CONFIG)
    seconds = process_time() - started
    os.environ["XDG_CACHE_HOME"] += "/again"
    tracemalloc.start()  # in a second search, as tracing slows it
    find_kinship(data, CONFIG)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found
    assert found.subjects
    recall = (found.copies[SHOTS - 1 :: SHOTS] == found.copies[::SHOTS]).mean()
    return [f"{count:,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}", f"{recall:.1%}", f"{len({*found.subjects.names}):,}"]


def planted_crops(folder: Path) -> list[list[str]]:
    """Add changed copies of some photos to the rest, and return for each change the share that join their original."""
    torch.manual_seed(0)
    files = np.random.default_rng(0).permutation(sorted(map(str, folder.rglob("*.[jJ][pP]*[gG]"))))[:PHOTOS]
    photos = [Image.open(file).convert("RGB").resize((96, 96)) for file in files]
    changes = {
        "75 to 95% of the area": v2.RandomResizedCrop(96, (0.75, 0.95), (0.9, 1.1)),
        "50 to 75% of the area": v2.RandomResizedCrop(96, (0.5, 0.75), (0.9, 1.1)),
        "Up to 15 degrees, with black corners": v2.RandomRotation(15, v2.InterpolationMode.BILINEAR),
    }
    count = len(photos)
    photos += [change(photos[n * PLANTED + at]) for n, change in enumerate(changes.values()) for at in range(PLANTED)]
    images, rows = ArrayImages(np.stack(photos)), np.arange(len(photos))
    found = find_kinship(Data(["a", "b"], Split(images, rows % 2, rows)), CONFIG)
    assert found
    shares = (found.copies[count:] == found.copies[: len(photos) - count]).reshape(-1, PLANTED).mean(1)
    return [[name, f"{share:.0%}"] for name, share in zip(changes, shares, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000], help="multiples of ten")
    parser.add_argument("--photos", type=Path, help=f"a folder with at least {3 * PLANTED} JPEG files")
    arguments = parser.parse_args()
    with TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        if arguments.photos:
            print(table(["Copy", "Found"], planted_crops(arguments.photos)))
        else:
            rows = list(map(measure, arguments.counts))
            print(table(["Images", "CPU seconds", "Peak MB", "Copies found", "Subjects"], rows))


if __name__ == "__main__":
    main()
