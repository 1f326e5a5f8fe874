"""-m, and task=resume on a sweep's folder: check every job, launch them, and rank them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from trainer.config import changed_keys, importing_from, validate
from trainer.config.composition import assemble, assemble_job
from trainer.config.edits import apply_override
from trainer.config.overrides import key_of, parse_override
from trainer.config.schema import FREE, LENGTH, WORDS, has_role
from trainer.console import console
from trainer.errors import Interrupted, RunError, UserError
from trainer.polling import polling
from trainer.reporting.text import counted
from trainer.runs.code import refuse_changed_code
from trainer.runs.folder import folder_mode
from trainer.signals import Signals, interruption
from trainer.strategies.devices import Machine
from trainer.sweeps.board import POLL_SECONDS, Board
from trainer.sweeps.folder import SweepFolder, claim
from trainer.sweeps.growth import grow, new_values
from trainer.sweeps.job_runner import Runner, forget_data
from trainer.sweeps.launchers import check_launcher, count_workers, launch
from trainer.sweeps.planning import check_job, plan, plan_job
from trainer.sweeps.search import build_sampler, search, settings_of
from trainer.sweeps.space import Choices, Space
from trainer.sweeps.state import Job, Sweep
from trainer.sweeps.trust import remember_sweep, vouch_for_sweep

# Of Hydra's settings, those that a resumed sweep may change.
HYDRA_MAY_CHANGE = ("hydra/launcher", "hydra.launcher.*", "hydra.sweeper.n_trials")


def run(overrides: Sequence[str], config_dir: str | Path | None = None) -> None:
    sweep, space, path = plan(overrides, config_dir)
    # A search has no jobs yet, so the ends of its ranges stand in for them.
    combinations = space.samples() if sweep.is_search else space.grid()
    for number, choices in enumerate(combinations):
        sweep.jobs.append(plan_job(sweep, space, choices, number, len(combinations)))
        check_job(sweep, sweep.jobs[-1])
    first = validate(sweep.jobs[0].read_config())
    if sweep.is_search:
        sweep.jobs.clear()
        with importing_from():
            build_sampler(settings_of(sweep).sampler, space)  # which refuses its mistakes before there is a folder
    label = "_".join([first.name if first.name and "experiment" not in space.axes else first.dataset.name, *first.tags])
    with claim(path, f"{label}_sweep", sweep, folder_mode(first)) as folder:
        remember_sweep(sweep)
        _Session(Runner(folder, sweep, changes=[])).run()


def resume(path: Path, overrides: Sequence[str], config_dir: str | Path | None = None, *, grows: bool = False) -> None:
    """Finish a sweep. If it `grows`, the overrides may give values that it has no jobs for yet."""
    given = [text for text in overrides if key_of(text) not in ("task", "run")]
    changes = [text for text in given if not key_of(text).startswith("hydra")]
    with SweepFolder(path).locked() as folder:
        sweep = folder.read()
        if not (trust := any(parse_override(text).value is True for text in changes if key_of(text) == "trust")):
            vouch_for_sweep(sweep, folder)
        if config_dir or (sweep.config_dir and not Path(sweep.config_dir).is_dir()):
            sweep.config_dir = str(Path(config_dir).expanduser().absolute()) if config_dir else None
        _change_hydra(sweep, [text for text in given if text not in changes])
        values = new_values(sweep, changes) if grows else []
        runner = Runner(folder, sweep, [text for text in changes if text not in values])
        _refuse_changes(runner)
        finished = [job for job in sweep.jobs if folder.outcome(job).status == "finished"]
        if values or len(finished) < len(sweep.jobs):
            _refuse_other_code(runner, finished)
        if values:
            grow(sweep, folder, values, trust=trust)
        runner.refuse_changed_data()
        if words := [key for key in map(key_of, runner.changes) if has_role(key, WORDS)]:
            remember_sweep(sweep)
            for job in sweep.jobs:
                runner.rename(job, words)
        folder.write(sweep)
        remember_sweep(sweep)
        for job in sweep.jobs:
            outcome = folder.outcome(job)
            if outcome.status == "finished":
                runner.publish(job, outcome.summary)  # a kill may have come between the summary and this
            elif not (outcome.status == "failed" and sweep.is_search):  # there, a failure is an answer
                folder.note(job, "pending")
        _Session(runner).run()


class _Session:
    """The work of one command on a sweep whose folder is locked for it."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.folder, self.sweep = runner, runner.folder, runner.sweep
        self.board = Board(self.folder, self.sweep)
        self.signals = Signals()
        self.total = settings_of(self.sweep).n_trials if self.sweep.is_search else len(self.sweep.jobs)

    def run(self) -> None:
        kind = "search" if self.sweep.is_search else "sweep"
        opening = f"A {kind} of {counted(self.total, 'job')} in {self.folder.path}"
        if finished := len(self.board.with_status("finished")):
            opening += f", {finished} of them finished"
        console.print(f"{opening}.")
        try:
            with self.signals.handled(), self.board.moderating():
                self._launch(self.sweep.jobs)
                if self.sweep.is_search:
                    self._search()
        except Interrupted as stop:
            submitted = " Jobs that were submitted go on." if self.sweep.is_queued else ""
            message = f"{stop}{submitted} Continue the sweep with: {self.folder.resume_command}"
            raise Interrupted(message, stop.exit_status - 128) from stop
        finally:
            forget_data()
            if self.sweep.jobs:
                self.board.refresh()
                console.print(self.board.closing())
        self._raise_failures()

    def _launch(self, jobs: list[Job]) -> None:
        """Run those of the jobs that are pending."""
        self.board.refresh()
        jobs = [job for job in jobs if self.board.outcome(job).status == "pending"]
        if not jobs:
            return
        gpus = Machine.detect().gpus
        workers = count_workers(self.sweep, len(jobs), gpus)
        run_each = partial(launch, self.sweep, self.folder.path, jobs, workers)
        if self.sweep.is_queued:
            try:
                with self.board.following():
                    run_each(self.runner.in_queue)
            except Exception as error:
                raise RunError(
                    f"The launcher failed: {error}\nJobs that it submitted may still be running. Once they have ended, "
                    f"continue with: {self.folder.resume_command}"
                ) from error
        elif workers > 1:
            with self._watching_workers(jobs):
                run_each(partial(self.runner.in_worker, workers, gpus))
        else:
            run_each(partial(self.runner.run, changed=self.board.refresh))
        self.board.refresh()

    @contextmanager
    def _watching_workers(self, jobs: list[Job]) -> Iterator[None]:
        """Pass a signal on to the workers and wait for their checkpoints. If one dies, go on with the other jobs."""

        def pass_on() -> None:
            if self.signals.received:
                self.folder.stop_request.touch()

        crash = None
        try:
            with self.signals.deferred(), self.board.following(), polling(pass_on, POLL_SECONDS):
                yield
        except Exception as error:
            crash = error
        if self.signals.received:
            raise interruption(self.signals.received, "during the sweep")
        if crash:
            self.board.refresh()
            if not (lost := self.board.with_status("running")):
                raise RunError(f"The launcher failed: {crash}") from crash
            cause = "A worker died, and joblib ended the others. The usual cause is too little memory for so many jobs."
            for job in lost:
                self.folder.note(job, "failed", cause)
            self._launch(jobs)

    def _search(self) -> None:
        if not self.sweep.cannot_extend:
            with _working_in(self.sweep.working_dir), importing_from():
                space = Space.of(self.sweep.arguments, self.sweep.config_dir)
                search(self.sweep, space, partial(self._run_trials, space))
        elif self.total > len(self.sweep.jobs):
            raise UserError(
                f"The search cannot propose further jobs: {self.sweep.cannot_extend}. Start a new search, or close "
                f"this one with hydra.sweeper.n_trials={len(self.sweep.jobs)}."
            )

    def _run_trials(self, space: Space, first: int, proposed: list[Choices]) -> list[tuple[Choices, float | None]]:
        """Run the proposed jobs and return their scores. A job that is stored already stands, whatever is proposed."""
        sweep = self.sweep
        for choices in proposed[len(sweep.jobs) - first :]:
            sweep.jobs.append(plan_job(sweep, space, choices, len(sweep.jobs), self.total))
        self.folder.write(sweep)
        remember_sweep(sweep)
        jobs = sweep.jobs[first : first + len(proposed)]
        self._launch(jobs)
        return [(job.choices, self._score(job)) for job in jobs]

    def _score(self, job: Job) -> float | None:
        outcome, objective = self.board.outcome(job), self.sweep.objective
        if outcome.status not in ("finished", "failed"):
            raise RunError(f"Job {job.number} did not end. Continue the search with: {self.folder.resume_command}")
        if outcome.status == "finished" and objective != "throughput" and not outcome.summary["val"]["samples"]:
            raise UserError("A search needs validation data. Give dataset.val_fraction a share above 0.")
        return self.board.result(job).figure(self.sweep.goal.column)

    def _raise_failures(self) -> None:
        unfinished = self.board.with_status("failed", "interrupted", "running", "pending")
        if not unfinished:
            if lost := [error for job in self.sweep.jobs if (error := self.board.outcome(job).error)]:
                raise RunError("\n".join(lost))
            return
        outcomes = [self.board.outcome(job) for job in unfinished]
        causes = (
            f"  {job.folder}: {each.error or each.status}" for job, each in zip(unfinished, outcomes, strict=True)
        )
        lines = [f"{len(unfinished)} of {counted(len(self.sweep.jobs), 'job')} did not finish.", *causes]
        if not self.sweep.is_search:
            lines.append(f"To try them again: {self.folder.resume_command}")
        all_mistaken = len(unfinished) == len(self.sweep.jobs) and all(each.is_mistake for each in outcomes)
        raise (UserError if all_mistaken else RunError)("\n".join(lines))


