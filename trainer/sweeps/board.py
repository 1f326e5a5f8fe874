"""Follows the jobs of a sweep through their folders: says what has changed, and keeps results.csv current."""

from contextlib import AbstractContextManager, suppress

from trainer.console import console
from trainer.polling import polling
from trainer.runs.files import write_atomically
from trainer.sweeps.folder import Outcome, SweepFolder
from trainer.sweeps.ranking import Ranking, Result, metrics_of
from trainer.sweeps.report import describe, results_csv
from trainer.sweeps.state import Job, Sweep

POLL_SECONDS = 0.5


class Board:
    def __init__(self, folder: SweepFolder, sweep: Sweep) -> None:
        self._folder, self._sweep = folder, sweep
        self._outcomes = {job.number: folder.outcome(job) for job in sweep.jobs}
        self._written: dict[int, Outcome] = {}

    def outcome(self, job: Job) -> Outcome:
        return self._outcomes.get(job.number, Outcome("pending"))

    def with_status(self, *statuses: str) -> list[Job]:
        return [job for job in self._sweep.jobs if self.outcome(job).status in statuses]

    def ranking(self) -> Ranking:
        return Ranking.of([(job, self.outcome(job)) for job in self._sweep.jobs], self._sweep.goal)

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
                write_atomically(self._folder.results, results_csv(self.ranking()))
                self._written = dict(self._outcomes)

    def following(self) -> AbstractContextManager[None]:
        """Keep refreshing while this thread waits for jobs in other processes."""
        return polling(self.refresh, POLL_SECONDS)

    def _announce(self, job: Job, outcome: Outcome) -> None:
        name = f"Job {job.number} ({' '.join(job.choices)})" if job.choices else f"Job {job.number}"
        if outcome.status == "running":
            ended = len(self.with_status("finished", "failed"))
            console.print(f"\n{name} starts, with {ended} of {len(self._sweep.jobs)} done.", style="bold")
        elif outcome.status == "finished":
            result = Result(job, outcome, metrics_of(outcome.summary, self._sweep.goal))
            console.print(f"{name} finished: {describe(result, self._sweep.goal)}", style="green")
        elif outcome.status == "failed":
            console.print(f"{name} failed: {outcome.error}", style="red")
        elif outcome.status == "interrupted":
            console.print(f"{name} was interrupted. {outcome.error}".rstrip(), style="yellow")
