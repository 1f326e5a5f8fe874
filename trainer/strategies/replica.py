"""What runs on each device: the user's model, in the configured precision, giving float32 logits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trainer.config.schema import Precision
from trainer.models.build import logits_of

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Replica(nn.Module):
    """Autocast is entered inside `forward`, because DataParallel's threads do not inherit its dtype."""

    def __init__(self, model: nn.Module, precision: Precision) -> None:
        super().__init__()
        self.model = model
        self.dtype = AUTOCAST.get(precision)
        self._compiled: dict[torch.Size, Callable[[Tensor], Tensor]] = {}

    def compile_for(self, shape: torch.Size, mode: str) -> None:
        """Other shapes, such as an epoch's last batch, stay eager, as each would cost a compilation of its own."""
        self._compiled[shape] = torch.compile(self._logits, mode=mode, dynamic=False)

    def forward(self, images: Tensor) -> Tensor:
        if self._compiled and images.shape in self._compiled:
            return self._compiled[images.shape](images)
        return self._logits(images)

    def _logits(self, images: Tensor) -> Tensor:
        if self.dtype is None:
            return logits_of(self.model(images))
        with torch.autocast(images.device.type, self.dtype):
            return logits_of(self.model(images)).float()


def replica_in(wrapped: nn.Module) -> Replica:
    return next(module for module in wrapped.modules() if isinstance(module, Replica))


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training]


@contextmanager
def running_statistics(layers: Iterable[_BatchNorm]) -> Iterator[None]:
    """These layers use their running statistics, and leave them as they are."""
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(layer.eval().train)
        yield


@contextmanager
def lone_sample_allowed(model: nn.Module) -> Iterator[None]:
    """A BatchNorm that gets one value per channel, from which no variance follows, uses its running statistics."""

    def choose_mode(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.train(inputs[0].numel() > inputs[0].shape[1])

    with ExitStack() as stack:
        for layer in batch_norms(model):
            stack.callback(layer.train)
            stack.enter_context(layer.register_forward_pre_hook(choose_mode))
        yield
