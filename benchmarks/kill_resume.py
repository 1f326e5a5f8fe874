"""Kill runs with SIGKILL at random moments, resume them, and compare their weights with an unbroken run's."""

import argparse
import pickle
import random
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice, pairwise
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from benchmarks.killable import MOMENTS, STEPS, Command, Failed
from benchmarks.report import table
from trainer.datasets.builtin.shapes import load_shapes

DATA = ("folder", "table", "cifar")
# Ranks import torch for themselves, so a run on two costs several times as much.
RANKS = (1, 1, 2)
KILLED_TWICE = 0.25
MOST_DRAWS = 10
# Small, but with all that a resume must bring back: momentum, an average, BatchNorm, dropout and augmentation.
TINY = (
    "model=convnet model.widths=[4,8] model.dropout=0.1 loader.batch_size=32 dataset.download=false train.threads=1 "
    f"train.precision=fp32 train.ema_decay=0.9 train.epochs={STEPS} train.max_steps={STEPS} train.checkpoint_every=3"
).split()


class Setting(NamedTuple):
    data: str
    ranks: int


@dataclass(frozen=True)
class Reference:
    """An unbroken run."""

    overrides: list[str]
    run: Path
    seconds: dict[str, float]  # of each phase


class Trial(NamedTuple):
    setting: Setting
    kills: list[str]  # the moment at which each one landed
    fault: str


