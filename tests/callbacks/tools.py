"""Runs with callbacks, and ways to interrupt and resume them."""

import csv
import signal

import pytest

import trainer
from tests.strategies.processes import resuming, training
from tests.strategies.results import checkpoint


class Interrupt(trainer.Callback):
    """Ctrl-C, on the last rank."""

    def __init__(self, step):
        self.step = step

    def on_step_end(self, run):
        if run.step == self.step and is_last_rank(run):
            signal.raise_signal(signal.SIGINT)


def is_last_rank(run):
    world = run.learner.strategy.world
    return world.rank == world.ranks - 1


def callback(kind, **arguments):
    arguments = {"_target_": f"{kind.__module__}.{kind.__name__}", **arguments}
    return [f"+callbacks.{kind.__name__.lower()}.{key}={value}" for key, value in arguments.items()]


def fit_with(folder, *overrides, **parts):
    return trainer.fit(trainer.compose(training(folder, *overrides)), **parts)


def interrupt(folder, *overrides, step=8, **parts):
    """By default in the middle of the second epoch."""
    with pytest.raises(trainer.Interrupted):
        fit_with(folder, *overrides, *callback(Interrupt, step=step), **parts)
    assert checkpoint(folder)["step"] == step


def resume(folder, *overrides, **parts):
    return trainer.fit(trainer.compose(resuming(folder, *overrides)), **parts)


def table(folder):
    """metrics.csv by column, without the timings."""
    rows = list(csv.DictReader((folder / "metrics.csv").read_text(encoding="utf-8").splitlines()))
    return {tag: [row[tag] for row in rows] for tag in rows[0] if not tag.startswith("throughput/")}
