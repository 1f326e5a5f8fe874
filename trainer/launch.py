"""When the command began, so that the seconds spent importing torch count as start-up too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_unclaimed: list[float] = []


@contextmanager
def noted() -> Iterator[None]:
    _unclaimed.append(time.perf_counter())
    try:
        yield
    finally:
        _unclaimed.clear()


def began() -> float:
    """Return the `perf_counter` time at which a task began: the command's for its first task, and otherwise now."""
    return _unclaimed.pop() if _unclaimed else time.perf_counter()


def seconds_since(start: float) -> float:
    return time.perf_counter() - start
