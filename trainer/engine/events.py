"""What the train loop tells those who listen. It does not know who they are."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from trainer.engine.evaluation import Evaluation
from trainer.engine.progress import Tally
from trainer.engine.timing import Lap, Phase, Throughput


@dataclass(frozen=True)
class Interval:
    """The steps since the last logging point, over all ranks."""

    step: int  # the last of them, counted from 1
    steps: int
    tally: Tally
    rate: float
    grad_norm: float | None
    seconds: dict[Phase, float]
    laps: Sequence[list[Lap]]  # for each rank, in the order they happened
    forward_seconds: Sequence[float]  # for each rank, measured only where there are several

    @property
    def throughput(self) -> Throughput | None:
        return Throughput.of(self.seconds, self.tally.samples, self.steps)


@dataclass(frozen=True)
class EpochResult:
    epoch: int  # counted from 0
    step: int
    train: Tally
    val: Evaluation | None
    is_best: bool


class Listener:
    def pass_started(self, epoch: int, steps: range, done: int) -> None:
        """The epoch holds `steps`, of which the first `done` were taken before a resume."""

    def began(self, images: Tensor, labels: Tensor) -> None:
        """The first batch that this process trains on."""

    def stepped(self, samples: int) -> None:
        """Called after every step, so it must be quick."""

    def logged(self, interval: Interval) -> None: ...

    def epoch_ended(self, result: EpochResult) -> None: ...

    def tested(self, step: int, test: Evaluation) -> None: ...

    def flush(self) -> None:
        """A checkpoint follows. What was reported so far must not be lost if the process is."""

    def close(self) -> None: ...
