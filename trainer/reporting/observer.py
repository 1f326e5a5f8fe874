"""Keeps the timings that a verdict needs, and speaks up early when a long run is starved."""

from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

from trainer.engine.events import Interval, Listener
from trainer.engine.progress import Progress
from trainer.engine.timing import training_seconds, waits
from trainer.reporting.diagnosis import FEWEST_STEPS, INPUT_BOUND_WAIT, Diagnosis, Setup, Timings, diagnose
from trainer.reporting.log import log
from trainer.reporting.neighbours import Neighbours

KEPT_WAITS = 4096
# The early warning needs this much training behind it, and as much again ahead.
EARLY_SECONDS = 10.0


class Observer(Listener):
    def __init__(self, setup: Setup, progress: Progress, total_steps: int, neighbours: Neighbours) -> None:
        self._setup, self._progress, self._total_steps = setup, progress, total_steps
        self._waits: deque[float] = deque(maxlen=KEPT_WAITS)
        self._neighbours, self._timings = neighbours, Timings(hindrance=neighbours.hindrance)
        self._steps, self._waited = 0, 0.0
        self._opening = self._warned = False

    def pass_started(self, epoch: int, steps: range, done: int) -> None:
        self._opening = True

    def stepped(self, samples: int) -> None:
        self._neighbours.look()

    def logged(self, interval: Interval) -> None:
        timings, by_rank = self._timings, [waits(laps) for laps in interval.laps]
        longest = by_rank[0]
        if len(by_rank) > 1:
            longest = list(map(max, *by_rank))
            timings.wait_by_rank = _added(timings.wait_by_rank, [sum(each[self._opening :]) for each in by_rank])
            timings.forward_by_rank = _added(timings.forward_by_rank, interval.forward_seconds)
        timings.opening_waits += longest[: self._opening]
        self._waits += longest[self._opening :]
        timings.observed += training_seconds(interval.seconds)
        self._waited += sum(longest)
        self._steps += interval.steps
        self._opening = False
        if not self._warned and self._is_starved_for_long(interval.step):
            self._warned = True
            log.warning(self.diagnosis().text)

    def diagnosis(self) -> Diagnosis:
        timings = self._timings
        timings.steps, timings.seconds, timings.waits = self._progress.step, self._progress.seconds, list(self._waits)
        return diagnose(timings, self._setup)

    def _is_starved_for_long(self, step: int) -> bool:
        # Starting the workers is paid for once, so it says nothing of the time ahead.
        first_wait = self._timings.opening_waits[0]
        behind = self._timings.observed - first_wait
        ahead = behind / self._steps * (self._total_steps - step)
        is_long = self._steps >= FEWEST_STEPS and min(behind, ahead) >= EARLY_SECONDS
        return is_long and self._waited - first_wait >= INPUT_BOUND_WAIT * behind


def _added(totals: Sequence[float], more: Sequence[float]) -> list[float]:
    return [total + extra for total, extra in zip_longest(totals, more, fillvalue=0.0)]
