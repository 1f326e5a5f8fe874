"""Race for accuracy, whole process against whole process.

On CIFAR-10, experiment=cifar10_cpu meets PyTorch's tutorial. On photos, experiment=photos meets fastai and timm.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from benchmarks import photo_race
from benchmarks.race import machine
from benchmarks.report import table
from trainer.errors import UserError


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


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("root", nargs="?", type=Path, help="holds cifar-10-batches-py, or train/ and test/ with a folder a class")
    what("--redraw", action="store_true", help="run nothing, and draw the photo results that --out holds")
    count = {"type": int, "choices": range(1, 100), "metavar": "N"}
    parser.add_argument_group("CIFAR-10").add_argument("--seeds", default=3, **count)
    add = parser.add_argument_group("photos").add_argument
    usual = ", ".join(f"{entry.name} {entry.epochs}" for entry in photo_race.ENTRIES.values() if entry.epochs)
    add("--only", metavar="NAME,...", help=f"any of {', '.join(photo_race.ENTRIES)} (default: all)")
    add("--epochs", help=f"for those that fine-tune (default: {usual})", **count)
    add("--peers", type=Path, metavar="DIR", default=".venv-peers", help="where install_peers.sh put the peers")
    add("--out", type=Path, metavar="DIR", default="outputs/benchmarks", help="results add up here (%(default)s)")
    return parser


def run(arguments: argparse.Namespace) -> int:
    root, say, new = arguments.root, partial(print, file=sys.stderr), {}
    if root and (root / "cifar-10-batches-py").is_dir():
        theirs, seeds = tutorial(root), [ours(root, seed) for seed in range(arguments.seeds)]
        print(f"Machine: {machine()}.\n\n{markdown(theirs, seeds)}")
        return 0
    if root:
        if not ((root / "train").is_dir() and (root / "test").is_dir()):
            raise UserError(f"{root} holds neither cifar-10-batches-py nor train/ and test/. Unpack the data there.")
        entries = photo_race.select(arguments.only, arguments.epochs)
        new = photo_race.race(entries, root.resolve(), arguments.peers, arguments.out, say)
    photo_race.show(arguments.out, say)
    return int(any(record["status"] == "failed" for record in new.values()))


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return run(parser().parse_args(argv))
    except UserError as error:
        print(error, file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
