"""Adds up the results and the timings of steps, over all ranks, until they are logged."""

from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch

from trainer.engine.learner import Learner
from trainer.engine.progress import Meter, Progress, Tally
from trainer.engine.timing import TRAINING, ForwardTimer, Lap, Phase, Stopwatch, Throughput, hidden_wait, totals
from trainer.objectives import Objective
from trainer.strategies.replica import replica_in

MEGABYTE = 1e6


@dataclass(frozen=True)
class Interval:
    """The steps since the last logging point, over all ranks."""

    step: int  # the last of them, counted from 1
    steps: int
    tally: Tally
    rate: float
    grad_norm: float | None
    seconds: dict[Phase, float]
    laps: Sequence[list[Lap]]  # for each rank, in the order they happened
    forward_seconds: Sequence[float]  # for each rank, measured only where there are several

    @property
    def throughput(self) -> Throughput | None:
        return Throughput.of(self.seconds, self.tally.samples, self.steps)


class Accountant:
    """Keeps `progress` up to date with what the meter and the stopwatch have seen."""

    def __init__(self, learner: Learner, objective: Objective, progress: Progress, stopwatch: Stopwatch) -> None:
        self.meter, self.lap = Meter(objective), stopwatch.lap
        self._learner, self._progress, self._stopwatch = learner, progress, stopwatch
        self._headline, self._strategy, self._process = objective.headline, learner.strategy, psutil.Process()
        self._logged_step = progress.step
        self._unlogged_laps: list[Lap] = []
        has_peers = self._strategy.world.ranks > 1
        self._forward_timer = ForwardTimer(replica_in(learner.wrapped), self._strategy.device) if has_peers else None

    def book_time(self) -> None:
        """Bring the time in `progress` up to the last lap."""
        laps = self._stopwatch.read()
        self._progress.add_time(laps)
        self._unlogged_laps += laps

    def close_interval(self) -> Interval | None:
        """Return the steps since the last call, or None if there were none. Every rank must call this."""
        progress, learner = self._progress, self._learner
        steps, self._logged_step = progress.step - self._logged_step, progress.step
        if not steps:
            return None
        self.lap("compute")
        self.book_time()
        own = self.meter.read(), self._unlogged_laps, self._forward_timer.read() if self._forward_timer else 0.0
        tallies, laps, forwards = zip(*self._strategy.gather(own), strict=True)
        tally, self._unlogged_laps = sum(tallies, Tally()), []
        progress.samples += tally.samples
        progress.epoch_tally += tally
        norm = None if learner.grad_norm is None else float(learner.grad_norm)
        correction = hidden_wait(laps)
        progress.add_time(correction)
        return Interval(progress.step, steps, tally, learner.rate, norm, totals(laps[0] + correction), laps, forwards)

    def training_metrics(self, tally: Tally) -> dict[str, float]:
        return {"train/loss": tally.loss, f"train/{self._headline}": tally.score, "train/lr": self._learner.rate}

    def interval_metrics(self, interval: Interval) -> dict[str, float]:
        metrics, device = self.training_metrics(interval.tally), self._strategy.device
        if interval.grad_norm is not None:
            metrics["train/grad_norm"] = interval.grad_norm
        if speed := interval.throughput:
            metrics |= {f"throughput/{name}": value for name, value in vars(speed).items()}
        metrics |= {f"time/{phase}_ms": 1000 * interval.seconds.get(phase, 0.0) / interval.steps for phase in TRAINING}
        metrics["memory/resident_mb"] = self._process.memory_info().rss / MEGABYTE
        if device.type == "cuda":
            metrics["memory/gpu_peak_mb"] = torch.cuda.max_memory_allocated(device) / MEGABYTE
            metrics["memory/gpu_reserved_mb"] = torch.cuda.memory_reserved(device) / MEGABYTE
        return metrics
