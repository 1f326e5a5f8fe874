"""Run all the CUDA code within eight minutes: the tests, the benchmarks and the record recipe. Write one report."""

import argparse
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from time import perf_counter

import psutil
import torch

from benchmarks.race import machine
from benchmarks.report import table

ROOT = Path(__file__).parents[1]
BUDGET_SECONDS = 465
LOG_LINES = 15
PYTEST = (
    *("pytest", "-m", "gpu", "-q", "-rfEs", "--continue-on-collection-errors"),
    *("-p", "no:cacheprovider", "-p", "benchmarks.gpu_tests"),
)


@dataclass(frozen=True)
class Stage:
    name: str
    arguments: Sequence[str]  # of python -m
    share: float  # of the time that is left
    findings: Callable[[], str] | None = None  # as Markdown; without it, the end of the output


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    seconds: float
    text: str


def stages(out: Path, cifar: Path | None) -> list[Stage]:
    tests = [*PYTEST, *_files_with_gpu_tests()]
    race = ["benchmarks", "augment", "lenet", "--device=cuda", "--only=ours,stock,limit,limit-1", "--rounds=3"]
    race += [f"--out={out / 'benchmarks'}", *([f"--cifar={cifar}"] if cifar else [])]
    data = [f"dataset.root={cifar}"] if cifar else ["dataset=shapes", "dataset.train_size=50000"]
    # Jobs of one process: the first pays for choosing kernels, and the others are warm.
    recipe = ["trainer", "-m", "experiment=cifar10_94", *data, "dataset.download=false", "seed=0,1,2"]
    return [
        Stage("tests", tests, 0.35),
        Stage("benchmarks", race, 0.45, lambda: (out / "benchmarks" / "results.md").read_text(encoding="utf-8")),
        Stage("cifar10_94", [*recipe, f"hydra.sweep.dir={out / 'recipe'}"], 1, lambda: runs_table(out / "recipe")),
    ]


def _files_with_gpu_tests() -> list[str]:
    """Return the files that hold a GPU test, as importing all the others would take time from those."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file) for file in files if b"pytest.mark.gpu" in file.read_bytes()]


def runs_table(sweep: Path) -> str:
    rows = []
    for file in sorted(sweep.glob("*/summary.json")):
        run = json.loads(file.read_bytes())
        training = run["steps"] * run["throughput"]["step_ms"] / 1000
        times = training, run["seconds"]["startup"], sum(run["seconds"].values())
        rows.append(
            [run["dataset"]["name"], str(run["seed"]), f"{run['test']['accuracy']:.2%}", *map("{:.2f}".format, times)]
        )
    return table(["Data", "Seed", "Test accuracy", "Training (s)", "Start-up (s)", "Whole run (s)"], rows)


def run_stage(stage: Stage, seconds: float, log: Path) -> Outcome:
    started = perf_counter()
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with log.open("wb") as output:
        command, environment = [sys.executable, "-m", *stage.arguments], {**os.environ, "PYTHONPATH": path}
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT)
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except psutil.TimeoutExpired:
            status = "out of time"
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
    end = "\n".join(log.read_text(encoding="utf-8", errors="replace").splitlines()[-LOG_LINES:])
    text = stage.findings() if stage.findings and status == "passed" else textwrap.indent(end, "    ")
    return Outcome(stage.name, status, perf_counter() - started, text)


def check(planned: Sequence[Stage], out: Path, about: str, budget: float = BUDGET_SECONDS) -> bool:
    """A stage that fails or overruns leaves the others their turn."""
    deadline, outcomes = perf_counter() + budget, []
    for stage in planned:
        print(f"Running {stage.name}", file=sys.stderr)
        outcomes.append(run_stage(stage, stage.share * max(0, deadline - perf_counter()), out / f"{stage.name}.log"))
    overview = table(["Stage", "Result", "Seconds"], [[one.name, one.status, f"{one.seconds:.0f}"] for one in outcomes])
    report = "\n\n".join(["# GPU check", about, overview, *(f"## {one.name}\n\n{one.text}" for one in outcomes)])
    (out / "report.md").write_text(report + "\n", encoding="utf-8")
    print(f"{overview}\n\nThe report is {out / 'report.md'}, and each stage's output lies beside it.")
    return all(outcome.status == "passed" for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--cifar", type=Path, metavar="ROOT", help="where CIFAR-10 is (default: generated images)")
    parser.add_argument("--out", type=Path, metavar="DIR", default="outputs", help="where the report's folder goes")
    arguments = parser.parse_args()
    if arguments.cifar and not arguments.cifar.is_dir():
        parser.error(f"--cifar names {arguments.cifar}, which is not a folder. Leave it out to use generated images.")
    if not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA GPU, so nothing was checked. Run this where one is.")
    out = arguments.out.absolute() / datetime.now().strftime("%Y-%m-%d_%H-%M-%S_gpu-check")
    try:
        out.mkdir(parents=True)
    except OSError as error:
        parser.error(f"Cannot make {out}: {error.strerror}. Choose another --out.")
    about = f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}, torch {torch.__version__}; {machine()}."
    return int(not check(stages(out, arguments.cifar and arguments.cifar.absolute()), out, about))


if __name__ == "__main__":
    sys.exit(main())
