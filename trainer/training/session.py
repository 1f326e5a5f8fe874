"""One process's part in a run, from reading the data to the summary."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from omegaconf import OmegaConf

from trainer import launch
from trainer.callbacks.cautions import from_scratch_on_few_photos
from trainer.callbacks.summary import Record, versions
from trainer.config.environment import keep_secret
from trainer.config.tree import Tree, texts
from trainer.config.trust import remember_config
from trainer.datasets.stored_manifest import StoredManifest
from trainer.engine.checkpoints import Checkpoint, load_weights
from trainer.engine.intervals import Accountant
from trainer.engine.learner import load_loss
from trainer.engine.loop import Loop
from trainer.engine.milestones import Milestones, tagged
from trainer.engine.pacing import Pacer
from trainer.engine.run import Run
from trainer.engine.state import Checkpointer, calibrated_on_folds, load_last, restore, result_weights
from trainer.engine.timing import stopwatch_for
from trainer.errors import Interrupted, TrainerError, UserError
from trainer.loading.loader import Loaders
from trainer.objectives import build_objective
from trainer.reporting.log import log, logging_to
from trainer.runs.code import start_record, update_record
from trainer.runs.files import write_atomically
from trainer.seeding import host_generators_restored
from trainer.signals import Signals
from trainer.strategies.single import Strategy
from trainer.training.build import Parts, build
from trainer.training.changes import refuse_edits
from trainer.training.compiling import compile_training
from trainer.training.failures import explained
from trainer.training.given import Given
from trainer.training.inputs import describe_inputs
from trainer.training.length import fit_length
from trainer.training.overview import describe_run, describe_schedule_change, facts_of
from trainer.training.precompute import Precomputation
from trainer.training.read import read
from trainer.training.request import RunRequest
from trainer.training.resolve import resolve
from trainer.training.suitability import refuse_unsuited
from trainer.training.torch_settings import torch_settings


class Session:
    """Builds a run in four phases (read, resolve, build, restore), trains it and scores it. Every rank has one."""

    def __init__(self, request: RunRequest, strategy: Strategy, signals: Signals) -> None:
        self.request, self.strategy, self.signals = request, strategy, signals
        self.config, self.folder, self.started = request.config, request.folder, False
        self.record: Record | None = None
        self._earlier_modules = set(sys.modules)

    def run(self) -> dict[str, Any]:
        keep_secret(self.request.stored)  # a rank's process has read no config itself
        with logging_to(self.folder.log if self.strategy.is_main else None):
            try:
                with explained(self.config), torch_settings(self.config.train), ExitStack() as stack:
                    stack.enter_context(host_generators_restored())
                    stack.enter_context(self.strategy.generators_restored())
                    milestones, loaders, precomputation = self._prepare(stack)
                    with self.signals.deferred():
                        precomputation.validate(milestones)
                        Loop(milestones.run, loaders.train, milestones).train()
                    self.strategy.from_main(lambda: update_record(self.folder.path, self._modules()))
                    self._conclude(milestones, loaders)
            except BaseException as error:
                if self.strategy.is_main:
                    with suppress(OSError):
                        self._record_stop(error)
                raise
            return self.strategy.from_main(self.folder.read_summary)

    def _prepare(self, stack: ExitStack) -> tuple[Milestones, Loaders, Precomputation]:
        strategy = self.strategy
        record = self.record = Record(self.folder.path, build_objective(self.config.objective))
        checkpoint = strategy.from_main(lambda: load_last(self.folder)) if self.request.resumes else None
        request = self.request = replace(self.request, given=self._gather_given(record, checkpoint))
        note = strategy.pick_precision(self.config.train, reopened=request.resumes)
        record.objective.fitted = checkpoint["fitted"] if checkpoint else {}

        sources = read(request, record.objective.labelling, checkpoint, strategy)
        record.warnings += sources.warnings
        resolved = resolve(request, sources, checkpoint, strategy)
        self.config = resolved.config
        parts = build(request, resolved.config, sources, record, strategy, stack, restoring=bool(checkpoint))
        if checkpoint:
            record.warnings += restore(parts.run, checkpoint)
        record.warnings += [*sources.data.warnings, *parts.loaders.train.warnings]

        run = parts.run
        precomputation = Precomputation(run, parts.loaders, resolved.chosen, checkpoint, sources.taught)
        loaders, pacer = self._precompute(parts, precomputation, record, checkpoint, note)
        record.progress, record.classes, record.train_samples = run.progress, run.data.classes, len(run.data.train)
        record.facts["fingerprints"] = sources.facts["data"]
        inputs = describe_inputs(run.config, run.data, loaders, run.objective.labelling)
        if run.is_main and not sources.has_manifest:
            StoredManifest.of(sources.data, request.config.dataset, sources.known).save(self.folder.manifest)
        facts = {"inputs": inputs, "familiarity": precomputation.familiarity, **sources.facts, **precomputation.facts}
        checkpointer = self._start(run, resolved.stored, facts, stack)
        if pacer:
            checkpointer.save()  # a resume must find the steps that were chosen
        startup = launch.seconds_since(request.began) - sum(seconds for _, seconds in precomputation.laps)
        run.progress.add_time([("startup", startup), *precomputation.laps])
        accountant = Accountant(run.learner, run.objective, run.progress, stopwatch_for(strategy.device))
        milestones = Milestones(
            run, accountant, parts.evaluator, loaders.val, parts.monitor, checkpointer, self.signals, pacer
        )
        return milestones, loaders, precomputation

    def _gather_given(self, record: Record, checkpoint: Checkpoint | None) -> Given:
        """Store the objects that came from Python, or on a resume fetch those that were not passed again."""
        given = self.request.given
        refuse_unsuited(record.objective, self.config, given.loss)
        if checkpoint:
            refuse_edits(self.folder, checkpoint, self.config)
            given.refuse_missing_callbacks(checkpoint)
        if self.request.resumes:
            return given.completed(self.config, self.folder, "model", "loss")
        record.warnings += self.strategy.from_main(lambda: given.store(self.folder))
        return given

    def _precompute(
        self, parts: Parts, precomputation: Precomputation, record: Record, checkpoint: Checkpoint | None, note: str
    ) -> tuple[Loaders, Pacer | None]:
        """Do the slow work before the first step, and fix the run's length."""
        run, train, began = parts.run, self.config.train, self.request.began
        record.facts = facts_of(run, parts.loaders.train) | precomputation.facts
        has_length = not (checkpoint or (train.time_limit and run.timeline.total_steps))
        if has_length:  # so the overview need not wait
            self._announce(run, record, parts.loaders, note)
        loaders = precomputation.precompute(parts.consumer, parts.evaluator, began, parts.neighbours.look)
        record.facts |= precomputation.facts
        if train.compile and run.timeline.total_steps:
            compile_training(run.learner, loaders.train)
        pacer, lateness = fit_length(run.config, run.learner, loaders, run.timeline, checkpoint, began)
        record.warnings += lateness
        if not has_length:
            self._announce(run, record, loaders, note)
        if checkpoint:
            log.info(describe_schedule_change(run, checkpoint["total_steps"]))
        return loaders, pacer

    def _announce(self, run: Run, record: Record, loaders: Loaders, note: str) -> None:
        log.info(describe_run(run, self.request.placement, record.facts, loaders))
        for warning in record.warnings:
            log.warning(warning)
        for line in filter(None, [note, from_scratch_on_few_photos(run)]):
            log.info(line)

    def _start(self, run: Run, stored: Tree, facts: dict[str, Any], stack: ExitStack) -> Checkpointer:
        """Write the config and start the callbacks. From here on, the folder holds a run whatever happens."""
        text = OmegaConf.to_yaml(stored)
        facts |= {"classes": run.data.classes, "time_limit": run.config.train.time_limit, "config": text}
        checkpointer = Checkpointer(run, facts | {"given_callbacks": list(self.request.given.named_callbacks)})
        self.started = True
        if run.is_main:
            write_atomically(self.folder.config, text)
            remember_config(stored)  # with what `auto` has become
            if self.folder.last.exists():
                update_record(self.folder.path, self._modules())
            else:
                place = run.config.working_dir or "."
                start_record(self.folder.path, self.request.given.command, versions(), self._modules(), place)
        stack.enter_context(run.started())
        checkpointer.save_best()  # in case the run was killed between its two files
        return checkpointer

    def _modules(self) -> list[str]:
        """Return the names of the code that the run names, was given, or has imported."""
        targets = [text for key, text in texts(self.config.model_dump(by_alias=True)) if key.endswith("_target_")]
        return [*targets, *self.request.given.modules, *(sys.modules.keys() - self._earlier_modules)]

    def _conclude(self, milestones: Milestones, loaders: Loaders) -> None:
        """Score the weights that are the run's result, as they were saved."""
        run, accountant, train = milestones.run, milestones.accountant, self.config.train
        loaders.train.close()
        assert self.record
        if loaders.val and not loaders.test and len(run.progress.losses) > 1:  # before the best weights replace these
            self.record.last = milestones.final_validation(run.val, is_calibrated_on_folds=False)
        path, checkpoint = self.strategy.from_main(lambda: result_weights(self.folder))
        for model in {run.learner.result, run.model}:
            load_weights(model.eval(), checkpoint["model"])
        load_loss(run.learner.criterion, checkpoint)
        run.objective.fitted = checkpoint["fitted"]
        accountant.lap("checkpoints")
        is_best = checkpoint["step"] == run.progress.best_step
        self.record.facts["weights"] = {
            "file": path.relative_to(self.folder.path).as_posix(),
            "step": checkpoint["step"],
            "monitor": train.monitor if is_best else None,
            "ema": bool(train.ema_decay),
        }
        self.record.facts["fitted"] = run.objective.fitted
        if loaders.val:
            known, on_folds = milestones.best_val if is_best else None, calibrated_on_folds(checkpoint)
            run.val = milestones.final_validation(known, is_calibrated_on_folds=on_folds)
        if loaders.test:
            run.test = milestones.evaluate(loaders.test).within(run.data.splits["test"])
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
