"""How far a run has come, and what it has measured on the way. All of it carries over a resume."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.config.schema import Metric, TrainConfig
from trainer.engine.timing import Lap, Phase


@dataclass
class Timeline:
    """The run's length in optimizer steps. A step takes `accumulate` batches, or what is left of the epoch."""

    steps_per_epoch: int
    total_steps: int  # a time limit may change it on the way

    @classmethod
    def of(cls, config: TrainConfig, batches: int) -> "Timeline":
        per_epoch = -(-batches // config.accumulate)
        return cls(per_epoch, min(per_epoch * config.epochs, config.max_steps or per_epoch * config.epochs))

    @property
    def epochs(self) -> int:
        return -(-self.total_steps // self.steps_per_epoch)

    def end_of(self, epoch: int) -> int:
        return min((epoch + 1) * self.steps_per_epoch, self.total_steps)


@dataclass
class Tally:
    loss_sum: float = 0.0
    correct: int = 0
    samples: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss_sum + other.loss_sum, self.correct + other.correct, self.samples + other.samples)

    @property
    def loss(self) -> float:
        return self.loss_sum / self.samples

    @property
    def accuracy(self) -> float:
        return self.correct / self.samples


class Meter:
    """Adds up each batch's results on their device until they are logged, since reading one stalls a GPU."""

    def __init__(self) -> None:
        self._sums: tuple[Tensor, Tensor] | None = None
        self._tally = Tally()

    def add(self, loss: Tensor, logits: Tensor, labels: Tensor) -> None:
        count, tally = logits.shape[0], self._tally
        tally.samples += count
        classes = labels if labels.ndim == 1 else labels.argmax(1)  # a mixed sample counts as its larger part
        if logits.is_cpu:  # where NumPy takes a third of the time, which a small model's step notices
            tally.loss_sum += loss.item() * count
            tally.correct += int(np.count_nonzero(logits.float().numpy().argmax(1) == classes.numpy()))
            return
        if self._sums is None:
            self._sums = loss.new_zeros((), dtype=torch.float32), logits.new_zeros((), dtype=torch.int64)
        self._sums[0].add_(loss, alpha=count)
        self._sums[1].add_((logits.argmax(1) == classes).sum())

    def read(self) -> Tally:
        """What was added since the last reading."""
        tally = self._tally + (Tally(float(self._sums[0]), int(self._sums[1])) if self._sums else Tally())
        self._sums, self._tally = None, Tally()
        return tally


@dataclass
class Progress:
    step: int = 0
    closed_step: int = 0  # the step at which the last pass ended and was validated
    samples: int = 0
    epoch_tally: Tally = field(default_factory=Tally)
    seconds: dict[Phase, float] = field(default_factory=dict)
    best_score: float | None = None
    best_step: int | None = None
    stale_epochs: int = 0

    def add_time(self, laps: list[Lap]) -> None:
        for phase, duration in laps:
            self.seconds[phase] = self.seconds.get(phase, 0.0) + duration

    def record_score(self, score: float, metric: Metric) -> bool:
        """Return whether the validation `score` is the best so far."""
        sign = -1 if metric == "loss" else 1
        if self.best_score is not None and not sign * score > sign * self.best_score:
            self.stale_epochs += 1
            return False
        self.best_score, self.best_step, self.stale_epochs = score, self.step, 0
        return True

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Progress":
        return cls(**{**saved, "epoch_tally": Tally(**saved["epoch_tally"])})
