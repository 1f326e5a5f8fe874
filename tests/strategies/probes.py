"""A model and a transform that record what happens to them, and meet a mishap on cue."""

import json
import os
import random
import signal
import time
from pathlib import Path

import torch
from torch import nn

from trainer.models.speednet import SpeedNet

NET = ("model=custom", "model._target_=tests.strategies.probes.Net")
# Everything that a resume could lose. With tests.running.TINY it takes 12 steps, 6 an epoch.
EVERYTHING = (
    *NET,
    *("+model.batchnorm=true", "+model.noisy=true", "optimizer=adamw", "train.ema_decay=0.9", "train.threads=1"),
    *("+transform.train.jitter._target_=tests.strategies.probes.Jitter", "loader.num_workers=1"),
    *("train.checkpoint_every=4", "train.log_every=1"),
)


def cue(folder, action="nothing", batch=0, rank=0):
    """The environment in which `rank` meets `action` in its `batch`-th training batch, and notes go to `folder`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    return {"PROBE": json.dumps({"folder": str(folder), "action": action, "batch": batch, "rank": rank})}


def journal(folder, rank=0):
    """What the model noted of each training batch."""
    lines = (Path(folder) / f"journal-{rank}").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class Net(nn.Module):
    def __init__(self, num_classes, batchnorm=False, noisy=False, unused=False):
        super().__init__()
        norm2d, norm1d = (nn.BatchNorm2d, nn.BatchNorm1d) if batchnorm else (nn.Identity, nn.Identity)
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 4, 4, 4), norm2d(4), nn.Tanh(), nn.AvgPool2d(4), nn.Flatten()),
            *(nn.Linear(16, 16), norm1d(16), nn.Tanh(), nn.Dropout(0.2 * noisy)),
        )
        self.head = nn.Linear(16, num_classes)
        self.spare = nn.Linear(1, 1) if unused else None
        self.noisy, self.batches = noisy, 0

    def forward(self, images):
        features = self.body(images)
        if self.training and self.noisy:
            features = features * features.new_tensor([[random.uniform(0.9, 1.1)] for _ in images])
        if self.training and "PROBE" in os.environ:
            self._probe(images, **json.loads(os.environ["PROBE"]))
        return self.head(features)

    def _probe(self, images, folder, action, batch, rank):
        self.batches += 1
        own_rank, gradient = int(os.environ.get("RANK", "0")), self.head.weight.grad
        note = {"size": len(images), "sum": float(images.sum()), "pid": os.getpid()}
        note["gradient"] = None if gradient is None else float(gradient.abs().sum())
        with (Path(folder) / f"journal-{own_rank}").open("a", encoding="utf-8") as file:
            file.write(json.dumps(note) + "\n")
        met = Path(folder) / "met"  # once only, even if the process is restarted
        if (self.batches, own_rank) == (batch, rank) and not met.exists():
            met.touch()
            _meet(action, Path(folder))


class ProbedSpeedNet(SpeedNet):
    batches = 0

    def forward(self, images):
        if self.training and "PROBE" in os.environ:
            Net._probe(self, images, **json.loads(os.environ["PROBE"]))
        return super().forward(images)


def _meet(action, folder):
    if action == "pause":
        wait_until((folder / "go").exists)
    elif action == "memory":
        torch.empty(2**60, dtype=torch.uint8)
    elif action == "bug":
        raise ZeroDivisionError("a bug in the model")
    else:
        signal.raise_signal(getattr(signal, action))


class Jitter(nn.Module):
    """Draws from the global generator, so the loader runs it in worker processes."""

    def forward(self, image):
        return image.roll(int(torch.randint(-2, 3, ())), -1)
