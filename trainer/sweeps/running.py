"""-m, and task=resume on a sweep's folder: check every job, have Hydra's launcher run them, and rank them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from trainer.config import changed_keys, importing_from, validate
from trainer.config.composition import assemble, assemble_job
from trainer.config.edits import apply_override
from trainer.config.overrides import parse_override
from trainer.config.schema import FREE, LENGTH, has_role
from trainer.config.targets import check_arguments
from trainer.console import console
from trainer.datasets.readers import as_reader
from trainer.errors import Interrupted, RunError, UserError
from trainer.polling import polling
from trainer.reporting.text import counted
from trainer.runs.folder import folder_mode
from trainer.signals import Signals, interruption
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import launched_ranks
from trainer.sweeps import engines
from trainer.sweeps.board import POLL_SECONDS, Board
from trainer.sweeps.folder import SweepFolder, claim
from trainer.sweeps.job_runner import Runner, forget_data
from trainer.sweeps.planning import in_job, plan, plan_job, scores_of
from trainer.sweeps.ranking import metrics_of
from trainer.sweeps.report import closing
from trainer.sweeps.search import build_sampler, search
from trainer.sweeps.space import Choices, Space, key_of
from trainer.sweeps.state import Job, Sweep
from trainer.sweeps.trust import remember_sweep, vouch_for_sweep
from trainer.transforms.targets import instantiate

# Stands in for the size of the images, which is not known before they are read.
ANY_SIZE = (32, 32)
# Of Hydra's settings, those that a resumed sweep may change.
HYDRA_MAY_CHANGE = ("hydra/launcher", "hydra.launcher.*", "hydra.sweeper.n_trials")


def run(overrides: Sequence[str], config_dir: str | Path | None = None) -> None:
    sweep, space, path = plan(overrides, config_dir)
    # A search has no jobs yet, so the ends of its ranges stand in for them.
    combinations = space.samples() if engines.is_search(sweep) else space.grid()
    for number, choices in enumerate(combinations):
        sweep.jobs.append(plan_job(sweep, space, choices, number, len(combinations)))
        with importing_from([sweep.jobs[-1].read_config().working_dir]):
            _check(sweep, sweep.jobs[-1])
    first = validate(sweep.jobs[0].read_config())
    if engines.is_search(sweep):
        sweep.jobs.clear()
        with importing_from():
            build_sampler(sweep, space)  # which refuses its mistakes before there is a folder
    with claim(path, f"{first.dataset.name}_sweep", sweep, folder_mode(first)) as folder:
        remember_sweep(sweep)
        _Sweeping(Runner(folder, sweep, changes=[])).run()


def resume(path: Path, overrides: Sequence[str], config_dir: str | Path | None = None) -> None:
    given = [text for text in overrides if key_of(text) not in ("task", "run")]
    changes = [text for text in given if not key_of(text).startswith("hydra")]
    with SweepFolder(path).locked() as folder:
        sweep = folder.read()
        if not any(parse_override(text).value is True for text in changes if key_of(text) == "trust"):
            vouch_for_sweep(sweep, folder)
        if config_dir or (sweep.config_dir and not Path(sweep.config_dir).is_dir()):
            sweep.config_dir = str(Path(config_dir).expanduser().absolute()) if config_dir else None
        _change_engines(sweep, [text for text in given if text not in changes])
        runner = Runner(folder, sweep, changes)
        _refuse_changes(runner)
        folder.write(sweep)
        remember_sweep(sweep)
        for job in sweep.jobs:
            outcome = folder.outcome(job)
            if outcome.status == "finished":
                runner.publish(job, outcome.summary)  # a kill may have come between the summary and this
            elif not (outcome.status == "failed" and engines.is_search(sweep)):  # there, a failure is an answer
                folder.note(job, "pending")
        _Sweeping(runner).run()


class _Sweeping:
    """The work of one command on a sweep whose folder is locked for it."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.folder, self.sweep = runner, runner.folder, runner.sweep
        self.board = Board(self.folder, self.sweep)
        self.signals = Signals()

    def run(self) -> None:
        if engines.is_search(self.sweep):
            size = f"A search of {counted(self.sweep.hydra['sweeper']['n_trials'], 'job')}"
        else:
            size = f"A sweep of {counted(len(self.sweep.jobs), 'job')}"
        finished = len(self.board.with_status("finished"))
        console.print(f"{size} in {self.folder.path}{f', {finished} of them finished' * bool(finished)}.")
        try:
            with self.signals.handled():
                self._launch(self.board.with_status("pending"))
                if engines.is_search(self.sweep):
                    self._search()
        except Interrupted as stop:
            submitted = " Jobs that were submitted go on." * engines.is_queued(self.sweep)
            message = f"{stop}{submitted} Continue the sweep with: {self.folder.resume_command}"
            raise Interrupted(message, stop.exit_status - 128) from stop
        finally:
            forget_data()
            if self.sweep.jobs:
                self.board.refresh()
                console.print(closing(self.board.ranking(), self.sweep, self.folder.path))
        self._raise_failures()

    def _launch(self, jobs: list[Job]) -> None:
        self.board.refresh()
        if not jobs:
            return
        gpus = Machine.detect().gpus
        at_once = engines.workers(self.sweep, len(jobs), gpus)
        launch = partial(engines.launch, self.sweep, self.folder.path, jobs, at_once)
        if engines.is_queued(self.sweep):
            try:
                with self.board.following():
                    launch(self.runner.in_queue)
            except Exception as error:
                raise RunError(
                    f"The launcher failed: {error}\nJobs that it submitted may still be running. Once they have ended, "
                    f"continue with: {self.folder.resume_command}"
                ) from error
        elif at_once > 1:
            with self._watching_workers(jobs):
                launch(partial(self.runner.in_worker, at_once, gpus))
        else:
            launch(partial(self.runner.here, self.board.refresh))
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
            self._launch([job for job in jobs if self.board.outcome(job).status == "pending"])

    def _search(self) -> None:
        with _working_in(self.sweep.working_dir), importing_from():
            space = Space.of(self.sweep.arguments, self.sweep.config_dir)
            search(self.sweep, space, self.folder.path, partial(self._run_trials, space))

    def _run_trials(self, space: Space, first: int, proposed: list[Choices]) -> list[tuple[Choices, float | None]]:
        """A job that is stored already stands, whatever is proposed now."""
        sweep = self.sweep
        for choices in proposed[len(sweep.jobs) - first :]:
            sweep.jobs.append(plan_job(sweep, space, choices, len(sweep.jobs), sweep.hydra["sweeper"]["n_trials"]))
        self.folder.write(sweep)
        remember_sweep(sweep)
        jobs = sweep.jobs[first : first + len(proposed)]
        self._launch([job for job in jobs if self.board.outcome(job).status == "pending"])
        return [(job.choices, self._score(job)) for job in jobs]

    def _score(self, job: Job) -> float | None:
        outcome, objective = self.board.outcome(job), self.sweep.objective
        if outcome.status not in ("finished", "failed"):
            raise RunError(f"Job {job.number} did not end. Continue the search with: {self.folder.resume_command}")
        if outcome.status == "finished" and objective != "throughput" and not outcome.summary["val"]["samples"]:
            raise UserError("A search needs validation data. Give dataset.val_fraction a share above 0.")
        return metrics_of(outcome.summary, self.sweep.goal)[self.sweep.goal.column]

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
        if not engines.is_search(self.sweep):
            lines.append(f"To try them again: {self.folder.resume_command}")
        all_mistaken = len(unfinished) == len(self.sweep.jobs) and all(each.is_mistake for each in outcomes)
        raise (UserError if all_mistaken else RunError)("\n".join(lines))


