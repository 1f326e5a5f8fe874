"""The train loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from trainer.config.schema import TrainConfig, Views
from trainer.engine.evaluation import Evaluation, evaluate
from trainer.engine.events import EpochResult, Interval, Listener
from trainer.engine.learner import Learner
from trainer.engine.pacing import Pacer
from trainer.engine.progress import Meter, Progress, Tally, Timeline
from trainer.engine.resizing import resized, scale_at
from trainer.engine.state import Checkpointer
from trainer.engine.timing import ForwardTimer, Lap, Stopwatch, hidden_wait, totals
from trainer.errors import RunError
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader, Loaders
from trainer.seeding import SEEDS, Stream, derive_seed
from trainer.signals import Signals, interruption
from trainer.strategies.replica import replica_in
from trainer.strategies.single import Strategy


@dataclass
class Loop:
    learner: Learner
    loaders: Loaders
    strategy: Strategy
    config: TrainConfig
    seed: int
    tta: Views
    timeline: Timeline
    progress: Progress
    checkpointer: Checkpointer
    signals: Signals
    stopwatch: Stopwatch
    listeners: Sequence[Listener] = ()
    pacer: Pacer | None = None  # with a time limit, unless the run follows the steps that it chose before
    best_val: Evaluation | None = None  # None until this process has seen the best epoch
    _meter: Meter = field(default_factory=Meter)
    _unlogged_laps: list[Lap] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._first_step = self._logged_step = self.progress.step
        self._first_seed = derive_seed(self.seed, Stream.STEPS, self.strategy.shard.rank)
        replica, has_peers = replica_in(self.learner.wrapped), self.strategy.shard.ranks > 1
        self._forward_timer = ForwardTimer(replica, self.strategy.device) if has_peers else None

    def run(self) -> None:
        while self.progress.closed_step < self.timeline.total_steps and not self.out_of_patience:
            epoch = self.progress.closed_step // self.timeline.steps_per_epoch
            self._train(epoch)
            self._validate(epoch)
            self._save()

    def _train(self, epoch: int) -> None:
        progress, config = self.progress, self.config
        start, end = epoch * self.timeline.steps_per_epoch, self.timeline.end_of(epoch)
        self._tell(lambda listener: listener.pass_started(epoch, range(start, end), progress.step - start))
        self.learner.wrapped.train()
        fetched = partial(self.stopwatch.lap, "data_wait")
        batches = self.loaders.train.batches(epoch, (progress.step - start) * config.accumulate, fetched)
        while progress.step < end:
            self._stop_if_signalled()
            if self.pacer and progress.step >= self.pacer.next_look:
                self._keep_time(self.pacer)
                end = self.timeline.end_of(epoch)
            after = progress.step + 1
            saves = config.checkpoint_every and after % config.checkpoint_every == 0 and after < end
            logs = after % config.log_every == 0 or after == end or bool(saves)
            self._step(batches, (progress.step - start) * config.accumulate, measure=logs)
            if logs:
                self._log()
            if saves:
                self._save()

    def _step(self, batches: Iterator[Batch], first: int, *, measure: bool) -> None:
        order = self.loaders.train.order
        sizes = [order.global_size(batch) for batch in range(first, min(first + self.config.accumulate, len(order)))]
        step_size = sum(sizes)
        scale = scale_at(self.progress.step, self.config.progressive_resize, self.timeline.total_steps)
        # Dropout then depends on the step alone, so no generator has to be saved for each rank and device.
        self.strategy.seed_devices((self._first_seed + self.progress.step) % SEEDS)
        for position, size in enumerate(sizes, 1):
            self.stopwatch.lap("compute")  # the last batch's, with all that has happened since
            images, labels = next(batches)
            images = resized(images, scale)
            self.stopwatch.lap("transfer")
            last = position == len(sizes)
            loss, logits = self.learner.backward(images, labels, batch_size=size, step_size=step_size, last=last)
            self._meter.add(loss, logits, labels)
        self.learner.update(self.progress.step, measure=measure)
        if self.progress.step == self._first_step:
            self._tell(lambda listener: listener.began(images, labels))
        self.progress.step += 1
        for listener in self.listeners:
            listener.stepped(step_size)

    def _keep_time(self, pacer: Pacer) -> None:
        """The main rank's clock decides for all."""
        total, pacer.next_look = self.strategy.from_main(
            lambda: (pacer.revise(self.timeline, self.progress.step), pacer.next_look)
        )
        if total != self.timeline.total_steps:
            self.timeline.total_steps = total
            self.learner.lay_schedules(total)

    def _log(self) -> None:
        progress = self.progress
        steps, self._logged_step = progress.step - self._logged_step, progress.step
        if not steps:
            return
        self.stopwatch.lap("compute")
        self.account()
        forward = self._forward_timer.read() if self._forward_timer else 0.0
        tallies, laps, forwards = zip(
            *self.strategy.gather((self._meter.read(), self._unlogged_laps, forward)), strict=True
        )
        tally, self._unlogged_laps = sum(tallies, Tally()), []
        if not math.isfinite(tally.loss):
            raise self._diverged(f"The training loss is {tally.loss}")
        progress.samples += tally.samples
        progress.epoch_tally += tally
        norm = None if self.learner.grad_norm is None else float(self.learner.grad_norm)
        correction = hidden_wait(laps)
        progress.add_time(correction)
        seconds = totals(laps[0] + correction)
        interval = Interval(progress.step, steps, tally, self.learner.rate, norm, seconds, laps, forwards)
        self._tell(lambda listener: listener.logged(interval))
        self.stopwatch.lap("logging")

    def _validate(self, epoch: int) -> None:
        progress, monitor = self.progress, self.config.monitor
        val = self.evaluate(self.loaders.val) if self.loaders.val else None
        if val and not math.isfinite(val.loss):
            raise self._diverged(f"The validation loss is {val.loss}")
        is_best = val is not None and progress.record_score(getattr(val, monitor), monitor)
        result = EpochResult(epoch, progress.step, progress.epoch_tally, val, is_best)
        self._tell(lambda listener: listener.epoch_ended(result))
        self.stopwatch.lap("evaluation")
        progress.closed_step = progress.step
        if progress.step % self.timeline.steps_per_epoch == 0:
            progress.epoch_tally = Tally()
        if is_best:
            self.best_val = val

    def evaluate(self, loader: Loader) -> Evaluation:
        model, loss, classes = self.learner.result, self.learner.loss, len(self.loaders.classes)
        evaluation = evaluate(model, loss, loader, self.strategy, classes, self._stop_if_signalled, self.tta)
        self.stopwatch.lap("evaluation")
        return evaluation

    def _save(self) -> None:
        if not self.learner.weights_are_finite():
            raise self._diverged("Some weights are NaN or infinite")
        self._tell(lambda listener: listener.flush())
        self.account()
        self.checkpointer.save(self.progress)
        self.stopwatch.lap("checkpoints")

    def _stop_if_signalled(self) -> None:
        if number := self.strategy.largest(self.signals.received):
            # After the last checkpoint the model holds the best weights, which must not replace the last ones.
            if self.progress.step > self.progress.closed_step or not self.progress.step:
                self._log()
                self._save()
            raise interruption(number, f"at step {self.progress.step:,}, with a checkpoint")

    def account(self) -> None:
        """Bring the time in `progress` up to the last lap."""
        laps = self.stopwatch.read()
        self.progress.add_time(laps)
        self._unlogged_laps += laps

    @property
    def out_of_patience(self) -> bool:
        return self.config.patience is not None and self.progress.stale_epochs >= self.config.patience

    def _tell(self, message: Callable[[Listener], None]) -> None:
        for listener in self.listeners:
            message(listener)

    def _diverged(self, finding: str) -> RunError:
        return RunError(
            f"{finding} by step {self.progress.step:,}, so training has diverged. Lower optimizer.lr, lengthen "
            "scheduler.warmup_fraction or set train.clip_norm=1. No checkpoint holds the diverged weights."
        )
