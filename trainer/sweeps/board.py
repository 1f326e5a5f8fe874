"""Follows the jobs of a sweep through their folders: says what has changed, and keeps results.csv current."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from trainer.compare.result import Result
from trainer.console import console
from trainer.polling import polling
from trainer.reporting.log import is_shown
from trainer.reporting.text import listed
from trainer.runs.files import write_atomically
from trainer.sweeps.folder import Outcome, SweepFolder
from trainer.sweeps.report import Report, describe
from trainer.sweeps.state import Job, Sweep

POLL_SECONDS = 0.5


class Board:
    def __init__(self, folder: SweepFolder, sweep: Sweep) -> None:
        self._folder, self._sweep = folder, sweep
        self._outcomes = {job.number: folder.outcome(job) for job in sweep.jobs}
        self._results: dict[tuple[int, str], Result] = {}
        self._written: dict[int, Outcome] = {}
        self._said: set[str] = set()

    def outcome(self, job: Job) -> Outcome:
        return self._outcomes.get(job.number, Outcome("pending"))

    def result(self, job: Job) -> Result:
        outcome, sweep = self.outcome(job), None if self._sweep.is_search else self._folder.path
        if (key := (job.number, outcome.status)) not in self._results:
            run = self._folder.run_of(job).path
            self._results[key] = Result.of(run, job.config, outcome.summary, outcome.status, {}, sweep)
        return self._results[key]

    def with_status(self, *statuses: str) -> list[Job]:
        return [job for job in self._sweep.jobs if self.outcome(job).status in statuses]

    def closing(self) -> str:
        """Return the ranking, and each caution and tip of the jobs once."""
        tips: dict[str, tuple[str, str, list[int]]] = {}
        for job in self.with_status("finished"):
            summary = self.outcome(job).summary
            for text in summary.get("cautions", ()):
                if _gist(text) not in self._said:
                    tips.setdefault(_gist(text), ("Caution", text, []))[2].append(job.number)
            diagnosis = summary.get("diagnosis") or {}
            if overrides := diagnosis.get("overrides"):
                tips.setdefault(" ".join(overrides), ("Speed", diagnosis["text"], []))[2].append(job.number)
        return self._report().closing([(label, f"{_naming(jobs)}: {text}") for label, text, jobs in tips.values()])

    def refresh(self) -> None:
        for job in self._sweep.jobs:
            before = self.outcome(job)
            now = self._outcomes[job.number] = before if before.status == "finished" else self._folder.outcome(job)
            if now != before:
                with suppress(OSError):  # a closed terminal is no reason to lose the sweep
                    self._announce(job, now)
        if self._outcomes != self._written:
            # Nor is a spreadsheet that holds the file open on Windows. The next refresh tries again.
            with suppress(PermissionError):
                write_atomically(self._folder.results, self._report().csv())
                self._written = dict(self._outcomes)

    def following(self) -> AbstractContextManager[None]:
        """Keep refreshing while this thread waits for jobs in other processes."""
        return polling(self.refresh, POLL_SECONDS)

    @contextmanager
    def moderating(self) -> Iterator[None]:
        """Of what jobs in this process say, show the first one's overview, their progress, and other lines once."""

        def shows(text: str) -> bool:
            if "\n" in text and not text.startswith("Warning"):  # an overview, or a result
                return not text.startswith("\n") and self._is_new("overview")
            return text.startswith(("Epoch ", "Solved head")) or self._is_new(text)

        token = is_shown.set(shows)
        try:
            yield
        finally:
            is_shown.reset(token)

    def _is_new(self, text: str) -> bool:
        is_new = _gist(text) not in self._said
        self._said.add(_gist(text))
        return is_new

    def _report(self) -> Report:
        results = [(job, self.result(job), self.outcome(job).error) for job in self._sweep.jobs]
        return Report(self._sweep, self._folder.path, results)

    def _announce(self, job: Job, outcome: Outcome) -> None:
        name = f"Job {job.number} ({' '.join(job.choices)})" if job.choices else f"Job {job.number}"
        if outcome.status == "running":
            ended = len(self.with_status("finished", "failed"))
            console.print(f"\n{name} starts, with {ended} of {len(self._sweep.jobs)} done.", style="bold")
        elif outcome.status == "finished":
            for text in filter(self._is_new, (f"Warning: {each}" for each in outcome.summary.get("warnings", ()))):
                console.print(text, style="yellow")
            console.print(f"{name} finished: {describe(self.result(job), self._sweep)}", style="green")
        elif outcome.status == "failed":
            console.print(f"{name} failed: {outcome.error}", style="red")
        elif outcome.status == "interrupted":
            console.print(f"{name} was interrupted. {outcome.error}".rstrip(), style="yellow")


def _gist(text: str) -> str:
    """Return a text without its figures, which differ from job to job."""
    return re.sub(r"\d[\d.,]*", "", text)


def _naming(jobs: list[int]) -> str:
    return f"Job {jobs[0]}" + (f" (and likewise {listed(jobs[1:])})" if len(jobs) > 1 else "")
