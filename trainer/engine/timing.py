"""Gives every second of a run to one phase, without making a GPU wait."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import torch

Phase = Literal["startup", "data_wait", "compute", "logging", "evaluation", "checkpoints"]
Lap = tuple[Phase, float]

# The wall time of the training passes, over which throughput is taken.
TRAINING: tuple[Phase, ...] = ("data_wait", "compute", "logging")


@dataclass(frozen=True)
class Throughput:
    samples_per_sec: float
    data_wait_fraction: float
    step_ms: float

    @classmethod
    def of(cls, seconds: dict[Phase, float], samples: int, steps: int) -> "Throughput | None":
        training = sum(seconds.get(phase, 0.0) for phase in TRAINING)
        if not (steps and training):
            return None
        return cls(samples / training, seconds.get("data_wait", 0.0) / training, 1000 * training / steps)


def totals(laps: list[Lap]) -> dict[Phase, float]:
    seconds: dict[Phase, float] = defaultdict(float)
    for phase, duration in laps:
        seconds[phase] += duration
    return dict(seconds)


class Stopwatch:
    def __init__(self) -> None:
        self._last = time.perf_counter()
        self._laps: list[Lap] = []

    def lap(self, phase: Phase) -> None:
        """Give the time since the last lap to `phase`."""
        now = time.perf_counter()
        self._laps.append((phase, now - self._last))
        self._last = now

    def read(self) -> list[Lap]:
        """The laps since the last reading."""
        laps, self._laps = self._laps, []
        return laps


class CudaStopwatch(Stopwatch):
    """The host runs ahead of a GPU, so laps are events on its stream, and only `read` waits for them."""

    def __init__(self) -> None:
        self._start = self._mark()
        self._marks: list[tuple[Phase, torch.cuda.Event]] = []

    def lap(self, phase: Phase) -> None:
        self._marks.append((phase, self._mark()))

    def read(self) -> list[Lap]:
        laps = []
        for phase, mark in self._marks:
            mark.synchronize()
            laps.append((phase, self._start.elapsed_time(mark) / 1000))
            self._start = mark
        self._marks = []
        return laps

    @staticmethod
    def _mark() -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def stopwatch_for(device: torch.device) -> Stopwatch:
    return CudaStopwatch() if device.type == "cuda" else Stopwatch()
