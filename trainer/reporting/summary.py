"""What summary.json holds."""

import math
import platform
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

import psutil
import torch

from trainer import __version__
from trainer.engine.evaluation import Evaluation
from trainer.engine.progress import Progress
from trainer.engine.timing import Throughput, in_order
from trainer.host import usable_cores
from trainer.reporting.diagnosis import Diagnosis

Status = Literal["finished", "interrupted", "failed"]
SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "loss", "majority_baseline")


@dataclass
class Record:
    """Filled in as the run goes, so that a summary of the same shape can be written wherever it stops."""

    run_dir: Path
    progress: Progress = field(default_factory=Progress)
    classes: list[str] = field(default_factory=list)
    train_samples: int | None = None
    val: Evaluation | None = None
    test: Evaluation | None = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # further sections, as they are

    def summary(self, status: Status, error: str | None = None) -> dict[str, Any]:
        progress = self.progress
        throughput = Throughput.of(progress.seconds, progress.samples, progress.step)
        return {
            "status": status,
            "error": error,
            "run_dir": str(self.run_dir),
            "steps": progress.step,
            "classes": self.classes,
            "train": {"samples": self.train_samples},
            "val": scores(self.val, self.classes),
            "test": scores(self.test, self.classes),
            "throughput": asdict(throughput) if throughput else dict.fromkeys(each.name for each in fields(Throughput)),
            "seconds": in_order(progress.seconds),
            "diagnosis": asdict(self.diagnosis),
            "warnings": self.warnings,
            **self.facts,
            "versions": _versions(),
            "hardware": _hardware(),
        }


def scores(evaluation: Evaluation | None, classes: list[str]) -> dict[str, Any]:
    if evaluation is None:
        return dict.fromkeys((*SCORES, "samples", "per_class_accuracy", "per_class_samples"))
    return {
        **{name: _number(getattr(evaluation, name)) for name in SCORES},
        "samples": evaluation.samples,
        "per_class_accuracy": dict(zip(classes, map(_number, evaluation.per_class_accuracy), strict=True)),
        "per_class_samples": dict(zip(classes, evaluation.class_counts.tolist(), strict=True)),
    }


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {"trainer": __version__, "python": platform.python_version()}
    for package in ("torch", "torchvision", "numpy", "llvmlite", "numba", "hydra-core"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = None
    return {**versions, "cuda": torch.version.cuda}


def _hardware() -> dict[str, Any]:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return {
        "platform": platform.platform(),
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpus": [torch.cuda.get_device_name(index) for index in gpus],
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8", errors="replace").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
