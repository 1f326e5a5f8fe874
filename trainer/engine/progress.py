"""How far a run has come, and what it has measured on the way. All of it carries over a resume."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from trainer.config.schema import TrainConfig
from trainer.engine.timing import Lap, Phase
from trainer.objectives import Objective, Score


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

    def steps_of(self, epoch: int) -> range:
        return range(epoch * self.steps_per_epoch, min((epoch + 1) * self.steps_per_epoch, self.total_steps))


@dataclass
class Tally:
    loss_sum: float = 0.0
    score_sum: float = 0.0  # of the objective's headline score
    samples: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss_sum + other.loss_sum, self.score_sum + other.score_sum, self.samples + other.samples)

    @property
    def loss(self) -> float:
        return self.loss_sum / self.samples

    @property
    def score(self) -> float:
        return self.score_sum / self.samples


class Meter:
    """Adds up each batch's results on their device until they are logged, since reading one stalls a GPU."""

    def __init__(self, objective: Objective) -> None:
        self._headline_sum = objective.headline_sum
        self._loss_sum: Tensor | float = 0.0
        self._score_sum: Tensor | float = 0.0
        self._samples = 0

    def add(self, loss: Tensor, logits: Tensor, labels: Tensor) -> None:
        count = logits.shape[0]
        self._samples += count
        self._loss_sum += (loss.item() if loss.is_cpu else loss) * count
        self._score_sum += self._headline_sum(logits, labels)

    def read(self) -> Tally:
        """Return what was added since the last reading."""
        tally = Tally(float(self._loss_sum), float(self._score_sum), self._samples)
        self._loss_sum, self._score_sum, self._samples = 0.0, 0.0, 0
        return tally


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0  # of the latest pass, counted from 0
    closed_step: int = 0  # the step at which the last pass ended and was validated
    samples: int = 0
    epoch_tally: Tally = field(default_factory=Tally)
    seconds: dict[Phase, float] = field(default_factory=dict)
    best_score: float | None = None
    best_step: int | None = None
    best_loss: float | None = None  # beside the best score
    stale_epochs: int = 0
    losses: list[float] = field(default_factory=list)  # of each pass: on validation data, or else in training
    stop_reason: str | None = None  # once a callback has asked to stop

    def add_time(self, laps: list[Lap]) -> None:
        for phase, duration in laps:
            self.seconds[phase] = self.seconds.get(phase, 0.0) + duration

    def record_score(self, value: float, score: Score, loss: float) -> None:
        """Record this step's validation. Any number beats NaN. The lower loss wins a tie, but renews no patience."""
        if self.best_score is None or score.beats(value, self.best_score) or math.isnan(self.best_score):
            self.best_score, self.best_step, self.best_loss, self.stale_epochs = value, self.step, loss, 0
            return
        self.stale_epochs += 1
        if value == self.best_score and self.best_loss is not None and loss < self.best_loss:
            self.best_step, self.best_loss = self.step, loss

    def close_pass(self, *, is_whole_epoch: bool) -> None:
        self.closed_step = self.step
        if is_whole_epoch:
            self.epoch_tally = Tally()

    @classmethod
    def from_dict(cls, saved: dict[str, Any], timeline: Timeline) -> "Progress":
        epoch = max(0, saved["step"] - 1) // timeline.steps_per_epoch
        return replace(cls(**saved), epoch=epoch, epoch_tally=Tally(**saved["epoch_tally"]))
