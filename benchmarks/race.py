"""Run one job: start every contender, tune each alone, then let them take turns."""

import math
import os
import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.data import Sources
from benchmarks.jobs import CORES, S3_DELAY_SECONDS, Contender, Job
from benchmarks.process import Unavailable, Worker, busy_process
from benchmarks.workload import Workload
from tests.s3_server import Front, find_rclone, serving_s3

Record = dict[str, Any]

# Of a window, the share that a contender gets for trying one setting.
TRIAL_SHARE = 1 / 3


class Race:
    def __init__(self, job: Job, scratch: Path, say: Callable[[str], None]) -> None:
        self.job, self.scratch, self.say = job, scratch, say
        self.workers: dict[str, Worker] = {}
        self.fronts: dict[str, Front] = {}
        self.delivered: Counter[str] = Counter()
        self.records: dict[str, Record] = {
            contender.name: {"role": contender.role, "note": contender.note, "status": "ok", "rates": []}
            for contender in job.contenders
        }

    def workload(self, contender: Contender) -> Workload:
        job = self.job
        return Workload(job.data, job.images * contender.size, job.batch_size, job.model, str(self.scratch), job.device)

    def running(self) -> list[Contender]:
        return [contender for contender in self.job.contenders if contender.name in self.workers]

    def hold(self, stack: ExitStack, peers: Path, logs: Path, rounds: int) -> None:
        if self.job.data == "shards":
            self.serve(stack)
        self.launch(stack, peers, logs)
        if self.job.busy:
            stack.enter_context(busy_process())
        self.tune()
        for number in range(rounds):
            self.say(f"  round {number + 1} of {rounds}")
            self.round(number)
        if self.fronts:
            self.record_traffic()
        if self.job.reports_memory:
            self.record_memory()

    def serve(self, stack: ExitStack) -> None:
        """Each contender reaches the S3 server through a front of its own, which counts what it fetches."""
        server = stack.enter_context(serving_s3(self.scratch, S3_DELAY_SECONDS))
        self.fronts = {contender.name: server.another() for contender in self.job.contenders}

    def skip(self, reason: str) -> None:
        self.say(f"  skipped: {reason}")
        for record in self.records.values():
            record.update(status="missing", error=reason)

    def launch(self, stack: ExitStack, peers: Path, logs: Path) -> None:
        """Import the libraries side by side, which is the one part that is not timed."""
        for contender in self.job.contenders:
            cache = self.scratch / "caches" / (contender.shares_cache_of or contender.name)
            cache.mkdir(parents=True, exist_ok=True)
            environment = {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": str(cache), **contender.variables}
            if self.fronts:
                environment |= self.fronts[contender.name].environment
            if self.job.device == "cpu":
                environment["CUDA_VISIBLE_DEVICES"] = "-1"
            command: list[str | Path] = [interpreter(contender.environment, peers), "-m", "benchmarks.worker"]
            worker = Worker(command, logs / f"{self.job.name}-{contender.name}.log", environment)
            self.workers[contender.name] = stack.enter_context(closing(worker))
            checkout = self.job.baseline if contender.from_baseline else None
            worker.send(package=contender.package, start=contender.start, checkout=checkout)
        for contender in self.running():
            with self._attempt(contender) as (worker, record):
                record.update(worker.receive())

    def tune(self) -> None:
        for contender in self.running():
            with self._attempt(contender) as (worker, record):
                reply, seconds = worker.ask(
                    workload=asdict(self.workload(contender)),
                    choices=contender.choices,
                    seconds=self.job.window_seconds * TRIAL_SHARE,
                )
                record.update(reply)
                if contender.shares_cache_of in self.records:
                    record["first_batch_seconds"] = None
                self.say(f"  {contender.name}: ready after {seconds:.1f} s")
        for front in self.fronts.values():
            front.counts()  # which start again from zero

    def round(self, number: int) -> None:
        # Going back and forth keeps a machine that drifts from favouring whoever comes first.
        for contender in self.running()[:: -1 if number % 2 else 1]:
            with self._attempt(contender) as (worker, record):
                window, awake = worker.ask(seconds=self.job.window_seconds)
                record["rates"].append(window["images"] / (window["seconds"] or awake))
                self.delivered[contender.name] += window["images"]

    def record_traffic(self) -> None:
        """Much less than an image's size would show that a cache or a buffer was raced, and not the streaming."""
        for contender in self.running():
            workload, name = self.workload(contender), contender.name
            stored = sum(path.stat().st_size for path in workload.shards()) / workload.images
            self.records[name]["fetched"] = self.fronts[name].counts()["bytes"] / (stored * self.delivered[name])

    def record_memory(self) -> None:
        for contender in self.running():
            workload = self.workload(contender)
            data = 0 if workload.data == "shards" else workload.images * math.prod(workload.shape)
            self.records[contender.name]["bytes"] = {"data": data, **self.workers[contender.name].memory()}

    @contextmanager
    def _attempt(self, contender: Contender) -> Iterator[tuple[Worker, Record]]:
        """Record why a contender dropped out, and go on without it."""
        record = self.records[contender.name]
        try:
            yield self.workers[contender.name], record
        except Unavailable as reason:
            record.update(status=reason.status, error=str(reason), rates=[])
            self.workers.pop(contender.name).close()
            self.say(f"  {contender.name}: {reason.status}, {reason}")


def run(job: Job, sources: Sources, peers: Path, logs: Path, rounds: int, say: Callable[[str], None]) -> Record:
    with TemporaryDirectory(prefix="benchmarks-") as scratch, ExitStack() as stack:
        race = Race(job, Path(scratch), say)
        workloads = dict.fromkeys(map(race.workload, job.contenders))
        source = sources.describe(next(iter(workloads)))
        say(f"{job.name}: {job.description}; {source}")
        if job.data == "shards" and not find_rclone():
            race.skip("rclone, which serves the shards, is not on the PATH")
        else:
            for workload in workloads:
                sources.write(workload, for_peers=any(contender.role != "ours" for contender in job.contenders))
            race.hold(stack, peers, logs, rounds)
    return {
        "description": f"{job.description}; {job.images:,} images, batch {job.batch_size:,}; {source}",
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine() + ("" if job.device == "cpu" else f"; on {job.device}"),
        "rounds": rounds,
        "contenders": race.records,
        "targets": [asdict(target) for target in job.targets],
    }


def interpreter(environment: str | None, peers: Path) -> Path:
    """The peer's own environment if it is there, else this one, which may have the peer too."""
    if environment:
        python = peers / environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if python.exists():
            return python.absolute()
    return Path(sys.executable)


def machine() -> str:
    return f"{processor()}, {CORES} cores, {platform.system()}, Python {platform.python_version()}"


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
