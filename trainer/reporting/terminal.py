"""A progress bar with images/s and the time left, or plain lines where there is no terminal."""

import time

from rich.progress import BarColumn, Progress, TextColumn

from trainer.console import PLAIN_LINE_SECONDS, console
from trainer.engine.events import EpochResult, Interval, Listener
from trainer.engine.progress import Timeline
from trainer.reporting.log import log
from trainer.reporting.text import duration

BAR_SECONDS = 0.2


class TerminalReporter(Listener):
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._bar: Progress | None = None
        self._interval = BAR_SECONDS if console.is_terminal else PLAIN_LINE_SECONDS
        self._loss = ""
        self._first: tuple[float, int] | None = None  # the time and the step at which this process began

    def pass_started(self, epoch: int, steps: range, done: int) -> None:
        self._title = f"Epoch {epoch + 1}/{self._timeline.epochs}"
        self._epoch, self._start, self._done, self._samples = epoch, steps.start, done, 0
        self._started = self._stepped_at = self._shown_at = time.monotonic()
        self._first = self._first or (self._started, steps.start + done)
        if console.is_terminal:
            columns = TextColumn(self._title), BarColumn(), TextColumn("{task.description}")
            # Drawn by this thread: one of its own would take turns at the GIL with the loop.
            self._bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
            self._task = self._bar.add_task("", total=len(steps), completed=done)
            self._bar.start()

    def stepped(self, samples: int) -> None:
        self._done += 1
        self._samples += samples
        self._stepped_at = time.monotonic()
        if self._stepped_at - self._shown_at < self._interval:
            return
        self._shown_at = self._stepped_at
        steps = self._timeline.end_of(self._epoch) - self._start
        status = f"{self._done:,}/{steps:,}{self._loss}  {self._speed()}  {self._time_left()} left"
        if self._bar:
            self._bar.update(self._task, total=steps, completed=self._done, description=status, refresh=True)
        else:
            log.info("%s  step %s", self._title, status)

    def logged(self, interval: Interval) -> None:
        self._loss = f"  loss {interval.tally.loss:.3f}"

    def epoch_ended(self, result: EpochResult) -> None:
        self.close()
        parts = [self._title, f"train loss {result.train.loss:.3f} accuracy {result.train.accuracy:.1%}"]
        if result.val:
            parts.append(f"val loss {result.val.loss:.3f} accuracy {result.val.accuracy:.1%}")
        if self._samples:
            parts += [self._speed(), f"{self._time_left()} left"]
        log.info("  ".join(parts + ["best"] * result.is_best))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _speed(self) -> str:
        return f"{self._samples / max(self._stepped_at - self._started, 1e-6):,.0f} images/s"

    def _time_left(self) -> str:
        assert self._first
        began, first_step = self._first
        step = self._start + self._done
        return duration((time.monotonic() - began) / (step - first_step) * (self._timeline.total_steps - step))