def _change_hydra(sweep: Sweep, overrides: list[str]) -> None:
    for text in sorted(overrides, key=lambda text: key_of(text) != "hydra/launcher"):
        if not any(fnmatchcase(key_of(text), pattern) for pattern in HYDRA_MAY_CHANGE):
            raise UserError(f"A resumed sweep cannot change {key_of(text)}, only {', '.join(HYDRA_MAY_CHANGE)}.")
        if key_of(text) == "hydra/launcher":
            sweep.hydra["launcher"] = assemble_job([text], sweep.config_dir)[1]["launcher"]
        else:
            apply_override({"hydra": sweep.hydra}, parse_override(text), groups=())
    check_launcher(sweep)
    if sweep.is_search:
        settings_of(sweep)


def _refuse_changes(runner: Runner) -> None:
    """Refuse what a single run may not change when it resumes, and whatever would make the jobs unlike each other."""
    if not runner.changes:
        return
    for job in runner.sweep.jobs:
        planned = job.read_config()
        changed = changed_keys(validate(planned), validate(assemble(runner.changes, runner.sweep.config_dir, planned)))
        for key in changed:
            is_swept = key in job.values or key.partition(".")[0] in job.values
            if is_swept or has_role(key, LENGTH) or not has_role(key, FREE):
                raise UserError(
                    f"A resumed sweep cannot change {key}, or its jobs could not be compared. It may change the "
                    "launcher and, where they are not swept, the strategy, the workers and the place of the data. "
                    "To add jobs with that value, add -m."
                )


def _refuse_other_code(runner: Runner, finished: list[Job]) -> None:
    """Refuse to run further jobs with other code than the finished ones had."""
    for job in finished:
        config = validate(assemble(runner.changes, runner.sweep.config_dir, job.read_config()))
        with importing_from([config.working_dir]):
            refuse_changed_code(runner.folder.run_of(job).path, config)


@contextmanager
def _working_in(folder: str) -> Iterator[None]:
    """Work where the sweep was first typed, since relative paths among its arguments start there."""
    before = Path.cwd()
    os.chdir(folder if Path(folder).is_dir() else before)
    try:
        yield
    finally:
        os.chdir(before)
