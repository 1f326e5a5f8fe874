"""Sends what a run says to the terminal and to its train.log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from trainer.config.environment import with_references
from trainer.console import console, printable, surviving_closed_output
from trainer.places import accessing

log = logging.getLogger("trainer")
# Which texts reach the terminal. A sweep keeps its jobs from repeating each other.
is_shown: ContextVar[Callable[[str], bool]] = ContextVar("is_shown", default=lambda _: True)


class _RunHandler(logging.Handler):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        warns = record.levelno == logging.WARNING
        text = f"Warning: {record.getMessage()}" if warns else self.format(record)
        # Neither a closed terminal nor a full disk is a reason to lose the run here.
        with suppress(OSError), accessing(self._file), self._file.open("a", encoding="utf-8") as file:
            file.write(printable(with_references(text)) + "\n")
        if record.levelno < logging.ERROR and is_shown.get()(text):  # errors reach the terminal as exceptions
            with suppress(OSError):
                console.print(text, style="yellow" if warns else None)


@contextmanager
def logging_to(file: Path | None) -> Iterator[None]:
    """Send the log to the terminal and to `file`. Without one nothing is said, as on every rank but the main one."""
    handler = _RunHandler(file) if file else logging.NullHandler()
    level, propagate, quiet = log.level, log.propagate, console.quiet
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate, console.quiet = False, quiet or file is None
    try:
        with surviving_closed_output():
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate, console.quiet = propagate, quiet
