"""nn.DataParallel: one process that splits each batch between GPUs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import comm

from trainer.config.schema import Precision
from trainer.errors import UserError
from trainer.loading.order import World
from trainer.strategies.replica import Replica
from trainer.strategies.single import Strategy

CANNOT_COMPILE = "DataParallel cannot replicate a model under torch.compile. Use strategy=ddp, or strategy=single."


def split_batch(size: int, devices: int) -> list[int]:
    """Return near-equal shares. Devices sit out rather than take one sample, on which BatchNorm cannot train."""
    used = max(1, min(devices, size // 2))
    return World(ranks=used).shares(size)


def check_replicable(model: nn.Module) -> None:
    if any(hasattr(layer, "_orig_mod") or layer._compiled_call_impl is not None for layer in model.modules()):
        raise UserError(CANNOT_COMPILE)


class _EvenlySplit(nn.DataParallel[Replica]):
    def scatter(self, inputs: tuple[Any, ...], kwargs: Any, device_ids: Sequence[Any]) -> Any:
        (images,) = inputs
        shares = split_batch(len(images), len(device_ids))
        parts: Sequence[Tensor] = comm.scatter(images, device_ids[: len(shares)], shares)
        return tuple((part,) for part in parts), tuple({} for _ in parts)


class DataParallel(Strategy):
    def __init__(self, devices: Sequence[torch.device], precision: Precision = "fp32") -> None:
        super().__init__("dp", devices[0], precision)
        self.own_devices = list(devices)

    def batch_shares(self, batch_size: int) -> list[int]:
        return split_batch(batch_size, len(self.own_devices))

    def for_training(self, model: nn.Module, *, whole: bool = False) -> nn.Module:
        check_replicable(model)
        return _EvenlySplit(Replica(model, self.precision, whole=whole), self.own_devices)

    def for_evaluation(self, model: nn.Module, *, whole: bool = False) -> nn.Module:
        return self.for_training(model, whole=whole).eval()
