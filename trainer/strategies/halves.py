"""train.split_batch: two threads that each take half of a batch through the whole model.

torch's own threads meet in every operation, so one that has lost its core holds up the other hundreds of times in a
step. These two meet twice. The result is the same on one thread, and whatever else the machine is doing.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainer.errors import UserError
from trainer.strategies.replica import Replica

Value = TypeVar("Value")
Both = Callable[[Callable[[int], Value]], list[Value]]
SMALLEST_HALF = 16


@contextmanager
def two_teams() -> Iterator[Both[Any]]:
    """Give half of torch's threads to a second team. Yield a function that runs `work(0)` here, `work(1)` there."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield lambda work: [work(0), work(1)]
        return

    def both(work: Callable[[int], Value]) -> list[Value]:
        second = other.submit(work, 1)
        return [work(0), second.result()]

    torch.set_num_threads(threads // 2)  # the other thread takes this number up too
    try:
        with ThreadPoolExecutor(1, "second-half") as other:
            yield both
    finally:
        torch.set_num_threads(threads)


class Halves(nn.Module):
    """Runs a model on the two halves of a batch. BatchNorm sees one half, and keeps the statistics of the first."""

    def __init__(self, replica: Replica, both: Both[Any]) -> None:
        super().__init__()
        self.replica, self._both = replica, both
        # A second model with the same parameters. In a tuple, it is no part of this module.
        self._models = replica, deepcopy(replica, {id(each): each for each in replica.parameters()})
        self._layers = list(zip(*(model.modules() for model in self._models), strict=True))

    def forward(self, images: Tensor) -> Tensor:
        if type(images) is not Tensor or len(images) < 2 * SMALLEST_HALF:
            return self.replica(images)
        for ours, theirs in self._layers:
            theirs.training = ours.training
        for own, copy in zip(*(model.buffers() for model in self._models), strict=True):
            copy.copy_(own)
        halves, has_gradients = images.chunk(2), torch.is_grad_enabled()

        def run(half: int) -> Tensor:
            with torch.set_grad_enabled(has_gradients):
                return self._models[half](halves[half])

        return _InHalves.apply(self._both, run, *(each for each in self.parameters() if each.requires_grad))


class _InHalves(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, both: Both[Any], run: Callable[[int], Tensor], *parameters: Tensor) -> Tensor:
        before = torch.get_rng_state()
        context.both, context.parameters, context.outputs = both, parameters, both(run)
        if not torch.equal(before, torch.get_rng_state()):
            raise UserError(
                "The model draws random numbers, as dropout does, and two threads would not repeat them. "
                "Set train.split_batch=false."
            )
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        halves = gradient.chunk(2)

        def gradients(half: int) -> Sequence[Tensor]:
            return torch.autograd.grad(context.outputs[half], context.parameters, halves[half], materialize_grads=True)

        return None, None, *(first + second for first, second in zip(*context.both(gradients), strict=True))
