"""The terminal, shared so that messages and progress bars do not write over each other."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

PLAIN_LINE_SECONDS = 10.0

# Class names and paths are the user's text, so brackets and colons in them are not markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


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
        task = bar.add_task(title, total=total)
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
