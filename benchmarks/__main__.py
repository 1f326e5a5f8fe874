"""Time each job beside the installed peers and its limit."""

import argparse
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import race, report
from benchmarks.data import Sources
from benchmarks.jobs import JOBS, Job
from trainer.errors import UserError, did_you_mean


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    add("--cifar", type=Path, metavar="ROOT", help="where CIFAR-10 is (default: generated images of its shape)")
    add("--photos", type=Path, metavar="FOLDER", help="a folder of JPEG files (default: generated ones)")
    add("--peers", type=Path, metavar="DIR", default=".venv-peers", help="where install_peers.sh put the peers")
    add("--baseline", type=Path, metavar="DIR", help="an older checkout of this project, to race as `released`")
    add("--only", metavar="NAME,...", help="run just these contenders, such as ours,stock,limit")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="cuda leaves out the peers that are not plain PyTorch")
    add("--rounds", type=int, metavar="N", default=5, help="turns that each contender takes (default: %(default)s)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        default="outputs/benchmarks",
        help="a job replaces its own earlier results here and keeps the others (default: %(default)s)",
    )
    return parser


def select(names: Sequence[str], only: str | None, device: str = "cpu", baseline: Path | None = None) -> list[Job]:
    _require_known("job", names, list(JOBS))
    jobs = [_with_baseline(JOBS[name], baseline) for name in dict.fromkeys(names or JOBS)]
    if device != "cpu":
        jobs = [
            replace(job, device=device, contenders=tuple(entry for entry in job.contenders if not entry.environment))
            for job in jobs
        ]
    if only is None:
        return jobs
    wanted = [name.strip() for name in only.split(",")]
    _require_known("contender", wanted, list(dict.fromkeys(entry.name for job in jobs for entry in job.contenders)))
    jobs = [replace(job, contenders=tuple(entry for entry in job.contenders if entry.name in wanted)) for job in jobs]
    return [job for job in jobs if job.contenders]


def _with_baseline(job: Job, baseline: Path | None) -> Job:
    if baseline is None:
        return replace(job, contenders=tuple(entry for entry in job.contenders if not entry.from_baseline))
    # Otherwise the installed package would be imported, and race against itself.
    if not (baseline / "trainer" / "__init__.py").is_file():
        raise UserError(f"--baseline names {baseline}, which has no trainer package. Name the root of a checkout.")
    return replace(job, baseline=str(baseline.resolve()))


def _require_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"There is no {kind} {name!r}.{did_you_mean(name, known)} Choose from {', '.join(known)}.")


def run(arguments: argparse.Namespace) -> int:
    jobs = select(arguments.jobs, arguments.only, arguments.device, arguments.baseline)
    if arguments.rounds < 1:
        raise UserError(f"--rounds is {arguments.rounds}. Make it 1 or more.")
    for option, folder in [("--cifar", arguments.cifar), ("--photos", arguments.photos)]:
        if folder and not folder.is_dir():
            raise UserError(f"{option} names {folder}, which is not a folder. Leave it out to use generated data.")
    logs = arguments.out / "logs"
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {arguments.out}: {error.strerror}. Choose another --out.") from error
    results = report.load(arguments.out)

    sources, say = Sources(arguments.cifar, arguments.photos), partial(print, file=sys.stderr)
    for job in jobs:
        results[job.name] = race.run(job, sources, arguments.peers, logs, arguments.rounds, say)
        report.save(arguments.out, {name: results[name] for name in JOBS if name in results})
    print(report.markdown({job.name: results[job.name] for job in jobs}))
    say(f"The results and each contender's log are in {arguments.out}.")
    return int(any(entry["status"] == "failed" for job in jobs for entry in results[job.name]["contenders"].values()))


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return run(parser().parse_intermixed_args(argv))
    except UserError as error:
        print(error, file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    # Leave through the clean-up, or the frozen contenders would stay behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
