"""DistributedDataParallel: one process for each device, which takes its share of every global batch."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from trainer.config.schema import StrategyConfig
from trainer.errors import TrainerError, UserError
from trainer.loading.order import World
from trainer.strategies.replica import batch_norms, running_statistics
from trainer.strategies.single import Strategy, Value


class Distributed(Strategy):
    """Trains with DDP in the default process group, which must exist.

    `host_group` is Gloo, so that agreeing on a number never waits for a GPU.
    """

    def __init__(self, config: StrategyConfig, device: torch.device, host_group: dist.ProcessGroup | None) -> None:
        super().__init__("ddp", device)
        self.world = World(dist.get_rank(), dist.get_world_size())
        self._config, self._host_group = config, host_group

    def adapt(self, model: nn.Module) -> nn.Module:
        return super().adapt(synchronized(model) if self._config.sync_batchnorm else model)

    def for_training(self, model: nn.Module, *, whole: bool = False) -> nn.Module:
        wrapped = DistributedDataParallel(
            super().for_training(model, whole=whole),
            device_ids=[self.device] if self.device.type == "cuda" else None,
            find_unused_parameters=self._config.find_unused_parameters,
        )
        if self.world.ranks > 2 and (self.device.type == "cpu" or torch.are_deterministic_algorithms_enabled()):
            wrapped.register_comm_hook(None, _average_in_rank_order)
        return wrapped

    def forward(self, wrapped: nn.Module, images: Tensor, global_size: int) -> Any:
        synchronizes = self._config.sync_batchnorm
        if synchronizes and global_size >= max(2, self.world.ranks):
            return wrapped(images)
        if len(images) and not synchronizes:
            return super().forward(wrapped, images, global_size)
        # A rank without samples must still join the backward pass, so it runs an image that counts for nothing.
        # That is noise, since a model that divides by a norm would make NaN of zeros.
        stand_in = images if len(images) else torch.rand((1, *images.shape[1:]), device=images.device)
        with running_statistics(batch_norms(wrapped)):
            return tree_map_only(Tensor, lambda each: each[: len(images)] if each.ndim else each, wrapped(stand_in))

    def accumulating(self, wrapped: nn.Module) -> AbstractContextManager[object]:
        assert isinstance(wrapped, DistributedDataParallel)
        return wrapped.no_sync()

    def share(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, 0)
            tensor.detach().copy_(shared)

    def average_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        for parameter in parameters:
            gradient = (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad).contiguous()
            dist.all_reduce(gradient)
            parameter.grad = torch.empty_like(parameter).copy_(gradient).div_(self.world.ranks)

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.world.ranks
        dist.all_gather_object(values, value, self._host_group)
        return values

    def largest(self, number: int) -> int:
        numbers = torch.tensor([number])
        dist.all_reduce(numbers, dist.ReduceOp.MAX, self._host_group)
        return int(numbers)

    def from_main(self, action: Callable[[], Value]) -> Value:
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = action()
            except TrainerError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, 0, self._host_group)
        if isinstance(outcome[0], TrainerError):
            raise outcome[0]
        return outcome[0]


def synchronized(model: nn.Module) -> nn.Module:
    """Return the model with SyncBatchNorm layers. torch would also convert subclasses, and drop what they add."""
    for layer in batch_norms(model.train()):
        if type(layer).forward not in (nn.BatchNorm2d.forward, nn.SyncBatchNorm.forward):
            raise UserError(
                f"strategy.sync_batchnorm=true would replace {type(layer).__name__}, and lose whatever else that "
                "layer does. Set it to false, or let your model convert its own layers."
            )
    return nn.SyncBatchNorm.convert_sync_batchnorm(model)


def _average_in_rank_order(_state: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Average a bucket's gradients by adding them in the order of the ranks.

    An all-reduce adds in an order that depends on a value's place in its bucket, and DDP rearranges the buckets after a
    process's first step. With three ranks or more, a resumed run would round differently.
    """
    gradients = bucket.buffer()
    parts = [torch.empty_like(gradients) for _ in range(dist.get_world_size())]

    def average(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.wait()
        return gradients.copy_(sum(parts[1:], parts[0])).div_(len(parts))

    return dist.all_gather(parts, gradients, async_op=True).get_future().then(average)
