"""Reads and compares what runs leave in their folders."""

import json

import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.running import weights


def summary(folder):
    return json.loads((folder / "summary.json").read_text(encoding="utf-8"))


def checkpoint(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.pt", weights_only=True)


def distance(first, second):
    """The largest difference between the last weights of two runs."""
    ours, theirs = weights(first), weights(second)
    assert ours.keys() == theirs.keys()
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours)


def assert_same_run(folder, unbroken):
    """Bit for bit: the weights, their average, the optimizer, the best epoch and the scores."""
    for name, keys in (("last", ("step", "model", "ema")), ("best", ("step", "model", "score"))):
        ours, theirs = checkpoint(folder, name), checkpoint(unbroken, name)
        torch.testing.assert_close(*([each[key] for key in keys] for each in (ours, theirs)), rtol=0, atol=0)
    ours, theirs = checkpoint(folder), checkpoint(unbroken)
    torch.testing.assert_close(ours["optimizer"]["state"], theirs["optimizer"]["state"], rtol=0, atol=0)
    assert ours["scaler"] == theirs["scaler"]
    for key in ("status", "steps", "val", "test"):
        assert summary(folder)[key] == summary(unbroken)[key]


def shown_steps(folder, tag):
    """The steps of a curve, from the reader that TensorBoard's own Python server uses."""
    events = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
    return [point.step for point in events.Tensors(tag)]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}
