"""The model and the loss, with everything that changes their weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from trainer.config.schema import TrainConfig
from trainer.engine.checkpoints import bare_weights, load_weights
from trainer.loading.finishing import Batch
from trainer.models.build import logits_of
from trainer.models.transfer import hold_frozen_statistics
from trainer.objectives.criterion import Criterion
from trainer.optim.ema import MovingAverage
from trainer.optim.groups import as_one, load_optimizer
from trainer.optim.rates import Rates
from trainer.optim.stepping import take_step
from trainer.seeding import host_generators_restored
from trainer.strategies.single import Strategy

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Learner:
    def __init__(
        self, model: nn.Module, criterion: Criterion, rates: Rates, strategy: Strategy, config: TrainConfig
    ) -> None:
        self.model, self.criterion, self.rates, self.strategy, self.config = model, criterion, rates, strategy, config
        self.optimizer = as_one(rates.groups)
        self.scaler = torch.amp.GradScaler(strategy.device.type, enabled=strategy.precision == "fp16")
        self.average = MovingAverage(model, config.ema_decay) if config.ema_decay else None
        self.wrapped = strategy.for_training(self.taking_features(model), whole=criterion.wants_output)
        self.grad_norm: Tensor | None = None  # of the last step, before clipping, if it was measured
        self._parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        of_model = set(model.parameters())
        self._loss_parameters = [parameter for parameter in self._parameters if parameter not in of_model]
        strategy.share(criterion.module.parameters())
        self._share_loss_buffers()
        self._flaws_by_design = self._buffer_flaws()  # such as the -inf of an attention mask

    @property
    def result(self) -> nn.Module:
        """The weights that are evaluated and kept."""
        return self.average.module if self.average else self.model

    def taking_features(self, model: nn.Module) -> nn.Module:
        """Return `model` or `result`, in a form that takes any batch's `inputs`."""
        return model

    @property
    def rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def train_mode(self) -> None:
        self.wrapped.train()
        self.criterion.module.train()
        hold_frozen_statistics(self.model)

    def backward(self, batch: Batch, batch_size: int, step_size: int, *, last: bool) -> tuple[Tensor, Tensor]:
        """Add this rank's share of one batch to the gradients, and return its detached loss and logits.

        The sizes count the samples of all ranks. Weighting by them makes the step's gradient the mean over its
        samples, however unevenly batches and ranks divide them.
        """
        with nullcontext() if last else self.strategy.accumulating(self.wrapped):
            output = self.strategy.forward(self.wrapped, batch.inputs, batch_size)
            logits, count = logits_of(output), len(batch.ids)
            loss = self.criterion(logits, batch, output) if count else _sum_of_all(output)
            weight = count * self.strategy.world.ranks / step_size
            self.scaler.scale(loss if weight == 1 else loss * weight).backward()
        # Callbacks may keep them, and CUDA graphs write the next pass's outputs over this one's.
        return loss.detach().clone(), logits.detach().clone()

    def update(self, step: int, *, measure: bool) -> None:
        self.rates.apply(step)
        self.strategy.average_gradients(self._loss_parameters)
        self.grad_norm = self._measure_and_clip() if measure or self.config.clip_norm else None
        if self.scaler.is_enabled():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            take_step(self.optimizer, step)
        self._drop_gradients()
        self._share_loss_buffers()
        if self.average:
            self.average.update(step)

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Passes and updates made in here leave nothing behind, not even in the generators."""
        state = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), self.state_dict())
        buffers = [buffer.clone() for buffer in self._buffers()]
        self.train_mode()
        with host_generators_restored():
            yield
        self._drop_gradients()
        self.load_state_dict(state)
        for buffer, before in zip(self._buffers(), buffers, strict=True):
            buffer.copy_(before)

    def _buffers(self) -> list[Tensor]:
        return [*self.model.buffers(), *self.criterion.module.buffers()]

    def _share_loss_buffers(self) -> None:
        """Copy the main rank's buffers of the loss to the others.

        As DDP does for a model's, so that the main rank's checkpoint is every rank's.
        """
        if self.strategy.world.ranks > 1:
            saved = self.criterion.module.state_dict(keep_vars=True).values()
            self.strategy.share(each for each in saved if type(each) is Tensor)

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
        """Tell whether all weights and buffers are finite.

        Every rank calls this, and gets the same answer, though each has buffers of its own.
        """
        are_finite = torch.stack([parameter.isfinite().all() for parameter in self._parameters]).all()
        return not self.strategy.largest(int(not are_finite or not self._buffer_flaws() <= self._flaws_by_design))

    def _buffer_flaws(self) -> set[tuple[str, str]]:
        """Return which of the buffers that a checkpoint holds have a NaN, and which an infinity."""
        saved = self.model.state_dict(keep_vars=True) | self.criterion.module.state_dict(prefix="loss ", keep_vars=True)
        return {
            (name, flaw)
            for name, each in saved.items()
            if type(each) is Tensor and each.dtype in FLOATS and each.layout == torch.strided
            for flaw, is_flawed in (("NaN", torch.isnan), ("infinity", torch.isinf))
            if is_flawed(each).any()
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": bare_weights(self.model),
            "ema": bare_weights(self.average.module) if self.average else None,
            "loss": self.criterion.module.state_dict(),
            "scores": dict(self.rates.scores),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_weights(self.model, state["model"])
        if self.average:
            load_weights(self.average.module, state["ema"])
        load_loss(self.criterion, state)
        self.rates.scores.update(state["scores"])
        load_optimizer(self.optimizer, state["optimizer"])
        if state["scaler"]:  # empty unless the run was in fp16
            self.scaler.load_state_dict(state["scaler"])


def load_loss(criterion: Criterion, checkpoint: Mapping[str, Any]) -> None:
    if checkpoint.get("loss") is not None:  # an exported file has none
        load_weights(criterion.module, checkpoint["loss"], "loss")


def _sum_of_all(output: Any) -> Tensor:
    """Sum every output that has a gradient.

    Stands in for the loss on a rank without samples, whose backward pass must still reach every parameter.
    """
    return torch.stack([each.sum() for each in tree_leaves(output) if getattr(each, "requires_grad", False)]).sum()
