"""The base class of whatever listens to a run.

It names `Run` and `Batch` only in annotations, so that `import trainer` need not import torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from trainer.engine.run import Run
    from trainer.loading.finishing import Batch

Metrics = dict[str, float]


class Callback:
    """Listens to a run through hooks. Override only those that you need.

    Each rank has its own copy, so write files only `if run.is_main`.

    `metrics` is a flat dict by TensorBoard tag, such as `val/accuracy`. It is the same on every rank, except for
    `memory/` and whatever a callback logs on one rank alone.
    """

    def on_start(self, run: Run) -> None:
        """Called before this process's first step, and so again after each resume."""

    def on_epoch_start(self, run: Run) -> None:
        """Called once for each epoch. A resume in the middle of one does not repeat it."""

    def on_batch_end(self, run: Run, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        """Called between the backward pass and the update, with this rank's `batch.images`, `.labels` and `.ids`."""

    def on_step_end(self, run: Run) -> None:
        """Called after each optimizer step."""

    def on_log(self, run: Run, metrics: Metrics) -> None:
        """Called whenever numbers are logged: every `train.log_every` steps, after scoring, and by `run.log`."""

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        """Called after validation, before the checkpoint, with the epoch's training means and validation scores."""

    def on_checkpoint(self, run: Run) -> None:
        """Called just before a checkpoint is written."""

    def on_end(self, run: Run, metrics: Metrics) -> None:
        """Called after the test. The model holds the best weights, and `metrics` their validation and test scores."""

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        """Called last, however the run ended, if `on_start` was called."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a resume must restore, as tensors, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave on this rank. A resume calls it before `on_start`."""
