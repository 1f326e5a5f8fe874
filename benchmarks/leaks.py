"""Time the search for copies and subjects on ever more images, and count how many planted copies it finds."""

import argparse
import os
import tracemalloc
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from benchmarks.report import table
from trainer.config.schema import DatasetConfig
from trainer.datasets import ArrayImages, Data, Split
from trainer.datasets.leaks import find_kinship

SHOTS = 10


def made_up(count: int) -> Data:
    """Return subjects of ten images, which their paths name. The last of each is the first in a mirror."""
    random, rows = np.random.default_rng(0), np.arange(count)
    pixels = random.integers(0, 128, (count, 8, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    pixels += random.integers(0, 128, (count // SHOTS, 1, 1, 3), np.uint8).repeat(SHOTS, 0)
    pixels[SHOTS - 1 :: SHOTS] = pixels[::SHOTS, :, ::-1]
    paths = [f"{row // SHOTS % 10}/clip_{row // SHOTS}/frame_{row % SHOTS}.jpg" for row in range(count)]
    return Data(list("0123456789"), Split(ArrayImages(pixels), rows // SHOTS % 10, rows, paths=paths))


def measure(count: int) -> list[str]:
    data, config = made_up(count), DatasetConfig.model_validate({"_target_": "none"})
    started = process_time()
    found = find_kinship(data, config)
    seconds = process_time() - started
    tracemalloc.start()  # in a second search, as tracing slows it
    find_kinship(data, config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found
    assert found.subjects
    recall = (found.copies[SHOTS - 1 :: SHOTS] == found.copies[::SHOTS]).mean()
    return [f"{count:,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}", f"{recall:.1%}", f"{len({*found.subjects.names}):,}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000], help="multiples of ten")
    counts = parser.parse_args().counts
    with TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        print(table(["Images", "CPU seconds", "Peak MB", "Copies found", "Subjects"], list(map(measure, counts))))


if __name__ == "__main__":
    main()