def write_data(root: Path, cifar: Path | None) -> dict[str, list[str]]:
    """Write the same pictures in each form, and return the overrides that read each."""
    shapes, rows = load_shapes(train_size=300, test_size=100), ["image,label,split"]
    for name, split in (("train", shapes.train), ("test", shapes.test)):
        for row, label in enumerate(split.labels):
            file = Path(name, shapes.classes[label], f"{row}.png")
            (root / "folder" / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(split.images.pixels[row]).resize((40 + row % 9, 40)).save(root / "folder" / file)
            rows.append(f"folder/{file.as_posix()},{shapes.classes[label]},{name}")
    (root / "table.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")

    batches = {f"data_batch_{n + 1}": (shapes.train, slice(n, None, 5)) for n in range(5)}
    files = {"batches.meta": {"label_names": shapes.classes}}
    for name, (split, part) in {**batches, "test_batch": (shapes.test, slice(None))}.items():
        planes = np.moveaxis(split.images.pixels[part], 3, 1)
        files[name] = {"data": planes.reshape(len(planes), -1), "labels": split.labels[part].tolist()}
    (root / "cifar-10-batches-py").mkdir()
    for name, content in files.items():
        (root / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(content))

    photos = [
        "dataset.cache=true",
        "transform=imagenet",
        *(f"transform.{step}.size=32" for step in ("train.crop", "eval.resize", "eval.crop")),
    ]
    return {
        "folder": ["dataset=folder", f"dataset.root={root / 'folder'}", *photos],
        "table": ["dataset=csv", f"dataset.file={root / 'table.csv'}", *photos],
        "cifar": ["dataset=cifar10", f"dataset.root={cifar or root}"],
    }


def run_unbroken(overrides: list[str], folder: Path) -> Reference:
    with Command.start(folder, overrides) as command:
        starts = command.watch()
    seconds = {phase: end - start for (phase, start), (_, end) in pairwise(starts.items())}
    return Reference(overrides, command.run, seconds)


def kill_and_resume(reference: Reference, folder: Path, draws: random.Random, kills: list[str]) -> None:
    """Add the moment of each kill to `kills`. A kill that comes after the run has finished is not one."""
    for _ in range(MOST_DRAWS):
        shutil.rmtree(folder, ignore_errors=True)
        with Command.start(folder, reference.overrides) as command:
            kills += command.kill_at_random(reference.seconds, draws)
        if kills:
            break
    else:
        raise Failed(f"it finished before each of {MOST_DRAWS} kills")
    if draws.random() < KILLED_TWICE:
        with Command.resume(folder) as command:
            halved = {phase: seconds / 2 for phase, seconds in reference.seconds.items()}  # less is left to do
            kills += command.kill_at_random(halved, draws)
    if not command.has_finished():
        with Command.resume(folder) as command:
            command.watch()
    compare(command.run, reference.run)


def compare(run: Path, unbroken: Path) -> None:
    for name, keys in (("last.pt", ("step", "model", "ema", "loss", "optimizer")), ("best.pt", ("step", "model"))):
        found, expected = (torch.load(each / "checkpoints" / name, weights_only=True) for each in (run, unbroken))
        try:
            torch.testing.assert_close(
                *({key: each[key] for key in keys} for each in (found, expected)), rtol=0, atol=0
            )
        except AssertionError as error:
            raise Failed(f"{name} differs from the unbroken run's: {' '.join(str(error).split())}") from error


def run_trial(number: int, setting: Setting, reference: Reference, scratch: Path, seed: int) -> Trial:
    folder, kills, fault = scratch / f"{number}_{setting.data}_{setting.ranks}", [], ""
    try:
        kill_and_resume(reference, folder, random.Random(f"{seed} {number}"), kills)
        shutil.rmtree(folder)
    except (Failed, FileNotFoundError) as error:
        fault = f"{folder}: {error}"
    print(f"{folder.name}, killed in {' and '.join(kills) or 'nothing'}: {fault or 'identical'}", file=sys.stderr)
    return Trial(setting, kills, fault)


def markdown(trials: Sequence[Trial]) -> str:
    def row(title: list[str], chosen: Sequence[Trial]) -> list[str]:
        kills = Counter(moment for trial in chosen for moment in trial.kills)
        identical, twice = sum(not trial.fault for trial in chosen), sum(len(trial.kills) > 1 for trial in chosen)
        return [*title, *map(str, [len(chosen), identical, twice, *(kills[moment] for moment in MOMENTS)])]

    rows = [
        row([setting.data, str(setting.ranks)], [trial for trial in trials if trial.setting == setting])
        for setting in sorted({trial.setting for trial in trials})
    ]
    heading = ["Data", "Ranks", "Runs", "Identical", "Killed twice", *(f"In {moment}" for moment in MOMENTS)]
    return table(heading, [*rows, row(["all", ""], trials)])


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kill_resume", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="added to every run's command")
    parser.add_argument("--runs", type=int, default=200, metavar="N", help="how many are killed (default: 200)")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="runs at a time (default: 2)")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA, help="taken in turn")
    parser.add_argument("--ranks", nargs="+", type=int, default=RANKS, help="taken in turn (default: 1 1 2)")
    parser.add_argument("--cifar", type=Path, metavar="ROOT", help="where CIFAR-10 is (default: generated images)")
    parser.add_argument("--out", type=Path, metavar="DIR", default="outputs", help="where the runs' folder goes")
    arguments = parser.parse_args(argv)
    if min(arguments.runs, arguments.jobs, *arguments.ranks) < 1:
        parser.error("--runs, --jobs and --ranks must be at least 1.")
    if arguments.cifar and not arguments.cifar.is_dir():
        parser.error(f"--cifar names {arguments.cifar}, which is not a folder. Leave it out to use generated images.")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"Cannot make {arguments.out}: {error.strerror}. Choose another --out.")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments, began = parse(argv), perf_counter()
    scratch = Path(mkdtemp(prefix="kill-resume_", dir=arguments.out)).absolute()
    reading = write_data(scratch / "data", arguments.cifar and arguments.cifar.absolute())
    turn = [Setting(data, ranks) for ranks in arguments.ranks for data in arguments.data]
    settings = list(islice(cycle(turn), arguments.runs))

    def unbroken(setting: Setting) -> tuple[Setting, Reference]:
        strategy = ["strategy=ddp", f"strategy.devices={setting.ranks}"] if setting.ranks > 1 else ["strategy=cpu"]
        overrides = [*reading[setting.data], *TINY, *strategy, *arguments.overrides]
        return setting, run_unbroken(overrides, scratch / f"unbroken_{setting.data}_{setting.ranks}")

    def broken(number: int, setting: Setting) -> Trial:
        return run_trial(number, setting, references[setting], scratch, arguments.seed)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        try:
            references = dict(pool.map(unbroken, dict.fromkeys(settings)))
        except Failed as error:
            sys.exit(f"An unbroken run failed: {error}")
        trials = list(pool.map(broken, range(len(settings)), settings))
    print(f"{markdown(trials)}\n\nThis took {(perf_counter() - began) / 60:.1f} minutes.")
    if faults := [trial.fault for trial in trials if trial.fault]:
        print("These runs are kept, beside the unbroken ones:", *faults, sep="\n")
        return 1
    shutil.rmtree(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
