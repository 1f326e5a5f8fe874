"""summary.json: what it holds, and the callback that writes it."""

import platform
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

import torch

from trainer import __version__
from trainer.callbacks.cautions import cautions
from trainer.callbacks.diagnoser import Diagnoser
from trainer.callbacks.diagnosis import Diagnosis
from trainer.callbacks.next_steps import next_steps
from trainer.engine.callback import Callback, Metrics
from trainer.engine.progress import Progress
from trainer.engine.run import Run
from trainer.engine.timing import Throughput, in_order
from trainer.host import total_memory, usable_cores
from trainer.objectives import Evaluation, Objective
from trainer.reporting.scores import STEERED
from trainer.runs.folder import RunFolder

Status = Literal["finished", "interrupted", "failed"]


@dataclass
class Record:
    """What a run has found so far, from which a summary of the same shape can be written wherever it stops."""

    run_dir: Path
    objective: Objective
    progress: Progress = field(default_factory=Progress)
    classes: list[str] = field(default_factory=list)
    train_samples: int | None = None
    val: Evaluation | None = None
    test: Evaluation | None = None
    last: Evaluation | None = None  # the last epoch's validation, if there was a choice of epochs and no test
    is_steered: bool = False  # whether validation steered the training in a way that flatters its last score
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # further sections, as they are

    def summary(self, status: Status, error: str | None = None) -> dict[str, Any]:
        progress = self.progress
        throughput = Throughput.of(progress.seconds, progress.samples, progress.step)
        speed = asdict(throughput) if throughput else (self.facts.get("features") or {}).get("throughput")
        return {
            "status": status,
            "error": error,
            "headline": self._headline(),
            "run_dir": str(self.run_dir),
            "steps": progress.step,
            "classes": self.classes,
            "train": {"samples": self.train_samples},
            "val": scores(self.val, self.objective),
            "test": scores(self.test, self.objective),
            "throughput": speed or dict.fromkeys(each.name for each in fields(Throughput)),
            "seconds": in_order(progress.seconds),
            "diagnosis": asdict(self.diagnosis),
            "warnings": self.warnings,
            **self.facts,
            "versions": versions(),
            "hardware": _hardware(),
        }

    def _headline(self) -> dict[str, Any]:
        """Return the scores that chose no epoch, penalty or calibration. The method says if they steered training."""
        if self.test:
            return {"split": "test", "method": "test split", **scores(self.test, self.objective)}
        if not self.val:
            return {"split": None, "method": None, **scores(None, self.objective)}
        val, method = (self.last, "last epoch") if self.last else (self.val, "validation")
        if val.cross_fitted:
            val, method = val.cross_fitted, f"{method}, cross-fitted"
        if self.is_steered:
            method += f", {STEERED}"
        return {"split": "val", "method": method, **scores(val, self.objective)}


class Summary(Callback):
    def __init__(self, record: Record, diagnoser: Diagnoser) -> None:
        self._record, self._diagnoser = record, diagnoser

    def on_start(self, run: Run) -> None:
        if run.is_resumed:
            # From here on, a kill must not leave the summary of the earlier, shorter run.
            RunFolder(run.folder).write_summary(self._record.summary("interrupted"))

    def on_end(self, run: Run, metrics: Metrics) -> None:
        record, reason = self._record, run.progress.stop_reason
        record.val, record.test, record.diagnosis = run.val, run.test, self._diagnoser.diagnosis(run.progress)
        # Patience and plateaus act once a score has fallen back. An accuracy moves in jumps, and has lost its luck by
        # then. A smooth score, such as a loss, is still near its best, and a user's callback may stop at the very top.
        is_callback = reason and run.progress.stale_epochs != run.config.train.patience
        if run.step and (is_callback or run.config.train.monitor != "accuracy"):
            record.is_steered = bool(reason or run.learner.rates.needs_scores)
        record.facts |= {"stopped_early": reason is not None, "stop_reason": reason, "cautions": list(cautions(run))}
        record.facts["next_steps"] = [step._asdict() for step in next_steps(run)]
        if run.config.trial:  # whose scores call for no advice
            record.facts |= {"cautions": [], "next_steps": []}
        RunFolder(run.folder).write_summary(record.summary("finished"))

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        if error:  # the session writes that summary, once it has put the error into plain words
            self._record.diagnosis = self._diagnoser.diagnosis(run.progress)


def scores(evaluation: Evaluation | None, objective: Objective) -> dict[str, Any]:
    if evaluation is None:
        return dict.fromkeys((*objective.scores, "loss", "samples")) | objective.summary(None)
    return {**evaluation.finite_scores, "samples": evaluation.samples, **objective.summary(evaluation)}


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"trainer": __version__, "python": platform.python_version()}
    for package in ("torch", "torchvision", "timm", "numpy", "llvmlite", "numba", "hydra-core"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = None
    return {**found, "cuda": torch.version.cuda}


def _hardware() -> dict[str, Any]:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return {
        "platform": platform.platform(),
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(total_memory() / 1e9, 1),
        "gpus": [torch.cuda.get_device_name(index) for index in gpus],
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8", errors="replace").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
