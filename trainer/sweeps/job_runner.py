"""One job of a sweep, in whichever process the launcher gives it."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from trainer.config import Config, importing_from, load_stored, validate
from trainer.config.commands import command_with
from trainer.config.composition import assemble
from trainer.config.tree import escape, leaves, unresolved
from trainer.console import console, printable
from trainer.datasets import Data, load_data, read_data
from trainer.datasets.readers import as_reader
from trainer.engine.checkpoints import load_checkpoint
from trainer.errors import TrainerError, UserError
from trainer.objectives import build_objective
from trainer.reporting.event_file import PREFIX, EventFile, next_event_path
from trainer.reporting.hparams import JOB_ROW, columns_of, results_card, results_of, row_card
from trainer.signals import Signals
from trainer.sweeps import workers
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.state import Job, Sweep
from trainer.training.data_identity import identify, refuse_other_data
from trainer.training.given import Given
from trainer.training.resume import resume
from trainer.training.seen import EARLIER, seen_in
from trainer.training.start import start
from trainer.training.unrecorded import read_for_classes

# The data that this process read last, by the config that it was read with.
_last_read: dict[str, Data] = {}


@dataclass(frozen=True)
class Runner:
    """Runs the jobs of a sweep. It is pickled for the launchers that start other processes."""

    folder: SweepFolder
    sweep: Sweep
    changes: list[str]  # overrides that were given when the sweep was resumed

    def in_worker(self, at_once: int, gpus: int, job: Job) -> None:
        """Run the job in one of `at_once` processes on this machine."""
        workers.take_share(self.folder.path, at_once, gpus)
        console.quiet = True  # the sweep's own process reports on the jobs, and each has its train.log
        if self.folder.stop_request.exists():
            return
        stopping = workers.stopping_with(self.folder.stop_request)
        # Raised, an interruption would make joblib kill the other workers before their checkpoints.
        with suppress(KeyboardInterrupt), Signals().handled(), stopping:
            self.run(job)

    def in_queue(self, job: Job) -> None:
        """Run the job in a process that submitit started."""
        try:
            with workers.checkpoint_before_requeue(), Signals().handled():
                self.run(job)
        except Exception as error:
            self._fail(job, error)

    def _config_of(self, job: Job) -> DictConfig:
        """Return the config that continues the job if it has begun, and otherwise starts it."""
        run = self.folder.run_of(job)
        has_begun = run.config.exists()
        config = load_stored(run.path) if has_begun else job.read_config()
        config = assemble(self.changes, self.sweep.config_dir, config, run.config if has_begun else None)
        path = escape(str(run.path))
        config.merge_with({"task": "resume", "run": path} if has_begun else {"output_dir": path})
        return config

    def rename(self, job: Job, keys: list[str]) -> None:
        """Give a job the name, the tags or the notes that are among the changes. Jobs like it will inherit them."""
        config = self._config_of(job)
        job.config = OmegaConf.to_yaml(unresolved(job.read_config()) | {key: unresolved(config)[key] for key in keys})
        if self.folder.outcome(job).status == "finished":
            resume(config, Given())

    def refuse_changed_data(self) -> None:
        """Refuse to begin jobs on other data than the earlier ones saw. A job that has begun checks its own."""
        begun = [job for job in self.sweep.jobs if self.folder.run_of(job).last.exists()]
        if len(begun) == len(self.sweep.jobs) and not self.sweep.is_search:
            return
        configs = {job.number: validate(self._config_of(job)) for job in begun}
        by_source = {_source_of(configs[job.number]): job for job in begun}
        for job in by_source.values():
            config, checkpoint = configs[job.number], load_checkpoint(self.folder.run_of(job).last)
            with importing_from([config.working_dir]):
                labelling = build_objective(config.objective).labelling
                whole = read_for_classes(config.dataset, labelling, checkpoint["data"]["class names"])
                data = load_data(config.dataset, whole, labelling, seen=seen_in(checkpoint, (EARLIER,)))
                refuse_other_data(checkpoint["data"], identify(data), "sweep")

    def publish(self, job: Job, summary: dict[str, Any]) -> None:
        """Write the job's results for TensorBoard's HParams tab, unless they are there."""
        run = self.folder.run_of(job).path
        if not any(run.glob(f"{PREFIX}*.results")):
            card = results_card(results_of(summary, self.sweep.goal.monitor, self.sweep.goal.headline))
            EventFile(next_event_path(run, "results")).add(card, summary["steps"])

    def run(self, job: Job, changed: Callable[[], None] = lambda: None) -> None:
        """Run the job in this process, note how it ends, and call `changed` after each note."""
        try:
            self.folder.note(job, "running")
            changed()
            self._publish_row(job)
            self.publish(job, _train(self._config_of(job), command_with(job.overrides, self.sweep.config_dir)))
            self.folder.note(job, "finished")
        except KeyboardInterrupt as stop:
            self.folder.note(job, "interrupted", str(stop))
            raise
        except (Exception, SystemExit) as error:
            self._fail(job, error)
        changed()
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def _publish_row(self, job: Job) -> None:
        """Give the job its row in the HParams tab, which shows five settings before any score, so it has few."""
        file = self.folder.run_of(job).path / JOB_ROW
        if not file.exists():
            columns = columns_of(dict(leaves(unresolved(job.read_config()))))
            shown = {key: columns[key] for key in ("model", "optimizer", "optimizer.lr") if key in columns}
            file.parent.mkdir(parents=True, exist_ok=True)
            EventFile(file).add(row_card(shown | job.values, f"{self.folder.path.name}/{job.folder}"), step=0)

    def _fail(self, job: Job, error: BaseException) -> None:
        is_plain = isinstance(error, TrainerError)
        if not is_plain or os.environ.get("HYDRA_FULL_ERROR") == "1":
            print(printable("".join(traceback.format_exception(error))), end="", file=sys.stderr)
        message = str(error) if is_plain else f"{type(error).__name__}: {error}"
        self.folder.note(job, "failed", message, is_mistake=isinstance(error, UserError))


def forget_data() -> None:
    _last_read.clear()


def _train(config: DictConfig, command: str) -> dict[str, Any]:
    typed = validate(config)
    if typed.train.compile:
        torch.compiler.reset()  # torch stops compiling a function that has met a few models
    with importing_from([typed.working_dir]):
        if typed.task == "resume":
            return resume(config, Given())
        return start(config, Given(_shared_data(typed), command=command))


def _source_of(config: Config) -> str:
    return repr((config.dataset.target, config.dataset.arguments, config.dataset.group_column, config.objective))


def _shared_data(config: Config) -> Data | None:
    """Return the data of the previous job, if it is the same. None leaves the reading to the job."""
    # Ranks read faster than they could be sent the data, and a user's own data set may change as it is used.
    if config.strategy.name == "ddp" or not as_reader(config.dataset):
        return None
    source = _source_of(config)
    if source not in _last_read:
        forget_data()
        _last_read[source] = read_data(config.dataset, build_objective(config.objective).labelling)
    data = _last_read[source]
    return _last_read.pop(source) if data.train.images.runs_user_code else data
