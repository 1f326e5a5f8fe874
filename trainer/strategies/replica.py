"""What runs on each device: the user's model, in the configured precision, giving float32 results."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map_only

from trainer.config.schema import Precision
from trainer.models.build import logits_of

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Replica(nn.Module):
    """Runs the model in the run's precision, and gives float32 results.

    Autocast is entered inside `forward`, because DataParallel's threads do not inherit its dtype.
    """

    def __init__(self, model: nn.Module, precision: Precision, *, whole: bool = False) -> None:
        """Wrap the model, to give its `whole` output or else the logits alone."""
        super().__init__()
        self.model, self.whole = model, whole
        self.dtype = AUTOCAST.get(precision)
        self.seen = {"dropped": False}  # in a dict, which DataParallel's copies share
        self._compiled: dict[torch.Size, Callable[[Tensor], Any]] = {}

    def compile_for(self, shape: torch.Size, mode: str) -> None:
        """Compile for one shape. Others, such as an epoch's last batch, stay eager rather than cost a compilation."""
        if not self._compiled:
            # torch stops compiling a function that has met a few models. The caller's own functions keep their code.
            torch._dynamo.reset_code(Replica._output.__code__)
        self._compiled[shape] = torch.compile(self._output, mode=mode, dynamic=False)

    def forward(self, images: Tensor) -> Any:
        if self._compiled and images.shape in self._compiled:
            return self._compiled[images.shape](images)
        return self._output(images)

    def _output(self, images: Tensor) -> Any:
        if self.dtype is None:
            return self._wanted(self.model(images))
        with torch.autocast(images.device.type, self.dtype):
            return tree_map_only(Tensor, _full_precision, self._wanted(self.model(images)))

    def _wanted(self, output: Any) -> Any:
        if self.whole or isinstance(output, Tensor):
            return output
        self.seen["dropped"] = sum(isinstance(each, Tensor) for each in tree_leaves(output)) > 1
        return logits_of(output)


def _full_precision(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def replica_in(wrapped: nn.Module) -> Replica:
    return next(module for module in wrapped.modules() if isinstance(module, Replica))


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    """Return the BatchNorm layers that are in training mode."""
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training]


@contextmanager
def running_statistics(layers: Iterable[_BatchNorm]) -> Iterator[None]:
    """Have these layers use their running statistics, and leave those as they are."""
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(layer.eval().train)
        yield


@contextmanager
def lone_sample_allowed(model: nn.Module) -> Iterator[None]:
    """Have a BatchNorm use its running statistics when it gets one value per channel, which has no variance."""

    def choose_mode(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.train(inputs[0].numel() > inputs[0].shape[1])

    with ExitStack() as stack:
        for layer in batch_norms(model):
            stack.callback(layer.train)
            stack.enter_context(layer.register_forward_pre_hook(choose_mode))
        yield
