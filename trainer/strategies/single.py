"""One process on one device. This is also the interface that the other strategies extend."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainer.config.schema import Precision, TrainConfig
from trainer.loading.order import World
from trainer.strategies.halves import Both, Halves, two_teams
from trainer.strategies.precision import Support, choose_precision, in_common, support_of
from trainer.strategies.replica import Replica, lone_sample_allowed

Value = TypeVar("Value")


class Strategy:
    """Trains on one device. Under DDP, all ranks must call each method together."""

    world = World()

    def __init__(self, name: str, device: torch.device, precision: Precision = "fp32") -> None:
        self.name, self.device, self.precision = name, device, precision
        self.own_devices = [device]  # that this process drives
        self._both: Both[Any] | None = None
        self._lent_threads = 0

    @property
    def threads(self) -> int:
        return torch.get_num_threads() + self._lent_threads

    @contextmanager
    def splitting_batches(self) -> Iterator[None]:
        """Have the models that are wrapped in here run each batch in two halves, if this is one process on a CPU."""
        with ExitStack() as stack:
            if self.device.type == "cpu" and self.name != "ddp":
                threads = torch.get_num_threads()
                self._both, self._lent_threads = stack.enter_context(two_teams()), threads // 2
                stack.callback(vars(self).update, _both=None, _lent_threads=0)
            yield

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.world.rank == 0

    def devices(self) -> list[str]:
        """Return all of the run's devices."""
        return [str(device) for devices in self.gather(self.own_devices) for device in devices]

    def support(self) -> Support:
        return in_common(self.gather(in_common([support_of(device) for device in self.own_devices])))

    def pick_precision(self, config: TrainConfig, *, reopened: bool = False) -> str:
        """Take the configured precision, or the one that suits the devices. Return what to tell the user, if any."""
        self.precision, note = choose_precision(config, self.support(), reopened=reopened)
        return note

    def batch_shares(self, batch_size: int) -> list[int]:
        return self.world.shares(batch_size)

    def seed_devices(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            for position, device in enumerate(self.own_devices):
                torch.cuda.default_generators[device.index].manual_seed(seed + (position << 32))
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def generators_restored(self) -> AbstractContextManager[object]:
        """Return a context that undoes `seed_devices` on the devices."""
        if self.device.type not in ("cuda", "mps"):
            return nullcontext()
        return torch.random.fork_rng(self.own_devices, device_type=self.device.type)

    def adapt(self, model: nn.Module) -> nn.Module:
        """Return the model on its device, before an optimizer is made for it."""
        return model.to(self.device)

    def for_training(self, model: nn.Module, *, whole: bool = False) -> nn.Module:
        replica = Replica(model, self.precision, whole=whole)
        return Halves(replica, self._both) if self._both and not whole else replica

    def for_evaluation(self, model: nn.Module, *, whole: bool = False) -> nn.Module:
        return Strategy.for_training(self, model, whole=whole).eval()

    def forward(self, wrapped: nn.Module, images: Tensor, global_size: int) -> Any:
        """Return the training output for this rank's `images`, out of a batch of `global_size`."""
        if len(images) > 1:
            return wrapped(images)
        with lone_sample_allowed(wrapped):
            return wrapped(images)

    def accumulating(self, wrapped: nn.Module) -> AbstractContextManager[object]:
        """Return the context for each forward and backward pass of a step but the last."""
        return nullcontext()

    def share(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the main one's values, which are those that a checkpoint holds."""

    def average_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """Average over the ranks the gradients of parameters outside the wrapped model, which sees to its own."""

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's `value`, in the order of the ranks."""
        return [value]

    def largest(self, number: int) -> int:
        """Return the largest `number` of any rank."""
        return number

    def from_main(self, action: Callable[[], Value]) -> Value:
        """Run `action` once, and give every rank its result."""
        return action()
