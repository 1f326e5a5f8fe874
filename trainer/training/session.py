"""One process's part in a run, from reading the data to the summary."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import yaml

from trainer import launch
from trainer.callbacks.cautions import from_scratch_on_few_photos
from trainer.callbacks.summary import Record
from trainer.config import Config
from trainer.config.environment import keep_secret
from trainer.config.stored import parse_stored, text_with_values, with_precision, with_values, without_normalization
from trainer.config.tree import unresolved
from trainer.config.trust import remember_config
from trainer.datasets import Data, load_data, read_data
from trainer.datasets.team import Team, reading_together
from trainer.engine.checkpoints import load_weights
from trainer.engine.evaluation import Evaluator
from trainer.engine.intervals import Accountant
from trainer.engine.learner import load_loss
from trainer.engine.loop import Loop
from trainer.engine.milestones import Milestones, tagged
from trainer.engine.progress import Progress, Timeline
from trainer.engine.run import Run
from trainer.engine.state import Checkpointer, load_last, lost_best, restore, restore_callbacks, result_weights
from trainer.engine.timing import stopwatch_for
from trainer.errors import Interrupted, TrainerError, UserError, did_you_mean
from trainer.loading.build import Consumer
from trainer.loading.loader import Loaders
from trainer.models.weight_files import WeightFile
from trainer.objectives import build_objective
from trainer.objectives.metrics import build_metrics, known_scores, monitored
from trainer.objectives.suitability import refuse_unsuited
from trainer.reporting.log import log, logging_to
from trainer.runs.files import write_atomically
from trainer.runs.folder import RunFolder
from trainer.seeding import host_generators_restored
from trainer.signals import STOP_SIGNALS, Signals
from trainer.strategies.devices import Placement
from trainer.strategies.single import Strategy
from trainer.training.build_callbacks import build_callbacks, neighbours_of
from trainer.training.build_learner import LearnerBuilder
from trainer.training.build_loaders import make_loaders, uses_channels_last
from trainer.training.changes import refuse_edits
from trainer.training.choosing import choose
from trainer.training.compiling import compile_training
from trainer.training.data_identity import identify, refuse_other_data
from trainer.training.failures import explained
from trainer.training.first_weights import read_first_weights
from trainer.training.given import Given
from trainer.training.groundwork import Groundwork
from trainer.training.inputs import describe_inputs
from trainer.training.length import fit_length
from trainer.training.normalization import with_normalization
from trainer.training.overview import describe_run, describe_schedule_change, facts_of, setup_of
from trainer.training.seen import EARLIER, PARTIAL, Seen, leak_warnings, record_seen, seen_by, seen_in, taught_by
from trainer.training.torch_settings import torch_settings

Checkpoint = dict[str, Any] | None


@dataclass(frozen=True)
class RunRequest:
    """A run whose folder is locked for it."""

    config: Config
    config_text: str
    folder: RunFolder
    placement: Placement
    resumes: bool
    began: float  # the task, by `perf_counter`
    given: Given


class Session:
    def __init__(self, request: RunRequest, strategy: Strategy, signals: Signals) -> None:
        self.request, self.strategy, self.signals = request, strategy, signals
        self.config, self.folder, self.given = request.config, request.folder, request.given
        self.text, self.started = request.config_text, False
        self.record: Record | None = None

    def run(self) -> dict[str, Any]:
        keep_secret(yaml.safe_load(self.text))  # a rank's process has read no config itself
        with logging_to(self.folder.log if self.strategy.is_main else None):
            try:
                with explained(self.config), torch_settings(self.config.train), ExitStack() as stack:
                    stack.enter_context(host_generators_restored())
                    stack.enter_context(self.strategy.generators_restored())
                    milestones, loaders, groundwork = self._prepare(stack)
                    with self.signals.deferred():
                        groundwork.validate(milestones)
                        Loop(milestones.run, loaders.train, milestones).train()
                    self._conclude(milestones, loaders)
            except BaseException as error:
                if self.strategy.is_main:
                    with suppress(OSError):
                        self._record_stop(error)
                raise
            return self.strategy.from_main(self.folder.read_summary)

    def _prepare(self, stack: ExitStack) -> tuple[Milestones, Loaders, Groundwork]:
        request, strategy, objective = self.request, self.strategy, build_objective(self.config.objective)
        record = self.record = Record(self.folder.path, objective)
        checkpoint = strategy.from_main(lambda: load_last(self.folder)) if request.resumes else None
        self._gather_given(record, checkpoint)
        precision_note = strategy.pick_precision(self.config.train, reopened=request.resumes)
        data, data_facts, first_weights = self._read_data(record, checkpoint)
        objective.fitted = checkpoint.get("fitted", {}) if checkpoint else {}
        chosen = {} if checkpoint else self._choose(data, first_weights)
        config = self.config = with_normalization(self.config, data, checkpoint["inputs"] if checkpoint else None)

        consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device), strategy.shard, STOP_SIGNALS)
        loaders = stack.enter_context(make_loaders(config, data, consumer))
        timeline = Timeline.of(config.train, len(loaders.train))
        metrics = build_metrics(config.metrics, objective, len(data.classes))
        monitor = monitored(config.train.monitor, known_scores(objective, metrics))
        builder = LearnerBuilder(
            config, objective, data, loaders, strategy, self.given, bool(checkpoint), first_weights
        )
        learner = builder.build(stack, higher_is_better=bool(monitor.higher_is_better))
        evaluator = Evaluator(objective, learner.criterion, metrics, data.classes, strategy, config.tta)
        self._check_monitoring(evaluator, data, needs_scores=learner.rates.needs_scores)
        progress = restore(learner, timeline, checkpoint) if checkpoint else Progress()
        if checkpoint and (lost := strategy.from_main(lambda: lost_best(self.folder, checkpoint))):
            record.warnings.append(f"{lost} The best are chosen anew from here on.")
            progress.best_score = progress.best_step = None

        setup = setup_of(config, loaders.train, learner.model, strategy)
        neighbours = neighbours_of(setup, strategy)
        callbacks = build_callbacks(config, self.given, record, setup, neighbours, strategy)
        if checkpoint:
            restore_callbacks(callbacks, checkpoint, strategy.shard.rank)
        run = Run(config, self.folder.path, data, request.resumes, objective, learner, progress, timeline, callbacks)
        record.warnings += [*data.warnings, *loaders.train.warnings]
        taught = taught_by(first_weights.facts, data_facts) if first_weights else None
        groundwork = Groundwork(run, loaders, chosen, checkpoint, taught)
        record.facts = facts_of(run, loaders.train) | groundwork.facts

        # The groundwork may take long, so the overview comes first unless the run's length is still open.
        if is_settled := not (checkpoint or (config.train.time_limit and timeline.total_steps)):
            self._announce(run, record, loaders, precision_note)
        loaders = groundwork.lay(consumer, evaluator, request.began, neighbours.look)
        record.facts |= groundwork.facts
        if config.train.compile and timeline.total_steps:
            compile_training(learner, loaders.train)
        pacer, lateness = fit_length(config, learner, loaders, timeline, checkpoint, request.began)
        record.warnings += lateness
        if not is_settled:
            self._announce(run, record, loaders, precision_note)
        if checkpoint:
            log.info(describe_schedule_change(run, checkpoint["total_steps"]))

        record.progress, record.classes, record.train_samples = progress, data.classes, len(data.train)
        inputs = describe_inputs(config, data, loaders, objective.labelling)
        checkpointer = self._start(run, stack, {"inputs": inputs, **data_facts, **groundwork.facts})
        if pacer:
            checkpointer.save()  # a resume must find the steps that were chosen
        startup = launch.seconds_since(request.began) - sum(seconds for _, seconds in groundwork.laps)
        progress.add_time([("startup", startup), *groundwork.laps])
        accountant = Accountant(learner, objective, progress, stopwatch_for(strategy.device))
        milestones = Milestones(run, accountant, evaluator, loaders.val, monitor, checkpointer, self.signals, pacer)
        return milestones, loaders, groundwork

    def _choose(self, data: Data, first_weights: WeightFile | None) -> dict[str, Any]:
        """Settle what the config leaves to the machine, in the stored config too."""
        strategy = self.strategy
        if chosen := strategy.from_main(lambda: choose(self.config, data, strategy, self.request.began, first_weights)):
            # The photos have been decoded by now, whatever size is chosen.
            dataset = self.config.dataset.arguments
            stored = chosen | ({"dataset.decode_size": dataset["decode_size"]} if "decode_size" in dataset else {})
            self.config = with_values(self.config, chosen)
            self.text = text_with_values(self.text, stored | {"record.chosen": list(chosen)})
        return chosen

    def _announce(self, run: Run, record: Record, loaders: Loaders, note: str) -> None:
        log.info(describe_run(run, self.request.placement, record.facts, loaders))
        for warning in record.warnings:
            log.warning(warning)
        for line in filter(None, [note, from_scratch_on_few_photos(run)]):
            log.info(line)

    def _gather_given(self, record: Record, checkpoint: Checkpoint) -> None:
        refuse_unsuited(record.objective, self.config, self.given.loss)
        if checkpoint:
            refuse_edits(self.folder, checkpoint, self.config)
            self.given.refuse_missing_callbacks(checkpoint)
        if self.request.resumes:
            self.given = self.given.completed(self.config, self.folder, "model", "loss")
        else:
            record.warnings += self.strategy.from_main(lambda: self.given.store(self.folder))

    def _read_data(self, record: Record, checkpoint: Checkpoint) -> tuple[Data, dict[str, Any], WeightFile | None]:
        """Also what checkpoints keep about the data, and the first weights, which have a say in its split."""
        known_classes = checkpoint["data"]["class names"] if checkpoint else ()
        source = self.config.train.init_from
        first_weights = read_first_weights(source) if source and not checkpoint else None
        labelling, saved = record.objective.labelling, checkpoint or {}
        with reading_together(Team(*self.strategy.shard, self.strategy.gather)):
            whole = self.given.data or read_data(self.config.dataset, labelling, known_classes)
        seen = Seen(seen_in(saved, (EARLIER,)), bool(saved.get(PARTIAL)))
        if first_weights:
            seen = self.strategy.from_main(lambda: seen_by(first_weights.facts, whole, self.config, labelling))
        data = load_data(self.config.dataset, whole, labelling, seen=seen.digests)
        identity = self.strategy.from_main(lambda: identify(data))
        if checkpoint:
            refuse_other_data(checkpoint["data"], identity)
        if first_weights:
            record.warnings += self.strategy.from_main(lambda: list(leak_warnings(data, seen)))
        return data, {"data": identity, **record_seen(data, seen)}, first_weights

    def _check_monitoring(self, evaluator: Evaluator, data: Data, *, needs_scores: bool) -> None:
        train, names = self.config.train, evaluator.check_metrics(data.train)
        if train.monitor not in names:
            raise UserError(f"train.monitor={train.monitor} is not one number.{did_you_mean(train.monitor, names)}")
        if not data.val and (train.patience or needs_scores):
            key = "train.patience" if train.patience else "scheduler=plateau"
            raise UserError(
                f"{key} needs validation data, and this run has none. "
                f"Set dataset.val_fraction above 0, or leave {key} out."
            )

    def _start(self, run: Run, stack: ExitStack, facts: dict[str, Any]) -> Checkpointer:
        """From here on, the folder holds a run whatever happens."""
        text = with_precision(self.text, self.strategy.precision)
        if self.request.config.transform.normalize and not run.config.transform.normalize:
            text = without_normalization(text)
        facts |= {"classes": run.data.classes, "time_limit": run.config.train.time_limit, "config": text}
        checkpointer = Checkpointer(run, facts | {"given_callbacks": list(self.given.named_callbacks)})
        self.started = True
        if run.is_main:
            write_atomically(self.folder.config, text)
            remember_config(unresolved(parse_stored(text, self.folder.config)))  # with what `auto` has become
        stack.enter_context(run.started())
        checkpointer.save_best()  # in case the run was killed between its two files
        return checkpointer

    def _conclude(self, milestones: Milestones, loaders: Loaders) -> None:
        """Score the weights that are the run's result, as they were saved."""
        run, accountant, train = milestones.run, milestones.accountant, self.config.train
        loaders.train.close()
        path, checkpoint = self.strategy.from_main(lambda: result_weights(self.folder))
        for model in {run.learner.result, run.model}:
            load_weights(model.eval(), checkpoint["model"])
        load_loss(run.learner.criterion, checkpoint)
        run.objective.fitted = checkpoint.get("fitted", {})
        accountant.lap("checkpoints")
        is_best = checkpoint["step"] == run.progress.best_step
        assert self.record
        self.record.facts["weights"] = {
            "file": path.relative_to(self.folder.path).as_posix(),
            "step": checkpoint["step"],
            "monitor": train.monitor if is_best else None,
            "ema": bool(train.ema_decay),
        }
        self.record.facts["fitted"] = run.objective.fitted
        if loaders.val:
            run.val = (milestones.best_val if is_best else None) or milestones.evaluate(loaders.val)
        if loaders.test:
            run.test = milestones.evaluate(loaders.test)
            run.log(tagged("test", run.test))
        for callback in run.callbacks.values():
            accountant.lap("evaluation")  # so that the summary counts the pictures before it
            accountant.book_time()
            callback.on_end(run, tagged("val", run.val) | tagged("test", run.test))

    def _record_stop(self, error: BaseException) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        if not self.started and self.request.resumes:
            return  # the folder is as it was
        if not self.record or (not self.started and isinstance(error, UserError)):
            self.folder.withdraw()
            return
        plain = isinstance(error, TrainerError | Interrupted)
        message = str(error) if plain else f"{type(error).__name__}: {error}"
        self.folder.write_summary(self.record.summary("interrupted" if interrupted else "failed", message))
        log.error(message, exc_info=None if plain else error)
        if interrupted:
            if self.record.diagnosis.verdict != "unknown":
                log.info(self.record.diagnosis.text)
            log.info("Continue with: %s", self.folder.resume_command)