def _check(sweep: Sweep, job: Job) -> None:
    """Find now what a single run finds when it builds its parts, as far as that needs no data."""
    if launched_ranks() is not None:
        raise UserError("A sweep starts its own ranks. Run it without torchrun, with strategy=ddp.")
    config = validate(job.read_config())
    try:
        scores_of(config)
        if reader := as_reader(config.dataset):  # of any other target, not all keys are arguments
            check_arguments(reader, "dataset")
        parts = {key: getattr(config, key) for key in ("model", "loss", "optimizer", "logger")}
        parts |= {f"callbacks.{name}": callback for name, callback in config.callbacks.items()}
        for key, part in {**parts, "scheduler": config.scheduler.without("interval")}.items():
            if part:
                check_arguments(part, key)
        groups = config.optimizer.keyed_groups()
        for key, group in groups.items():
            # Among several kinds of optimizer, only the model tells whose arguments a group changes.
            if group.target or not any(other.target for other in groups.values()):
                check_arguments(group.based_on(config.optimizer), key)
        for key, steps in (("transform.train", config.transform.train), ("transform.eval", config.transform.eval)):
            for name, step in steps.items():
                if step:
                    instantiate(step, f"{key}.{name}", ANY_SIZE)
        if config.dataset.fold is not None and config.dataset.fold >= config.dataset.folds:
            raise UserError(f"dataset.fold must be below dataset.folds={config.dataset.folds}, as folds count from 0.")
        if not engines.is_queued(sweep):
            place(config.strategy, Machine.detect())
    except UserError as error:
        raise in_job(job.choices, error) from error


def _change_engines(sweep: Sweep, overrides: list[str]) -> None:
    for text in sorted(overrides, key=lambda text: key_of(text) != "hydra/launcher"):
        if not any(fnmatchcase(key_of(text), pattern) for pattern in HYDRA_MAY_CHANGE):
            raise UserError(f"A resumed sweep cannot change {key_of(text)}, only {', '.join(HYDRA_MAY_CHANGE)}.")
        if key_of(text) == "hydra/launcher":
            sweep.hydra["launcher"] = assemble_job([text], sweep.config_dir)[1]["launcher"]
        else:
            apply_override({"hydra": sweep.hydra}, parse_override(text), groups=())
    engines.check_engines(sweep)


def _refuse_changes(runner: Runner) -> None:
    """What a single run may change when it resumes, but for whatever would make the jobs unlike each other."""
    for job in runner.sweep.jobs if runner.changes else ():
        planned = job.read_config()
        changed = changed_keys(validate(planned), validate(assemble(runner.changes, runner.sweep.config_dir, planned)))
        for key in changed:
            is_swept = key in job.values or key.partition(".")[0] in job.values
            if is_swept or has_role(key, LENGTH) or not has_role(key, FREE):
                raise UserError(
                    f"A resumed sweep cannot change {key}, or its jobs could not be compared. It may change the "
                    "launcher and, where they are not swept, the strategy, the workers and the place of the data."
                )


@contextmanager
def _working_in(folder: str) -> Iterator[None]:
    """Relative paths among a sweep's arguments start where it was first typed."""
    before = Path.cwd()
    os.chdir(folder if Path(folder).is_dir() else before)
    try:
        yield
    finally:
        os.chdir(before)
