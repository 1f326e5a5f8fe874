"""How a contender spends one window of time, and how its best settings are found."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from benchmarks.workload import Workload

Batch = Sequence[Any]
Settings = dict[str, Any]

# One, two or four workers deliver in bursts, and any four batches in a row hold whole bursts.
BURST = 4
SHORT_EPOCH = 16


class Window(NamedTuple):
    """Work done. Without `seconds`, the contender is charged for all the time that its processes were awake."""

    images: int
    seconds: float | None = None


class Runner(Protocol):
    def run(self, seconds: float) -> Window:
        """Work for about this long."""


def epochs(loader: Iterable[Batch]) -> Iterator[Batch]:
    while True:
        yield from loader


class Stream:
    """Takes batches from one endless iterator, so that each window goes on where the last one stopped."""

    def __init__(self, workload: Workload, batches: Iterator[Batch], **expected: Any) -> None:
        self.workload, self.batches = workload, batches
        # A window ends in the phase in which it began, with as much work in flight as it inherited.
        self.stride = workload.batches_per_epoch if workload.batches_per_epoch <= SHORT_EPOCH else BURST
        workload.check(next(batches), **expected)

    def run(self, seconds: float) -> Window:
        images, deadline = 0, perf_counter() + seconds
        while not images or perf_counter() < deadline:
            images += sum(len(next(self.batches)[0]) for _ in range(self.stride))
        self.workload.wait()
        return Window(images)


class Fits:
    """Calls a framework's `fit` once a window, for as many steps as should fill it."""

    def __init__(self, fit: Callable[[int], Window], first_steps: int = 1) -> None:
        self.fit, self.multiple = fit, max(BURST, first_steps)
        self._fit(first_steps)

    def run(self, seconds: float) -> Window:
        while True:
            images, spent = self._fit(math.ceil(seconds * self.steps_per_second / self.multiple) * self.multiple)
            # A window sized from a cold step comes out too short to say much.
            if spent >= seconds / 2:
                return Window(images, spent)

    def _fit(self, steps: int) -> tuple[int, float]:
        images, seconds = self.fit(steps)
        assert seconds is not None
        self.steps_per_second = steps / seconds
        return images, seconds


def images_per_second(runner: Runner, seconds: float) -> float:
    started = perf_counter()
    window = runner.run(seconds)
    return window.images / (window.seconds or perf_counter() - started)


class Tuned(NamedTuple):
    runner: Runner
    settings: Settings
    first_batch_seconds: float
    trials: list[tuple[Settings, float]]


def tune(start: Callable[..., Runner], choices: Mapping[str, Sequence[Any]], seconds: float) -> Tuned:
    """Start cold with the first value of every choice, then vary one choice at a time and keep what is fastest."""
    best = current = {name: values[0] for name, values in choices.items()}
    started = perf_counter()
    runner = start(**best)
    first_batch_seconds = perf_counter() - started
    trials = [(best, images_per_second(runner, seconds))]
    for name, values in choices.items():
        for value in values[1:]:
            # Stop the last trial's workers before the next one needs their cores.
            del runner
            gc.collect()
            current = {**best, name: value}
            runner = start(**current)
            trials.append((current, images_per_second(runner, seconds)))
        best = max(trials, key=lambda trial: trial[1])[0]
    if current != best:
        del runner
        gc.collect()
        runner = start(**best)
        runner.run(seconds)
    return Tuned(runner, best, first_batch_seconds, trials)
