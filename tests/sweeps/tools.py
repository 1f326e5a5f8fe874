"""Small real sweeps, and a loss that makes something happen in the middle of a job."""

import csv
import json
import os
import signal
import time
from pathlib import Path

import torch

from tests.running import TINY
from trainer.cli import main


def arguments(folder, *overrides):
    return ["-m", *TINY, f"hydra.sweep.dir={folder}", *overrides]


def sweep(folder, *overrides):
    return main(arguments(folder, *overrides))


def resume(folder, *overrides):
    return main(["task=resume", f"run={folder}", *overrides])


def eventful_sweep(folder):
    """Four jobs: the first is interrupted and resumed, the second is unbroken, and the last two diverge."""
    assert sweep(folder, "optimizer.lr=0.01,1e12", *tripwire(folder.parent / "flag", "SIGINT", "none")) == 130
    assert resume(folder) == 1


def results(folder):
    """The rows of results.csv, in the order of the jobs."""
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["job"]))


def column(folder, name):
    return [row[name] for row in results(folder)]


def job_folders(folder):
    return [folder / name for name in column(folder, "folder")]


def summary(run):
    return json.loads((run / "summary.json").read_text(encoding="utf-8"))


def tripwire(flag, *actions):
    """Overrides for one job for each action."""
    target = "loss._target_=tests.sweeps.tools.Tripwire"
    return ["loss=custom", target, f"+loss.flag='{flag}'", f"+loss.action={','.join(actions)}"]


class Tripwire(torch.nn.CrossEntropyLoss):
    """Acts in the eighth training step, which is in the second epoch, unless the file `flag` says that it has."""

    def __init__(self, flag, action):
        super().__init__()
        self.flag, self.action, self.steps = Path(flag), action, 0

    def forward(self, logits, labels):
        self.steps += logits.requires_grad
        if self.steps == 8 and self.action != "none" and not self.flag.exists():
            self.flag.touch()
            if self.action == "raise":
                raise KeyError("a bug of the user's")
            if self.action == "stop_sweep":
                os.kill(os.getppid(), signal.SIGTERM)
                deadline = time.monotonic() + 60
                while not signal.getsignal(signal.SIGTERM).__self__.received and time.monotonic() < deadline:
                    time.sleep(0.05)  # until the request has come back to this worker
            else:
                signal.raise_signal(signal.Signals[self.action])
        return super().forward(logits, labels)
