"""An exponential moving average of a model's weights and buffers."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class MovingAverage:
    def __init__(self, model: nn.Module, decay: float) -> None:
        self.module = deepcopy(model).requires_grad_(False).eval()
        self.decay = decay
        self._model = model
        # An attention mask's -inf would average to NaN.
        self._is_averaged = [each.is_floating_point() and bool(each.isfinite().all()) for each in _tensors(model)]

    @torch.no_grad()
    def update(self, step: int) -> None:
        # A short memory at first, or a short run would end near its random start.
        decay = min(self.decay, (1 + step) / (10 + step))
        averages, currents = [], []
        for average, current, is_averaged in zip(
            _tensors(self.module), _tensors(self._model), self._is_averaged, strict=True
        ):
            if is_averaged:
                averages.append(average)
                currents.append(current)
            else:
                average.copy_(current)
        get_ema_multi_avg_fn(decay)(averages, currents, None)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
