"""Keeps the timings that a verdict needs, and speaks up early when a long run is starved."""

from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

from trainer.callbacks.diagnosis import FEWEST_STEPS, INPUT_BOUND_WAIT, Diagnosis, Setup, Timings, diagnose
from trainer.callbacks.neighbours import Neighbours
from trainer.engine.callback import Callback, Metrics
from trainer.engine.progress import Progress
from trainer.engine.run import Run
from trainer.engine.timing import training_seconds, waits
from trainer.reporting.log import log

KEPT_WAITS = 4096
# The early warning needs this much training behind it, and as much again ahead.
EARLY_SECONDS = 10.0


class Diagnoser(Callback):
    def __init__(self, setup: Setup, neighbours: Neighbours) -> None:
        self._setup, self._neighbours, self._timings = setup, neighbours, Timings(hindrance=neighbours.hindrance)
        self._waits: deque[float] = deque(maxlen=KEPT_WAITS)
        self._steps, self._waited = 0, 0.0
        self._opening, self._warned = True, False

    def on_epoch_start(self, run: Run) -> None:
        self._opening = True

    def on_step_end(self, run: Run) -> None:
        self._neighbours.look()

    def on_log(self, run: Run, metrics: Metrics) -> None:
        if not (interval := run.interval):
            return
        timings, by_rank = self._timings, [waits(laps) for laps in interval.laps]
        longest = by_rank[0]
        opening = 1 if self._opening else 0  # the wait for an epoch's first batch is kept apart
        if len(by_rank) > 1:
            longest = list(map(max, *by_rank))
            timings.wait_by_rank = _added(timings.wait_by_rank, [sum(each[opening:]) for each in by_rank])
            timings.forward_by_rank = _added(timings.forward_by_rank, interval.forward_seconds)
        timings.opening_waits += longest[:opening]
        self._waits += longest[opening:]
        timings.observed += training_seconds(interval.seconds)
        self._waited += sum(longest)
        self._steps += interval.steps
        self._opening = False
        if not self._warned and self._is_starved_for_long(run):
            self._warned = True
            log.warning(self.diagnosis(run.progress).text)

    def diagnosis(self, progress: Progress) -> Diagnosis:
        timings = self._timings
        timings.steps, timings.seconds, timings.waits = progress.step, progress.seconds, list(self._waits)
        return diagnose(timings, self._setup)

    def _is_starved_for_long(self, run: Run) -> bool:
        # Starting the workers is paid for once, so it says nothing of the time ahead.
        first_wait = self._timings.opening_waits[0]
        behind = self._timings.observed - first_wait
        ahead = behind / self._steps * (run.timeline.total_steps - run.step)
        is_long = self._steps >= FEWEST_STEPS and min(behind, ahead) >= EARLY_SECONDS
        return is_long and self._waited - first_wait >= INPUT_BOUND_WAIT * behind


def _added(totals: Sequence[float], more: Sequence[float]) -> list[float]:
    return [total + extra for total, extra in zip_longest(totals, more, fillvalue=0.0)]
