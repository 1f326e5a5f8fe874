"""Divides a model's parameters between `optimizer` and `optimizer.groups`, each with an optimizer of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from trainer.config import build
from trainer.config.schema import OptimizerConfig
from trainer.errors import UserError, did_you_mean

KINDS: dict[str, Callable[[nn.Parameter], bool]] = {
    "vectors": lambda parameter: parameter.ndim < 2,
    "matrices": lambda parameter: parameter.ndim == 2,
    "convolutions": lambda parameter: parameter.ndim > 2,
}


@dataclass(frozen=True)
class Group:
    key: str  # in the config
    optimizer: torch.optim.Optimizer
    until: float  # the share of the run that it trains for


def build_groups(config: OptimizerConfig, model: nn.Module) -> list[Group]:
    """A parameter belongs to the last group that selects it. A group that gets none is left out."""
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    owners = dict.fromkeys(trainable, "optimizer")
    shares = {"optimizer": 1.0}
    for key, group in config.keyed_groups().items():
        shares[key] = group.until
        for selector in [group.select] if isinstance(group.select, str) else group.select:
            owners |= dict.fromkeys(_selected(selector, trainable, key), key)

    groups = []
    for key, component in config.components().items():
        if parameters := [trainable[name] for name, owner in owners.items() if owner == key]:
            optimizer = build(component, key, parameters)
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise UserError(f"{key}._target_={component.target} must give a torch.optim.Optimizer.")
            groups.append(Group(key, optimizer, shares[key]))
    return groups


def _selected(selector: str, parameters: Mapping[str, nn.Parameter], key: str) -> list[str]:
    if selector in KINDS:
        return [name for name, parameter in parameters.items() if KINDS[selector](parameter)]
    names = [name for name in parameters if fnmatchcase(name, selector) or fnmatchcase(name, f"{selector}.*")]
    if not names:
        layers = list(dict.fromkeys(name.partition(".")[0] for name in parameters))
        hint = did_you_mean(selector, [*KINDS, *layers, *parameters])
        raise UserError(
            f"{key}.select={selector} matches no parameter that trains.{hint} Give {', '.join(KINDS)}, or a pattern "
            f"for the names, which start with {', '.join(layers)}. {key}=null drops the group."
        )
    return names


class Combined(torch.optim.Optimizer):
    """Several optimizers that step, or skip a step that overflowed, as one."""

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.optimizers = optimizers

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for optimizer in self.optimizers:
            optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [optimizer.state_dict() for optimizer in self.optimizers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for optimizer, state in zip(self.optimizers, state_dict["optimizers"], strict=True):
            optimizer.load_state_dict(state)


def as_one(groups: Sequence[Group]) -> torch.optim.Optimizer:
    return groups[0].optimizer if len(groups) == 1 else Combined([group.optimizer for group in groups])
