"""The model with everything that changes its weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from trainer.config.schema import TrainConfig
from trainer.engine.checkpoints import bare_weights, load_weights
from trainer.models.losses import Loss
from trainer.optim.ema import MovingAverage
from trainer.optim.groups import load_optimizer
from trainer.optim.schedules import Schedule
from trainer.optim.stepping import take_step
from trainer.seeding import host_generators_restored
from trainer.strategies.single import Strategy


class Learner:
    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        schedules_over: Callable[[int], Sequence[Schedule]],
        total_steps: int,
        strategy: Strategy,
        config: TrainConfig,
    ) -> None:
        """`schedules_over` a number of steps gives one for each of the optimizer's parameter groups."""
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self._schedules_over = schedules_over
        self.lay_schedules(total_steps)
        self.strategy, self.config = strategy, config
        self.scaler = torch.amp.GradScaler(strategy.device.type, enabled=strategy.precision == "fp16")
        self.average = MovingAverage(model, config.ema_decay) if config.ema_decay else None
        self.wrapped = strategy.for_training(model)
        self.grad_norm: Tensor | None = None  # of the last step, before clipping, if it was measured
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.base_rates = [group["lr"] for group in optimizer.param_groups]

    @property
    def result(self) -> nn.Module:
        """The weights that are evaluated and kept."""
        return self.average.module if self.average else self.model

    @property
    def rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def lay_schedules(self, total_steps: int) -> None:
        self.schedules = self._schedules_over(total_steps)

    def backward(
        self, images: Tensor, labels: Tensor, *, batch_size: int, step_size: int, last: bool
    ) -> tuple[Tensor, Tensor]:
        """Add this rank's share of one batch to the gradients, and return its detached loss and logits.

        The sizes count the samples of all ranks. Weighting by them makes the step's gradient the mean over its
        samples, however unevenly batches and ranks divide them.
        """
        with nullcontext() if last else self.strategy.accumulating(self.wrapped):
            logits = self.strategy.forward(self.wrapped, images, batch_size)
            loss = self.loss(logits, labels) if len(logits) else logits.sum()
            weight = len(logits) * self.strategy.shard.ranks / step_size
            self.scaler.scale(loss if weight == 1 else loss * weight).backward()
        return loss.detach(), logits.detach()

    def update(self, step: int, *, measure: bool) -> None:
        for group, rate, schedule in zip(self.optimizer.param_groups, self.base_rates, self.schedules, strict=True):
            group["lr"] = rate * float(schedule(step))  # a NumPy number would end up in the checkpoint
        self.grad_norm = self._measure_and_clip() if measure or self.config.clip_norm else None
        if self.scaler.is_enabled():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            take_step(self.optimizer, step)
        self._drop_gradients()
        if self.average:
            self.average.update(step)

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Passes and updates made in here leave nothing behind, not even in the generators."""
        state = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), self.state_dict())
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        with host_generators_restored():
            yield
        self._drop_gradients()
        self.load_state_dict(state)
        for buffer, before in zip(self.model.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def _drop_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _measure_and_clip(self) -> Tensor:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        if not self.config.clip_norm:
            # Measuring leaves the gradients alone, so how often a run logs cannot change its weights.
            return nn.utils.get_total_norm(gradients, self.config.clip_norm_type) / self.scaler.get_scale()
        self.scaler.unscale_(self.optimizer)
        return nn.utils.clip_grad_norm_(self._parameters, self.config.clip_norm, self.config.clip_norm_type)

    def weights_are_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self._parameters]).all())

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": bare_weights(self.model),
            "ema": bare_weights(self.average.module) if self.average else None,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.model, state["model"])
        if self.average:
            load_weights(self.average.module, state["ema"])
        load_optimizer(self.optimizer, state["optimizer"])
        if state["scaler"]:  # empty unless the run was in fp16
            self.scaler.load_state_dict(state["scaler"])
