"""The terminal, shared so that messages and progress bars do not write over each other."""

import errno
import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

from rich import progress
from rich.console import Console
from rich.text import Text

PLAIN_LINE_SECONDS = 10.0
# Control characters, those that reorder or break a line, and the stand-ins for bytes of a name that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A closed pipe, the same on Windows and on a socket, and a terminal that has hung up.
_NO_READER = (errno.EPIPE, errno.EINVAL, errno.ECONNRESET, errno.EIO)


def printable(text: str, keep: str = "\n\t") -> str:
    """Return `text` with whatever a terminal would obey, rather than show, written as Python writes it."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    def on_broken_pipe(self) -> None:
        _discard(self.file)  # rich would exit


# Class names and paths are the user's text, so brackets and colons in them are not markup.
console = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def surviving_closed_output() -> Iterator[None]:
    """Keep going when standard output is closed.

    Once the reader is gone, as after `| head`, whatever anyone prints is dropped, a user's callback included.
    """
    with ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and "write" not in vars(stream):
                for name in ("write", "flush"):
                    setattr(stream, name, partial(_call_or_discard, stream, getattr(stream, name)))
                    stack.callback(delattr, stream, name)
                stack.enter_context(_flushed(stream))
        yield


@contextmanager
def _flushed(stream: IO[str]) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError, ValueError):
            stream.flush()


def _call_or_discard(stream: IO[str], method: Callable[..., Any], *arguments: str) -> Any:
    try:
        return method(*arguments)
    except OSError as error:
        if error.errno not in _NO_READER:
            raise
    _discard(stream)
    return method(*arguments)


def _discard(stream: IO[str]) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


@contextmanager
def progress_bar(title: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, or that prints a plain line now and then when there is no terminal."""
    if not console.is_terminal:
        yield _PlainProgress(title, total, in_bytes).advance
        return
    count = [progress.DownloadColumn(), progress.TransferSpeedColumn()] if in_bytes else [progress.MofNCompleteColumn()]
    label = progress.TextColumn("{task.description}", markup=False)
    columns = [label, progress.BarColumn(), *count, progress.TimeRemainingColumn()]
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(printable(title), total=total)
        yield lambda amount: bar.advance(task, amount)


class _PlainProgress:
    def __init__(self, title: str, total: int | None, in_bytes: bool) -> None:
        self.title, self.total, self.unit = title, total, " bytes" if in_bytes else ""
        self.done = 0
        self.shown_at = time.monotonic()
        console.print(title)

    def advance(self, amount: int) -> None:
        self.done += amount
        if time.monotonic() - self.shown_at >= PLAIN_LINE_SECONDS:
            self.shown_at = time.monotonic()
            of_total = f" of {self.total:,}" if self.total else ""
            console.print(f"{self.title}: {self.done:,}{of_total}{self.unit}")
