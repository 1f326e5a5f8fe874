"""Notes for how much of a run other programs, or its container's quota, kept it from its cores."""

import multiprocessing
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psutil

from trainer.callbacks.diagnosis import Hindrance
from trainer.contention import Gauge


class Neighbours:
    def __init__(self, ranks: Sequence[int], threads: int) -> None:
        """Watch the run's `ranks` on this machine: process ids, each of which has work for `threads` cores."""
        self._ranks, self._threads = ranks, threads * len(ranks)
        self._gauge = Gauge(self._own_seconds)
        self.hindrance = Hindrance()

    def look(self) -> None:
        """Take a reading if one is due, and otherwise return at once."""
        if not self._gauge.is_due:
            return
        contention, hindrance = self._gauge.read(), self.hindrance
        hindrance.watched += contention.seconds
        hindrance.cores = contention.cores
        if contention.throttled:
            hindrance.throttled += contention.seconds
        elif contention.crowds(self._threads):
            hindrance.crowded += contention.seconds
            hindrance.taken += contention.others * contention.seconds

    def _own_seconds(self) -> float:
        """Return the run's CPU time, taking each rank's loader workers to work as hard as this one's."""
        ended = os.times().children_user + os.times().children_system
        workers = _cpu_seconds(child.pid for child in multiprocessing.active_children())
        return _cpu_seconds(self._ranks) + (workers + ended) * len(self._ranks)


def _cpu_seconds(pids: Iterable[int | None]) -> float:
    seconds = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(pid).cpu_times()[:2])
    return seconds
