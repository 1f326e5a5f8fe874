"""One process's part in a run, from reading the data to the summary."""

import os
import platform
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from trainer.config import Config
from trainer.config.stored import with_precision
from trainer.datasets import Data, load_data
from trainer.engine.checkpoints import load_weights
from trainer.engine.events import Listener
from trainer.engine.learner import Learner
from trainer.engine.loop import Loop
from trainer.engine.progress import Progress, Timeline
from trainer.engine.state import Checkpointer, load_last, restore, result_weights
from trainer.engine.timing import Stopwatch, stopwatch_for
from trainer.errors import Interrupted, TrainerError, UserError
from trainer.loading.build import Consumer
from trainer.loading.loader import Loaders
from trainer.reporting import text
from trainer.reporting.diagnosis import Setup
from trainer.reporting.log import log, logging_to
from trainer.reporting.neighbours import Neighbours
from trainer.reporting.observer import Observer
from trainer.reporting.profiler import Profiler
from trainer.reporting.summary import Record
from trainer.reporting.tensorboard import TensorBoardReporter
from trainer.reporting.terminal import TerminalReporter
from trainer.runs.files import write_atomically
from trainer.runs.folder import RunFolder
from trainer.signals import STOP_SIGNALS, Signals
from trainer.strategies.devices import Placement
from trainer.strategies.single import Strategy
from trainer.tasks.assembly import make_learner, make_loaders, torch_settings, uses_channels_last
from trainer.tasks.data_identity import identify, refuse_other_data
from trainer.tasks.failures import explained
from trainer.tasks.inputs import describe_inputs, settle
from trainer.tasks.length import settle_length
from trainer.tasks.overview import describe_run, describe_schedule_change, setup_of


@dataclass(frozen=True)
class Job:
    """A run whose folder is locked for it."""

    config: Config
    config_text: str
    folder: RunFolder
    placement: Placement
    resumes: bool
    began: float  # the task, by `perf_counter`
    data: Data | None = None  # given from Python, in place of the configured data


