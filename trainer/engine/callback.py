"""Who listens to a run. This file imports no torch, so that `import trainer` need not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from trainer.engine.run import Run
    from trainer.loading.finishing import Batch

Metrics = dict[str, float]


class Callback:
    """Override only the hooks that you need. Each rank has its own copy, so write files only `if run.is_main`.

    `metrics` is a flat dict by TensorBoard tag, such as `val/accuracy`. It is the same on every rank, except for
    `memory/` and whatever a callback logs on one rank alone.
    """

    def on_start(self, run: Run) -> None:
        """Before this process's first step, and so again after each resume."""

    def on_epoch_start(self, run: Run) -> None:
        """Once for each epoch. A resume in the middle of one does not repeat it."""

    def on_batch_end(self, run: Run, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        """After the backward pass on this rank's `batch.images`, `.labels` and `.ids`, before the optimizer's step."""

    def on_step_end(self, run: Run) -> None:
        """After each optimizer step."""

    def on_log(self, run: Run, metrics: Metrics) -> None:
        """Whenever numbers are logged: every `train.log_every` steps, after scoring, and by `run.log`."""

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        """After validation, before the checkpoint. `metrics` has the epoch's training means and validation scores."""

    def on_checkpoint(self, run: Run) -> None:
        """Just before a checkpoint is written."""

    def on_end(self, run: Run, metrics: Metrics) -> None:
        """After the test. The model holds the best weights, and `metrics` their validation and test scores."""

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        """Last, however the run ended, if `on_start` was called."""

    def state_dict(self) -> dict[str, Any]:
        """What a resume must restore, as tensors, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes what `state_dict` gave on this rank. A resume calls it before `on_start`."""
