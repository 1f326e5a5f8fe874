"""Train experiment=distill with a teacher and on the labels alone, for the same steps, and compare the two."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import trainer
from benchmarks.race import machine
from benchmarks.report import table
from trainer.errors import TrainerError


def train(root: Path, teacher: Path | None, seed: int, overrides: list[str]) -> dict[str, Any]:
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        config = trainer.compose(["experiment=distill", "dataset=folder", "dataset.root=.", *overrides, f"seed={seed}"])
        config.dataset.root, config.output_dir, config.distill.teacher = str(root), folder, teacher and str(teacher)
        return trainer.fit(config)


def markdown(distilled: list[dict[str, Any]], alone: list[dict[str, Any]]) -> str:
    """From the summaries of the seeds. Data without a test split is scored on its validation split."""
    split = "test" if alone[0]["test"]["accuracy"] is not None else "val"
    pairs = zip(alone, distilled, strict=True)
    scores = {str(seed): [run[split]["accuracy"] for run in pair] for seed, pair in enumerate(pairs)}
    scores["Mean"] = list(map(mean, zip(*scores.values(), strict=True)))
    rows = [
        [name, f"{plain:.2%}", f"{taught:.2%}", f"{100 * (taught - plain):+.2f}"]
        for name, (plain, taught) in scores.items()
    ]
    title = f"Accuracy on {alone[0][split]['samples']:,} {split} images, after {alone[0]['steps']:,} steps."
    return f"{title}\n\n{table(['Seed', 'Labels alone', 'Distilled', 'Gain in points'], rows)}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distillation", description=__doc__)
    parser.add_argument("root", type=Path, help="a folder of photos, as for dataset.root")
    parser.add_argument("teacher", type=Path, help="the folder of a run on those photos")
    parser.add_argument("overrides", nargs="*", help="for every run, such as train.epochs=20")
    parser.add_argument("--seeds", type=int, choices=range(1, 100), default=3, metavar="N")
    given = parser.parse_intermixed_args(arguments)
    try:
        distilled, alone = (
            [train(given.root, teacher, seed, given.overrides) for seed in range(given.seeds)]
            for teacher in (given.teacher, None)
        )
    except TrainerError as error:
        sys.exit(str(error))
    print(f"Machine: {machine()}.\n\n{markdown(distilled, alone)}")


if __name__ == "__main__":
    main()
