"""Sets the optimizers' rates before each step, from one of our schedules or from a scheduler of torch's."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.optim import lr_scheduler

from trainer.config import Component, build, import_target
from trainer.config.checking import check
from trainer.config.targets import build_sharing, parameter_names
from trainer.errors import UserError
from trainer.optim.groups import Group

Settings = list[dict[str, Any]]  # for each of an optimizer's parameter groups
Plan = Callable[[int], Settings]
Interval = Literal["auto", "step", "epoch"]

SCHEDULED = ("lr", "momentum", "betas")  # torch's cyclic schedulers move the last two against the rate


class Rates:
    """The learning rates of all groups, as a function of the step and of the validation scores so far.

    So those are all that a resume needs, and the run's length may change on the way.
    """

    def __init__(
        self, config: Component, groups: Sequence[Group], steps_per_epoch: int, higher_is_better: bool
    ) -> None:
        self.groups, self._config, self._steps_per_epoch = groups, config, steps_per_epoch
        self._target = import_target(config.target, "scheduler")
        self._mode = "max" if higher_is_better else "min"
        self.starts = [[_settings_of(each) for each in group.optimizer.param_groups] for group in groups]
        self.scores: dict[int, float] = {}  # of train.monitor, by epoch
        self.plans: list[tuple[Group, int, Plan]] = []

    @property
    def needs_scores(self) -> bool:
        return self._is_a(lr_scheduler.ReduceLROnPlateau)

    def lay(self, total_steps: int) -> None:
        self.plans = [
            self._plan(group, starts, total_steps) for group, starts in zip(self.groups, self.starts, strict=True)
        ]

    def apply(self, step: int) -> None:
        for group, end, plan in self.plans:
            for index, settings in enumerate(plan(min(step, end - 1))):
                group.optimizer.param_groups[index].update(settings if step < end else {"lr": 0.0})

    def main_rate(self, step: int, total_steps: int) -> float:
        """Return what the first optimizer's rate would be in a run of that length."""
        _, end, plan = self._plan(self.groups[0], self.starts[0], total_steps)
        return plan(min(step, end - 1))[0]["lr"]

    def _plan(self, group: Group, starts: Settings, total_steps: int) -> tuple[Group, int, Plan]:
        end = max(1, round(group.until * total_steps))
        is_torchs = callable(self._target) and parameter_names(self._target)[:1] == ["optimizer"]
        return group, end, self._torchs_plan(group, starts, end) if is_torchs else self._own_plan(starts, end)

    def _own_plan(self, starts: Settings, steps: int) -> Plan:
        factor = build(self._config, "scheduler", total_steps=steps)
        if not callable(factor):
            raise UserError(
                f"scheduler._target_={self._config.target} must give a function from step to rate factor, or take "
                "the optimizer as its first argument, as torch's schedulers do."
            )
        # A NumPy number would end up in the checkpoint.
        return lambda step: [{"lr": start["lr"] * float(factor(step))} for start in starts]

    def _torchs_plan(self, group: Group, starts: Settings, steps: int) -> Plan:
        interval = check(self._config.arguments.get("interval", "auto"), Interval, "scheduler.interval")  # type: ignore[arg-type, var-annotated]
        if interval == "auto":
            interval = "step" if self._is_a(lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR) else "epoch"
        if self.needs_scores and interval == "step":
            raise UserError("A plateau is judged after each validation. Set scheduler.interval=epoch.")
        stride = 1 if interval == "step" else self._steps_per_epoch
        length = -(-steps // stride)
        offered = {"total_steps": length, "T_max": length, **({"mode": self._mode} if self.needs_scores else {})}

        def make(optimizer: torch.optim.Optimizer) -> Any:
            return build_sharing({"optimizer": optimizer}, self._config.without("interval"), "scheduler", **offered)

        return _Replayed(make, starts, group.optimizer.defaults, stride, self.scores)

    def _is_a(self, *kinds: type) -> bool:
        return isinstance(self._target, type) and issubclass(self._target, kinds)


@dataclass
class _Replayed:
    """A scheduler of torch's on a stand-in for the optimizer, stepped from its start to wherever it is asked about."""

    make: Callable[[torch.optim.Optimizer], Any]
    starts: Settings
    defaults: dict[str, Any]  # of the real optimizer
    stride: int  # our steps for each of the scheduler's
    scores: dict[int, float]

    def __post_init__(self) -> None:
        self._restart()

    def __call__(self, step: int) -> Settings:
        if step // self.stride < self._position:
            self._restart()
        while self._position < step // self.stride:
            self._optimizer.step()
            if not isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
                self._scheduler.step()
            elif self._position in self.scores:  # not every epoch is validated
                self._scheduler.step(self.scores[self._position])
            self._position += 1
        return [_settings_of(group) | {"lr": float(group["lr"])} for group in self._optimizer.param_groups]

    def _restart(self) -> None:
        groups = [{**deepcopy(start), "params": [torch.zeros(())]} for start in self.starts]
        self._optimizer, self._position = _Idle(groups, self.defaults), 0
        self._scheduler = self.make(self._optimizer)


class _Idle(torch.optim.Optimizer):
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        pass


def _settings_of(group: dict[str, Any]) -> dict[str, Any]:
    return {key: group[key] for key in SCHEDULED if key in group}