@dataclass
class Session:
    job: Job
    strategy: Strategy
    signals: Signals
    started: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.config, self.folder = self.job.config, self.job.folder
        self.record = Record(self.folder.path)
        self._board: TensorBoardReporter | None = None
        self._observer: Observer | None = None

    def run(self) -> dict[str, Any]:
        with logging_to(self.folder.log if self.strategy.is_main else None):
            try:
                with explained(self.config), torch_settings(self.config.train), ExitStack() as stack:
                    loop, data = self._prepare(stack)
                    with self.signals.deferred():
                        loop.run()
                    self._test(loop)
                    self._conclude(loop, data)
                loop.stopwatch.lap("evaluation")
                loop.account()
            except BaseException as error:
                if self.strategy.is_main:
                    with suppress(OSError):
                        self._record_stop(error)
                raise
            return self.strategy.from_main(self._finish)

    def _prepare(self, stack: ExitStack) -> tuple[Loop, Data]:
        strategy, record = self.strategy, self.record
        checkpoint = strategy.from_main(lambda: load_last(self.folder)) if self.job.resumes else None
        precision_note = strategy.settle_precision(self.config.train, reopened=self.job.resumes)
        data = load_data(self.config.dataset, self.job.data)
        config = settle(self.config, data, checkpoint["inputs"] if checkpoint else None)
        identity = strategy.from_main(lambda: identify(data))
        if checkpoint:
            refuse_other_data(checkpoint["data"], identity)

        consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device), strategy.shard, STOP_SIGNALS)
        loaders = stack.enter_context(make_loaders(config, data, consumer))
        timeline = Timeline.of(config.train, len(loaders.train))
        learner = make_learner(config, data, loaders, strategy, timeline, restoring=checkpoint is not None)
        progress = restore(learner, checkpoint) if checkpoint else Progress()
        if config.train.patience and not loaders.val:
            raise UserError(
                "train.patience needs validation data, and this run has none. "
                "Set dataset.val_fraction above 0, or leave train.patience out."
            )

        pacer, lateness = settle_length(config, learner, loaders, timeline, checkpoint, self.job.began)

        record.progress, record.classes, record.train_samples = progress, data.classes, len(data.train)
        record.warnings = [*data.warnings, *loaders.train.warnings, *lateness]
        record.facts = self._facts(data, loaders, learner)
        log.info(describe_run(config, self.job.placement, record, loaders, timeline))
        for warning in record.warnings:
            log.warning(warning)
        if precision_note:
            log.info(precision_note)
        if checkpoint:
            log.info(describe_schedule_change(config, learner, progress.step, checkpoint["total_steps"], timeline))

        self.started = True
        setup = setup_of(config, loaders.train, learner.model, strategy)
        neighbours = self._neighbours(setup)
        listeners = self._begin_writing(stack, config, timeline, setup, neighbours) if strategy.is_main else []
        inputs = describe_inputs(config, data, loaders)
        facts = {"classes": data.classes, "inputs": inputs, "data": identity, "time_limit": config.train.time_limit}
        checkpointer = Checkpointer(learner, self.folder if strategy.is_main else None, timeline, facts)
        checkpointer.save_best(progress)  # in case the run was killed between its two files
        if pacer:
            checkpointer.save(progress)  # a resume must find the steps that were chosen
        clock = Stopwatch(since=self.job.began)
        clock.lap("startup")
        progress.add_time(clock.read())
        loop = Loop(
            learner=learner,
            loaders=loaders,
            strategy=strategy,
            config=config.train,
            seed=config.seed,
            tta=config.tta,
            timeline=timeline,
            progress=progress,
            checkpointer=checkpointer,
            signals=self.signals,
            stopwatch=stopwatch_for(strategy.device),
            listeners=listeners,
            pacer=pacer,
        )
        return loop, data

    def _neighbours(self, setup: Setup) -> Neighbours:
        ranks = self.strategy.gather((platform.node(), os.getpid()))
        threads = 1 + setup.workers if setup.on_gpu else max(torch.get_num_threads(), setup.workers)
        return Neighbours([pid for node, pid in ranks if node == platform.node()], min(threads, setup.cores))

    def _begin_writing(
        self, stack: ExitStack, config: Config, timeline: Timeline, setup: Setup, neighbours: Neighbours
    ) -> list[Listener]:
        if self.job.resumes:
            # From here on, a kill must not leave the summary of the earlier, shorter run.
            self.folder.write_summary(self.record.summary("interrupted"))
        config_text = with_precision(self.job.config_text, self.strategy.precision)
        write_atomically(self.folder.config, config_text)
        progress, device = self.record.progress, self.strategy.device
        resumed_step = progress.step if self.job.resumes else None
        self._board = TensorBoardReporter(
            self.folder.path, device, resumed_step, self.record.classes, config.transform.normalize
        )
        self._board.show_config(config_text)
        self._observer = Observer(setup, progress, timeline.total_steps, neighbours)
        listeners = [self._board, self._observer, TerminalReporter(timeline)]
        if config.train.profile:
            listeners.append(Profiler(self.folder.path / "trace.json", timeline.total_steps - progress.step))
        return [stack.enter_context(closing(listener)) for listener in listeners]

    def _facts(self, data: Data, loaders: Loaders, learner: Learner) -> dict[str, Any]:
        config, train = self.config, loaders.train
        return {
            "seed": config.seed,
            "tta": config.tta,
            "dataset": {"name": config.dataset.name, "source": data.source, **data.details},
            "loader": {"path": train.path, "workers": train.num_workers, "transform": train.steps},
            "model": {
                "name": type(learner.model).__name__,
                "parameters": sum(parameter.numel() for parameter in learner.model.parameters()),
                "channels_last": uses_channels_last(config, self.strategy.device),
                "precision": self.strategy.precision,
            },
            "strategy": {
                "name": self.strategy.name,
                "devices": self.strategy.devices(),
                "batch_per_device": self.strategy.batch_shares(config.loader.batch_size),
                "threads": torch.get_num_threads(),
            },
        }

    def _test(self, loop: Loop) -> None:
        """Score the weights that are the run's result, as they were saved."""
        record, loaders, train = self.record, loop.loaders, self.config.train
        loaders.train.close()
        if loop.out_of_patience:
            epochs = text.counted(loop.progress.stale_epochs, "epoch")
            log.info("Stopped early: validation %s has not improved in %s.", train.monitor, epochs)
        path, checkpoint = self.strategy.from_main(lambda: result_weights(self.folder))
        load_weights(loop.learner.result, checkpoint["model"])
        loop.stopwatch.lap("checkpoints")
        record.facts["stopped_early"] = loop.out_of_patience
        record.facts["weights"] = {
            "file": path.relative_to(self.folder.path).as_posix(),
            "step": checkpoint["step"],
            "monitor": train.monitor if loaders.val else None,
            "ema": bool(train.ema_decay),
        }
        if loaders.val:
            record.val = loop.best_val or loop.evaluate(loaders.val)
        if loaders.test:
            record.test = loop.evaluate(loaders.test)
            for listener in loop.listeners:
                listener.tested(loop.progress.step, record.test)

    def _conclude(self, loop: Loop, data: Data) -> None:
        if not (self._board and self._observer):
            return
        record, step = self.record, loop.progress.step
        for name, evaluation, split in (("val", record.val, data.val), ("test", record.test, data.test)):
            if evaluation and split:
                self._board.show_mistakes(step, name, evaluation, split.images)
        loop.stopwatch.lap("evaluation")
        loop.account()
        record.diagnosis = self._observer.diagnosis()
        self._board.show_verdict(step, record.diagnosis.text, loop.progress.seconds)

    def _finish(self) -> dict[str, Any]:
        with explained(self.config):
            self.folder.write_summary(self.record.summary("finished"))
        summary = self.folder.read_summary()
        log.info(text.closing(summary))
        return summary

    def _record_stop(self, error: BaseException) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        if not self.started and self.job.resumes:
            return  # the folder is as it was
        if not self.started and isinstance(error, UserError):
            self.folder.withdraw()
            return
        if self._observer:
            self.record.diagnosis = self._observer.diagnosis()
        plain = isinstance(error, TrainerError | Interrupted)
        message = str(error) if plain else f"{type(error).__name__}: {error}"
        self.folder.write_summary(self.record.summary("interrupted" if interrupted else "failed", message))
        log.error(message, exc_info=None if plain else error)
        if interrupted:
            if self.record.diagnosis.verdict != "unknown":
                log.info(self.record.diagnosis.text)
            log.info("Continue with: %s", self.folder.resume_command)
