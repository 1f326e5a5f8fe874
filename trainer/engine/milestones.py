"""What happens between the loop's steps: logging, validation, checkpoints, and agreeing when to stop."""

import math
from dataclasses import dataclass

from trainer.engine.callback import Metrics
from trainer.engine.evaluation import Evaluator
from trainer.engine.intervals import Accountant
from trainer.engine.pacing import Pacer
from trainer.engine.run import Run
from trainer.engine.state import Checkpointer
from trainer.errors import RunError
from trainer.loading.loader import Loader
from trainer.objectives import Evaluation, Score
from trainer.signals import Signals, interruption


def tagged(split: str, evaluation: Evaluation | None) -> Metrics:
    return {f"{split}/{name}": value for name, value in evaluation.scores.items()} if evaluation else {}


@dataclass
class Milestones:
    """Logs, validates, saves and stops a run. Every rank calls each method, at the same step."""

    run: Run
    accountant: Accountant
    evaluator: Evaluator
    val_loader: Loader | None
    monitor: Score
    checkpointer: Checkpointer
    signals: Signals
    pacer: Pacer | None  # with a time limit, unless the run follows the steps that it chose before
    best_val: Evaluation | None = None  # None until this process has seen the best epoch

    def __post_init__(self) -> None:
        self.progress, self.strategy = self.run.progress, self.run.learner.strategy

    def begin_epoch(self) -> bool:
        """Begin or resume the next epoch. Return False when training is over."""
        progress, timeline = self.progress, self.run.timeline
        self._share_stop_reason()
        is_stopped = progress.stop_reason and 0 < progress.closed_step == progress.step
        if is_stopped or progress.closed_step >= timeline.total_steps:
            return False
        progress.epoch = progress.closed_step // timeline.steps_per_epoch
        if progress.step == self.run.epoch_steps.start:
            self._stop_if_signalled()  # not after the hook, which the resume would repeat
            self.run.tell("on_epoch_start")
        return True

    def may_step(self) -> bool:
        """Return whether the epoch goes on. It takes one step at least, so that there is something to validate."""
        if self.progress.step > self.progress.closed_step and self._stop_if_signalled():
            return False
        if self.pacer and self.progress.step >= self.pacer.next_look:
            self._keep_time(self.pacer)
        return True

    def log(self) -> None:
        if not (interval := self.accountant.close_interval()):
            return
        self._require_finite("training loss", interval.tally.loss)
        self.run.interval = interval
        self.run.log(self.accountant.interval_metrics(interval))
        self.run.interval = None
        self.accountant.lap("logging")

    def validate_start(self, *, calibrate: bool) -> None:
        """Validate and save the first weights as epoch 0."""
        self.progress.epoch = -1
        self.validate(calibrate=calibrate)
        self.save()

    def validate(self, *, calibrate: bool = True) -> None:
        run, progress = self.run, self.progress
        is_last = progress.step >= run.timeline.total_steps or progress.stop_reason
        run.val = None
        if self.val_loader and (is_last or (progress.epoch + 1) % run.config.train.validate_every == 0):
            run.val = self.evaluate(self.val_loader, calibrate=calibrate and run.config.train.calibrate)
            self._require_finite("validation loss", run.val.scores["loss"])
            score = run.val.scores[run.config.train.monitor]
            progress.record_score(score, self.monitor, run.val.scores["loss"])
            run.learner.rates.scores[progress.epoch] = score
            if run.is_best:
                self.best_val = run.val
            run.log(tagged("val", run.val))
            progress.losses.append(run.val.scores["loss"])
        elif not self.val_loader:
            progress.losses.append(progress.epoch_tally.loss)
        run.tell("on_epoch_end", self.accountant.training_metrics(progress.epoch_tally) | tagged("val", run.val))
        self.accountant.lap("evaluation")
        progress.close_pass(is_whole_epoch=progress.step % run.timeline.steps_per_epoch == 0)

    def final_validation(self, known: Evaluation | None, *, is_calibrated_on_folds: bool) -> Evaluation:
        """Return the validation of the model's weights, which may be `known`, with its calibration cross-fitted."""
        assert self.val_loader and self.run.data.val
        has_fitted = self.run.config.train.calibrate and not is_calibrated_on_folds
        evaluation = known or self.evaluate(self.val_loader, keep_raw=has_fitted)
        return self.evaluator.cross_fit(evaluation, self.run.data.val)

    def evaluate(self, loader: Loader, **options: bool) -> Evaluation:
        model = self.run.learner.taking_features(self.run.learner.result)
        evaluation = self.evaluator.evaluate(model, loader, self._stop_if_signalled, **options)
        self.accountant.lap("evaluation")
        return evaluation

    def save(self) -> None:
        if not self.run.learner.weights_are_finite():
            raise self._diverged("Some weights are NaN or infinite")
        self.run.tell("on_checkpoint")
        self._share_stop_reason()
        self.accountant.book_time()
        self.checkpointer.save()
        self.accountant.lap("checkpoints")

    def _keep_time(self, pacer: Pacer) -> None:
        """Revise the run's length for its time limit, by the main rank's clock."""
        timeline = self.run.timeline
        total, pacer.next_look = self.strategy.from_main(
            lambda: (pacer.revise(timeline, self.progress.step), pacer.next_look)
        )
        if total != timeline.total_steps:
            timeline.total_steps = total
            self.run.learner.rates.lay(total)

    def _stop_if_signalled(self) -> bool:
        """Raise if any rank has had a signal. The same exchange tells whether a callback on any has asked to stop."""
        progress = self.progress
        number, is_asked = divmod(self.strategy.largest(2 * self.signals.received + bool(progress.stop_reason)), 2)
        if number:
            # After the last checkpoint the model holds the best weights, which must not replace the last ones.
            if progress.step > progress.closed_step or not progress.step:
                self.log()
                self.save()
            raise interruption(number, f"at step {progress.step:,}, with a checkpoint")
        return bool(is_asked)

    def _share_stop_reason(self) -> None:
        self.progress.stop_reason = next(filter(None, self.strategy.gather(self.progress.stop_reason)), None)

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise self._diverged(f"The {name} is {value}")

    def _diverged(self, finding: str) -> RunError:
        if not self.progress.step:
            return RunError(f"{finding} with the solved head. Try another train.head_penalty, or check the images.")
        has_warmup = "warmup_fraction" in self.run.config.scheduler.arguments
        warmup = ", lengthen scheduler.warmup_fraction" if has_warmup else ""
        return RunError(
            f"{finding} by step {self.progress.step:,}, so training has diverged. Lower optimizer.lr{warmup} "
            "or set train.clip_norm=1. No checkpoint holds the diverged weights."
        )
