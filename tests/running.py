"""Small real runs through the shipped configs."""

import os
import runpy
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer

ROOT = Path(__file__).parent.parent
# 180 training samples, so an epoch is five batches of 32 and one of 20.
TINY = ("dataset.train_size=200", "dataset.test_size=50", "model=lenet", "loader.batch_size=32", "train.epochs=2")


def fit(folder, *overrides):
    return trainer.fit(trainer.compose([*TINY, f"hydra.run.dir={folder}", *overrides]))


def loaders(*overrides):
    return trainer.build_loaders(trainer.compose([*TINY, *overrides]))


def environment(**variables):
    """For a child process that runs this checkout and can import `tests.*`."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **variables}


def command(*arguments, cwd, timeout=180, **variables):
    return subprocess.run(
        [sys.executable, "-m", "trainer", *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )


def weights(folder, name="last"):
    return torch.load(Path(folder) / "checkpoints" / f"{name}.pt", weights_only=True)["model"]


def identical(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def scalars(folder):
    """Each tag's (step, value) pairs, from the real event files."""
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    curves = defaultdict(list)
    for tag in events.Tags()["scalars"]:
        curves[tag] = [(point.step, point.value) for point in events.Scalars(tag)]
    return curves


def write_data(file):
    """From integer arithmetic alone, so that its fingerprint is the same everywhere."""
    labels = np.arange(60) % 3
    images = (np.arange(60 * 36).reshape(60, 6, 6) ** 2 % 97).astype(np.uint8)
    images[np.arange(60), 2 * labels] += 120
    np.savez(file, x_train=images[:48], y_train=labels[:48], x_test=images[48:], y_test=labels[48:])


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["predict_onnx.py", *map(str, arguments)])
    runpy.run_path(ROOT / "examples" / "predict_onnx.py")
