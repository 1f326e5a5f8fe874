"""`Listener`, which came before callbacks. One can be passed wherever a callback can."""

from typing import NamedTuple

from torch import Tensor

from trainer.engine.callback import Callback, Metrics
from trainer.engine.intervals import Interval
from trainer.engine.progress import Tally
from trainer.engine.run import Run
from trainer.loading.finishing import Batch
from trainer.objectives.classification.results import ClassResults


class EpochResult(NamedTuple):
    epoch: int  # counted from 0
    step: int
    train: Tally
    val: ClassResults | None
    is_best: bool


class Listener(Callback):
    def pass_started(self, epoch: int, steps: range, done: int) -> None: ...
    def began(self, images: Tensor, labels: Tensor) -> None: ...
    def stepped(self, samples: int) -> None: ...
    def logged(self, interval: Interval) -> None: ...
    def epoch_ended(self, result: EpochResult) -> None: ...
    def tested(self, step: int, test: ClassResults) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...

    _epoch = 0

    def on_batch_end(self, run: Run, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        earlier, self._epoch = self._epoch, run.epoch
        if earlier != run.epoch:
            self.pass_started(run.epoch - 1, run.epoch_steps, run.step - run.epoch_steps.start)
        if not earlier:
            self.began(batch.images, batch.labels)

    def on_step_end(self, run: Run) -> None:
        self.stepped(run.step_size)

    def on_log(self, run: Run, metrics: Metrics) -> None:
        if run.interval:
            self.logged(run.interval)

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        val = ClassResults.of(run.val) if run.val else None
        self.epoch_ended(EpochResult(run.epoch - 1, run.step, run.progress.epoch_tally, val, run.is_best))

    def on_checkpoint(self, run: Run) -> None:
        self.flush()

    def on_end(self, run: Run, metrics: Metrics) -> None:
        if run.test:
            self.tested(run.step, ClassResults.of(run.test))

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        self.close()
