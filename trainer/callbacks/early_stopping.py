"""Stops a run whose validation score has not improved for `train.patience` epochs."""

from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.reporting.text import counted


class EarlyStopping(Callback):
    def __init__(self, patience: int) -> None:
        self.patience = patience

    def on_start(self, run: Run) -> None:
        self.on_epoch_end(run, {})  # a resumed run may have no patience left

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        if (stale := run.progress.stale_epochs) >= self.patience:
            run.stop(f"validation {run.config.train.monitor} has not improved in {counted(stale, 'epoch')}")
