"""The train loop."""

from collections.abc import Iterator
from functools import partial

from trainer.engine.milestones import Milestones
from trainer.engine.resizing import resized, scale_at
from trainer.engine.run import Run
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.seeding import SEEDS, Stream, derive_seed


class Loop:
    def __init__(self, run: Run, loader: Loader, milestones: Milestones) -> None:
        self.run, self.loader, self.milestones, self.config = run, loader, milestones, run.config.train
        self.meter, self.lap = milestones.accountant.meter, milestones.accountant.lap
        self.first_seed = derive_seed(run.config.seed, Stream.STEPS, run.learner.strategy.world.rank)

    def train(self) -> None:
        while self.milestones.begin_epoch():
            self.train_epoch()
            self.milestones.log()
            self.milestones.validate()
            self.milestones.save()

    def train_epoch(self) -> None:
        run, config = self.run, self.config
        run.learner.train_mode()
        batches = self.loader.read(run.progress.epoch, self.first_batch(), partial(self.lap, "data_wait"))
        while run.step in run.epoch_steps and self.milestones.may_step():
            after, end = run.step + 1, run.epoch_steps.stop
            saves = bool(config.checkpoint_every and after % config.checkpoint_every == 0 and after < end)
            logs = after % config.log_every == 0 or after == end or saves
            self.step(batches, measure=logs)
            if logs:
                self.milestones.log()
            if saves:
                self.milestones.save()

    def step(self, batches: Iterator[Batch], *, measure: bool) -> None:
        run, learner = self.run, self.run.learner
        sizes = self.loader.order.global_sizes(self.first_batch(), self.config.accumulate)
        scale = scale_at(run.step, self.config.progressive_resize, run.timeline.total_steps)
        # Dropout then depends on the step alone, so no generator has to be saved for each rank and device.
        learner.strategy.seed_devices((self.first_seed + run.step) % SEEDS)
        run.step_size = sum(sizes)
        for position, size in enumerate(sizes, 1):
            self.lap("compute")  # the last batch's, with all that has happened since
            batch = resized(next(batches), scale)
            self.lap("transfer")
            loss, logits = learner.backward(batch, size, run.step_size, last=position == len(sizes))
            self.meter.add(loss, logits, batch.labels)
            run.tell("on_batch_end", batch, loss, logits)
        learner.update(run.step, measure=measure)
        run.progress.step += 1
        run.tell("on_step_end")

    def first_batch(self) -> int:
        """Return the number, within its epoch, of the next step's first batch."""
        return (self.run.step - self.run.epoch_steps.start) * self.config.accumulate
