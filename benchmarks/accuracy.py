"""Race experiment=cifar10_cpu against the tutorial's script, whole process against whole process."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from benchmarks.race import machine
from benchmarks.report import table


class Result(NamedTuple):
    accuracy: float
    seconds: float


def timed(*arguments: str) -> tuple[str, float]:
    """The standard output of `python -m` with these arguments, and the life of its process."""
    started = perf_counter()
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "-1"}
    done = subprocess.run([sys.executable, "-m", *arguments], env=environment, capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{arguments[0]} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="replace"), perf_counter() - started


def tutorial(root: Path) -> Result:
    output, seconds = timed("benchmarks.tutorial", str(root))
    return Result(float(output), seconds)


def ours(root: Path, seed: int) -> Result:
    with TemporaryDirectory() as folder:
        data = (f"dataset.root={root}", "dataset.download=false")
        _, seconds = timed("trainer", "experiment=cifar10_cpu", *data, f"seed={seed}", f"output_dir={folder}")
        return Result(json.loads(Path(folder, "summary.json").read_bytes())["test"]["accuracy"], seconds)


def markdown(theirs: Result, seeds: list[Result]) -> str:
    results = {"The tutorial": theirs, **{f"cifar10_cpu, seed {seed}": each for seed, each in enumerate(seeds)}}
    results["cifar10_cpu, mean"] = Result(*map(mean, zip(*seeds, strict=True)))
    rows = [
        [name, f"{each.accuracy:.2%}", f"{each.seconds:.1f}", f"{each.seconds / theirs.seconds:.0%}"]
        for name, each in results.items()
    ]
    return table(["Process", "Test accuracy", "Seconds", "Share of the tutorial's time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--seeds", type=int, choices=range(1, 100), default=3, metavar="N")
    arguments = parser.parse_args()
    if not (arguments.root / "cifar-10-batches-py").is_dir():
        parser.error(f"{arguments.root} does not hold cifar-10-batches-py, which torchvision needs. Unpack it there.")
    theirs, seeds = tutorial(arguments.root), [ours(arguments.root, seed) for seed in range(arguments.seeds)]
    print(f"Machine: {machine()}.\n\n{markdown(theirs, seeds)}")


if __name__ == "__main__":
    main()
