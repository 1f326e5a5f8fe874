"""Gives every second of a run to one phase, without making a CUDA GPU wait."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
from torch import nn

Phase = Literal[
    "startup",
    "feature_wait",
    "features",
    "head",
    "data_wait",
    "transfer",
    "compute",
    "logging",
    "evaluation",
    "checkpoints",
]
Lap = tuple[Phase, float]

# The wall time of the training passes, over which throughput is taken.
TRAINING: tuple[Phase, ...] = ("data_wait", "transfer", "compute", "logging")
PRECOMPUTING: tuple[Phase, ...] = ("feature_wait", "features", "head")


def in_order(seconds: dict[Phase, float]) -> dict[Phase, float]:
    """Return the seconds of every phase in order, leaving out the optional ones that the run did not have."""
    return {
        phase: seconds.get(phase, 0.0) for phase in get_args(Phase) if phase in seconds or phase not in PRECOMPUTING
    }


def training_seconds(seconds: dict[Phase, float]) -> float:
    return sum(seconds.get(phase, 0.0) for phase in TRAINING)


@dataclass(frozen=True)
class Throughput:
    samples_per_sec: float
    data_wait_fraction: float
    step_ms: float

    @classmethod
    def of(cls, seconds: dict[Phase, float], samples: int, steps: int) -> "Throughput | None":
        training = training_seconds(seconds)
        if not (steps and training):
            return None
        return cls(samples / training, seconds.get("data_wait", 0.0) / training, 1000 * training / steps)


def totals(laps: list[Lap]) -> dict[Phase, float]:
    """Add up the laps of each phase."""
    seconds: dict[Phase, float] = defaultdict(float)
    for phase, duration in laps:
        seconds[phase] += duration
    return dict(seconds)


def waits(laps: list[Lap]) -> list[float]:
    """Return how long each batch was waited for."""
    return [duration for phase, duration in laps if phase == "data_wait"]


def hidden_wait(laps_by_rank: Sequence[list[Lap]]) -> list[Lap]:
    """Return laps that move the first rank's wait for other ranks' batches from compute to data_wait.

    While another rank waits for a batch, the first waits for that rank's gradients, which looks like compute.
    """
    if len(laps_by_rank) == 1:
        return []
    hidden = sum(max(batch) - batch[0] for batch in zip(*map(waits, laps_by_rank), strict=True))
    hidden = min(hidden, totals(laps_by_rank[0])["compute"])
    return [("data_wait", hidden), ("compute", -hidden)]


class Stopwatch:
    """Records laps by the host's clock."""

    def __init__(self, since: float | None = None) -> None:
        self._last = time.perf_counter() if since is None else since
        self._laps: list[Lap] = []

    def lap(self, phase: Phase) -> None:
        """Give the time since the last lap to `phase`."""
        now = time.perf_counter()
        self._laps.append((phase, now - self._last))
        self._last = now

    def read(self) -> list[Lap]:
        """Return the laps since the last reading."""
        laps, self._laps = self._laps, []
        return laps


class CudaStopwatch(Stopwatch):
    """Records laps as events on the GPU's stream, so that only `read` waits for the GPU."""

    def __init__(self) -> None:
        self._stream = torch.cuda.current_stream()
        self._spare: list[torch.cuda.Event] = []
        self._marks: list[tuple[Phase, torch.cuda.Event]] = []
        self._start = self._mark()

    def lap(self, phase: Phase) -> None:
        self._marks.append((phase, self._mark()))

    def read(self) -> list[Lap]:
        if self._marks:
            self._marks[-1][1].synchronize()
        laps = []
        for phase, mark in self._marks:
            laps.append((phase, self._start.elapsed_time(mark) / 1000))
            self._spare.append(self._start)
            self._start = mark
        self._marks = []
        return laps

    def _mark(self) -> torch.cuda.Event:
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event


class WaitingStopwatch(Stopwatch):
    """Waits for the device at each lap, for one without dependable events, such as MPS.

    By the host's clock alone, the model's time would go to whichever phase next has to wait for the device.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def lap(self, phase: Phase) -> None:
        wait_for(self._device)
        super().lap(phase)


def stopwatch_for(device: torch.device) -> Stopwatch:
    if device.type == "cuda":
        return CudaStopwatch()
    return Stopwatch() if device.type == "cpu" else WaitingStopwatch(device)


def wait_for(device: torch.device) -> None:
    """Block until the device has done what was queued on it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type != "cpu":
        torch.get_device_module(device).synchronize()


class Timed(NamedTuple):
    """The totals of some timed calls."""

    calls: int
    samples: int
    seconds: float


def time_calls(
    work: Callable[[], int], device: torch.device, is_enough: Callable[[Timed], object], sync_seconds: float = 0.0
) -> Timed:
    """Call `work`, which returns its number of samples, once and then until `is_enough`.

    The host waits for the device every `sync_seconds`, or it would queue work far past the end. Warm up beforehand.
    """
    wait_for(device)
    start = synced = time.perf_counter()
    calls = samples = 0
    while not calls or not is_enough(Timed(calls, samples, time.perf_counter() - start)):
        calls, samples = calls + 1, samples + work()
        if time.perf_counter() - synced >= sync_seconds:
            wait_for(device)
            synced = time.perf_counter()
    wait_for(device)
    return Timed(calls, samples, time.perf_counter() - start)


class ForwardTimer:
    """Times a model's forward passes in training. They show a slow rank, since no rank waits for another in them."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._stopwatch = stopwatch_for(device)
        model.register_forward_pre_hook(partial(self._lap, "data_wait"))
        model.register_forward_hook(partial(self._lap, "compute"))

    def read(self) -> float:
        """Return the seconds in forward passes since the last reading."""
        return totals(self._stopwatch.read()).get("compute", 0.0)

    def _lap(self, phase: Phase, model: nn.Module, *_: object) -> None:
        if model.training:
            self._stopwatch.lap(phase)
