"""The run as its callbacks see it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat

import torch
from torch import Tensor, nn

from trainer.config import Config
from trainer.datasets import Data
from trainer.engine.callback import Callback, Metrics
from trainer.engine.intervals import Interval
from trainer.engine.learner import Learner
from trainer.engine.progress import Progress, Timeline
from trainer.objectives import Evaluation, Objective


@dataclass(eq=False, repr=False)
class Run:
    """What a callback's hooks are given.

    Attributes:
        config: The checked config, as in `run.config.train.epochs`.
        folder: The run's folder.
        data: The splits. `run.data.train.images.name(id)` is the file behind one of a batch's `ids`.
        is_resumed: Whether an earlier process began this run.
        val: The latest validation, with `ids`, `scores` and `columns`; in `on_end`, that of the best weights.
        test: The same for the test split, in `on_end`.
        step_size: The samples of the latest step, over all ranks.
        interval: The timings behind the training figures, during the `on_log` that reports them.
    """

    config: Config
    folder: Path
    data: Data
    is_resumed: bool
    objective: Objective
    learner: Learner
    progress: Progress
    timeline: Timeline
    callbacks: dict[str, Callback] = field(default_factory=dict)
    val: Evaluation | None = None
    test: Evaluation | None = None
    step_size: int = 0
    interval: Interval | None = None
    _hooks: dict[str, list[Callable[..., None]]] = field(default_factory=dict)
    _being_logged: Metrics | None = None

    @property
    def model(self) -> nn.Module:
        """The bare module that trains."""
        return self.learner.model

    @property
    def loss(self) -> Callable[..., Tensor]:
        """The loss, as it was built or given."""
        return self.learner.criterion.bare

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer, with the parameter groups of all. The schedule sets their rates anew before each step."""
        return self.learner.optimizer

    @property
    def device(self) -> torch.device:
        """This rank's device."""
        return self.learner.strategy.device

    @property
    def is_main(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.learner.strategy.is_main

    @property
    def step(self) -> int:
        """The optimizer steps taken so far."""
        return self.progress.step

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 1."""
        return self.progress.epoch + 1

    @property
    def epoch_steps(self) -> range:
        """The values of `step` before each of this epoch's steps."""
        return self.timeline.steps_of(self.progress.epoch)

    @property
    def is_best(self) -> bool:
        """Whether the weights have just been validated as the best so far."""
        return self.progress.best_step == self.step

    def log(self, tag: str | Mapping[str, SupportsFloat], value: SupportsFloat = float("nan")) -> None:
        """Send a number, or a dict of them by tag, to TensorBoard, `metrics.csv` and the logger, at this step.

        Those listen on the main rank. On a GPU, logging a tensor waits for it.
        """
        values = {tag: value} if isinstance(tag, str) else tag
        metrics = {name: float(each.detach() if isinstance(each, Tensor) else each) for name, each in values.items()}
        if self._being_logged is not None:  # from inside on_log; the built-in callbacks come last, and will see it
            self._being_logged.update(metrics)
            return
        self._being_logged = metrics
        try:
            self.tell("on_log", metrics)
        finally:
            self._being_logged = None

    def stop(self, reason: str = "a callback asked for it") -> None:
        """End training on all ranks after the current step. The run is then validated, saved and tested as usual."""
        self.progress.stop_reason = self.progress.stop_reason or reason

    def tell(self, hook: str, *arguments: Any) -> None:
        """Call that hook of each callback that overrides it."""
        if hook not in self._hooks:
            idle = getattr(Callback, hook)
            methods = (getattr(callback, hook) for callback in self.callbacks.values())
            self._hooks[hook] = [method for method in methods if getattr(method, "__func__", None) is not idle]
        for method in self._hooks[hook]:
            method(self, *arguments)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Call each callback's `on_start`, and its `on_exit` on leaving."""
        with ExitStack() as stack:
            for callback in self.callbacks.values():
                callback.on_start(self)
                stack.push(lambda _, error, __, each=callback: each.on_exit(self, error))
            yield
