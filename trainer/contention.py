"""Measures what else wants this process's cores."""

import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from trainer.host import allowed_cpus, throttled_periods

# The system counts time in ticks of 10 ms, so a shorter look says little.
WINDOW_SECONDS = 0.25
# Less than this is the system's own housekeeping.
NOTABLE_CORES = 0.3
NOTABLE_THROTTLING = 0.5


class Contention(NamedTuple):
    seconds: float  # that were looked at
    others: float  # the cores that other programs kept busy
    cores: int
    throttled: bool  # the container ran into its quota for most of the time

    def crowds(self, threads: int) -> bool:
        """Tell whether other programs leave too few cores for this many threads."""
        return self.others - max(0, self.cores - threads) >= NOTABLE_CORES


class _Counters(NamedTuple):
    wall: float
    busy: float
    own: float
    periods: int
    throttled_periods: int


class Gauge:
    def __init__(self, own_seconds: Callable[[], float] = time.process_time) -> None:
        """`own_seconds` gives the CPU time so far that does not count as another program's."""
        self._own_seconds, self._cpus = own_seconds, allowed_cpus()
        self._last = self._count()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last.wall >= WINDOW_SECONDS

    def read(self) -> Contention:
        """Since the last reading."""
        before, self._last = self._last, self._count()
        wall, busy, own, periods, throttled = (new - old for new, old in zip(self._last, before, strict=True))
        return Contention(wall, max(0.0, busy - own) / wall, len(self._cpus), throttled > NOTABLE_THROTTLING * periods)

    def _count(self) -> _Counters:
        times = [each for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]
        busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in times)
        return _Counters(time.monotonic(), busy, self._own_seconds(), *throttled_periods())
