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


def markdown(rounds: list[tuple[Result, Result]]) -> str:
    named = {str(seed): pair for seed, pair in enumerate(rounds)}
    named["mean"] = tuple(Result(*map(mean, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    rows = [
        [
            name,
            *(f"{each.accuracy:.2%} in {each.seconds:.1f} s" for each in pair),
            f"{pair[1].seconds / pair[0].seconds:.0%}",
        ]
        for name, pair in named.items()
    ]
    return table(["Seed", "The tutorial", "cifar10_cpu", "Share of the tutorial's time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--seeds", type=int, choices=range(1, 100), default=3, metavar="N")
    arguments = parser.parse_args()
    if not (arguments.root / "cifar-10-batches-py").is_dir():
        parser.error(f"{arguments.root} does not hold cifar-10-batches-py, which torchvision needs. Unpack it there.")
    rounds = [(tutorial(arguments.root), ours(arguments.root, seed)) for seed in range(arguments.seeds)]
    print(f"Test accuracy and time. Machine: {machine()}.\n\n{markdown(rounds)}")


if __name__ == "__main__":
    main()
