"""Turns SIGINT, SIGTERM and SIGUSR1 into an orderly stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trainer.errors import Interrupted

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name))
# `timeout` and some shells deliver one Ctrl-C twice.
ECHO_SECONDS = 0.05


def interruption(number: int, when: str) -> Interrupted:
    return Interrupted(f"Stopped by {signal.Signals(number).name} {when}.", number)


@contextmanager
def held_back() -> Iterator[None]:
    """Block the stop signals for a while.

    A process started in here inherits the block, so no stop signal reaches it before it can ignore them.
    """
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous)
        yield


class Signals:
    """A signal raises `Interrupted` at once, except within `deferred`, where it only sets `received`."""

    def __init__(self, when: str = "outside training") -> None:
        self.received, self._when = 0, when
        self._received_at = 0.0
        self._deferring = False

    @contextmanager
    def handled(self) -> Iterator["Signals"]:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in STOP_SIGNALS:
                    previous = signal.signal(number, self._handle)
                    stack.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
            yield self
        if self.received:  # too late to stop this run, but whatever was to follow it must not start
            raise interruption(self.received, "as the run finished")

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _handle(self, number: int, _frame: object) -> None:
        if not self.received:
            self.received, self._received_at = number, time.monotonic()
            if not self._deferring:
                raise interruption(number, self._when)
        elif number == signal.SIGINT and time.monotonic() - self._received_at > ECHO_SECONDS:
            raise interruption(number, "at once, without a new checkpoint")
