"""Divides a model's parameters between `optimizer` and `optimizer.groups`, each with an optimizer of its own."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from trainer.config import build
from trainer.config.schema import Component, OptimizerConfig
from trainer.errors import UserError, did_you_mean
from trainer.optim.layers import depths_below_head

KINDS = ("vectors", "matrices", "convolutions")
KERNEL_CHOICES = ("fused", "foreach", "capturable")


@dataclass(frozen=True)
class Group:
    key: str  # in the config
    optimizer: torch.optim.Optimizer
    until: float  # the share of the run that it trains for
    names: list[str]  # of its parameters


@dataclass(frozen=True, eq=False)
class _Owner:
    key: str
    component: Component
    until: float = 1.0


def build_groups(config: OptimizerConfig, model: nn.Module, loss: nn.Module | None = None) -> list[Group]:
    """Build an optimizer for each group that gets any parameters, and with layer_decay for each depth."""
    loss = nn.Module() if loss is None else loss
    parameters = _trainable(model, loss)
    if not parameters:
        raise UserError(f"The model {type(model).__name__} has no parameters to train.")
    kinds = _kinds(parameters, [*model.modules(), *loss.modules()])
    groups, depths = [], depths_below_head(model) if config.layer_decay else {}
    for owner, owned in _by_owner(config, kinds).items():
        for depth in sorted({depths.get(name, 0) for name in owned}):
            names = [name for name in owned if depths.get(name, 0) == depth]
            optimizer = build(owner.component, owner.key, [parameters[name] for name in names])
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise UserError(f"{owner.key}._target_={owner.component.target} must give a torch.optim.Optimizer.")
            if config.layer_decay:
                for each in optimizer.param_groups:
                    each["lr"] = each["lr"] * config.layer_decay**depth
            groups.append(Group(owner.key, optimizer, owner.until, names))
    return groups


def _by_owner(config: OptimizerConfig, kinds: Mapping[str, str]) -> dict[_Owner, list[str]]:
    """Return the names of each group's parameters. A parameter belongs to the last group that selects it."""
    everyone = [_Owner("optimizer", config)]
    owners = dict.fromkeys(kinds, everyone[0])
    for key, group in config.keyed_groups().items():
        # A group that only changes arguments keeps each parameter with the kind of optimizer that it had.
        heirs: dict[_Owner | None, _Owner] = {}
        selectors = [group.select] if isinstance(group.select, str) else group.select
        for name in dict.fromkeys(name for selector in selectors for name in _selected(selector, kinds, key)):
            heir = _Owner(key, group.based_on(owners[name].component), group.until)
            owners[name] = heirs.setdefault(None if group.target else owners[name], heir)
        everyone += heirs.values()
    return {owner: [name for name in kinds if owners[name] is owner] for owner in everyone}


def _trainable(model: nn.Module, loss: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that train, by name. Those that the loss has to itself start with "loss."."""
    named = dict(model.named_parameters())
    shared = set(named.values())
    for name, parameter in loss.named_parameters("loss"):
        if parameter not in shared and named.setdefault(name, parameter) is not parameter:
            raise UserError(f"The model and the loss each have a parameter named {name}. Rename one of them.")
    return {name: parameter for name, parameter in named.items() if parameter.requires_grad}


def _kinds(parameters: Mapping[str, nn.Parameter], layers: Sequence[nn.Module]) -> dict[str, str]:
    kernels = {id(layer.weight) for layer in layers if isinstance(layer, _ConvNd)}
    return {
        name: "convolutions" if id(parameter) in kernels else "matrices" if parameter.ndim > 1 else "vectors"
        for name, parameter in parameters.items()
    }


def _selected(selector: str, kinds: Mapping[str, str], key: str) -> list[str]:
    if selector in KINDS:
        return [name for name, kind in kinds.items() if kind == selector]
    names = [name for name in kinds if fnmatchcase(name, selector) or fnmatchcase(name, f"{selector}.*")]
    if not names:
        layers = list(dict.fromkeys(name.partition(".")[0] for name in kinds))
        hint = did_you_mean(selector, [*KINDS, *layers, *kinds])
        raise UserError(
            f"{key}.select={selector} matches no parameter that trains.{hint} Give {', '.join(KINDS)}, or a pattern "
            f"for the names, which start with {', '.join(layers)}. {key}=null drops the group."
        )
    return names


class Combined(torch.optim.Optimizer):
    """Several optimizers that step, or skip a step that overflowed, as one. New groups go to the first."""

    optimizers: Sequence[torch.optim.Optimizer]

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        # torch's constructor would make groups and a state of its own. This makes only the hooks.
        self.__setstate__({"optimizers": optimizers, "defaults": dict(optimizers[0].defaults)})

    def __getstate__(self) -> dict[str, Any]:
        return {"optimizers": self.optimizers, "defaults": self.defaults}

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def state(self) -> "_States":  # type: ignore[override]
        return _States(self.optimizers)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        taken = {parameter for group in self.param_groups for parameter in group["params"]}
        self.optimizers[0].add_param_group(param_group)
        if not taken.isdisjoint(param_group["params"]):
            self.optimizers[0].param_groups.pop()
            raise ValueError("some parameters appear in more than one parameter group")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for optimizer in self.optimizers:
            optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        state = {"optimizers": [optimizer.state_dict() for optimizer in self.optimizers]}
        for after in self._optimizer_state_dict_post_hooks.values():
            state = after(self, state) or state
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        for optimizer, state in zip(self.optimizers, state_dict["optimizers"], strict=True):
            load_optimizer(optimizer, state)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)


class _States(MutableMapping[Tensor, Any]):
    """Each parameter's state, where its own optimizer keeps it."""

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self._optimizers = optimizers
        self._homes = {
            each: owner.state for owner in optimizers for group in owner.param_groups for each in group["params"]
        }

    def __getitem__(self, parameter: Tensor) -> Any:
        return self._homes[parameter][parameter]

    def __setitem__(self, parameter: Tensor, state: Any) -> None:
        self._homes[parameter][parameter] = state

    def __delitem__(self, parameter: Tensor) -> None:
        del self._homes[parameter][parameter]

    def __contains__(self, parameter: object) -> bool:
        return any(parameter in optimizer.state for optimizer in self._optimizers)

    def __iter__(self) -> Iterator[Tensor]:
        return (parameter for optimizer in self._optimizers for parameter in optimizer.state)

    def __len__(self) -> int:
        return sum(len(optimizer.state) for optimizer in self._optimizers)


def load_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Load an optimizer's state, but not its choice of kernels or its memory layout, which belong to the device."""
    if "param_groups" not in state:
        optimizer.load_state_dict(state)
        return
    kernels = [{key: group[key] for key in KERNEL_CHOICES if key in group} for group in optimizer.param_groups]
    groups = [saved | own for saved, own in zip(state["param_groups"], kernels, strict=True)]
    optimizer.load_state_dict(state | {"param_groups": groups})
    for parameter, values in optimizer.state.items():
        if not isinstance(parameter, Tensor):
            continue
        for name, value in values.items():
            # A fused update walks a parameter and its state in the order of their memory.
            if isinstance(value, Tensor) and value.ndim > 1 and value.shape == parameter.shape:
                values[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def as_one(groups: Sequence[Group]) -> torch.optim.Optimizer:
    return groups[0].optimizer if len(groups) == 1 else Combined([group.optimizer for group in groups])
