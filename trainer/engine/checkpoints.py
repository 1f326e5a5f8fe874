"""Checkpoint files: plain dicts that `torch.load(weights_only=True)` opens with only torch imported."""

import io
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from trainer import zips
from trainer.config.migration import FORMAT, refuse_later, upgrade_checkpoint
from trainer.errors import UserError
from trainer.models.transfer import uncompiled
from trainer.runs.files import write_atomically

LABEL_LOSS, IMITATION = "labels", "imitation"  # the parts of a distilled run's loss


class Checkpoint(TypedDict, total=False):
    """What last.pt and best.pt hold."""

    format_version: int
    step: int
    total_steps: int
    model: dict[str, Any]  # in best.pt, the moving average if there is one
    loss: dict[str, Any] | None
    config: str | None  # a copy of config.yaml
    classes: list[str]
    inputs: dict[str, Any]  # the images that the model takes
    fitted: dict[str, Any]  # by the objective, such as a temperature
    data: dict[str, Any]  # fingerprints of the splits
    trained_on: Tensor | None  # digests of this run's training images
    trained_before: Tensor | None  # and of those that it started or learnt from
    trained_unrecorded: bool
    chosen: dict[str, Any]
    features: dict[str, Any] | None
    cross_validation: dict[str, Any] | None
    time_limit: float | None
    given_callbacks: list[str]
    # Only in best.pt:
    score: float
    # Only in last.pt:
    ema: dict[str, Any] | None
    optimizer: dict[str, Any]
    scaler: dict[str, Any]
    scores: dict[int, float]  # of validation, for the schedule
    progress: dict[str, Any]
    generators: list[dict[str, Any]]  # of each rank
    callbacks: list[dict[str, Any]]  # of each rank


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as a failed internal check.
    write_atomically(path, serialized(content))


def serialized(content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT, **tree_map_only(Tensor, Tensor.cpu, content)}, buffer)
    buffer.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise UserError(
            f"The state of the model, the loss, the optimizer or a callback holds {', '.join(sorted(unsafe))}, so its "
            "checkpoint could not be loaded safely. Keep only tensors, numbers, strings, lists and dicts there."
        )
    return buffer.getbuffer()


def load_checkpoint(path: Path, required: tuple[str, ...] = ("model",)) -> Checkpoint:
    restore = "Restore it from a copy, or start a new run."
    try:
        zips.verify(path)  # torch.load would take damaged weights as they are
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}. {restore}") from error
    except Exception as error:
        raise UserError(f"{path} is cut short, damaged or not a checkpoint ({error}). {restore}") from error

    foreign = UserError(f"{path} is not a checkpoint that trainer wrote for this purpose. {restore}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise foreign from error
    version = content.get("format_version") if isinstance(content, dict) else None
    refuse_later(version, path)
    if version not in range(1, FORMAT + 1) or not content.keys() >= set(required):
        raise foreign
    return cast(Checkpoint, upgrade_checkpoint(content))


def bare_weights(model: nn.Module) -> dict[str, Any]:
    return {uncompiled(name): value for name, value in model.state_dict().items()}


def load_weights(model: nn.Module, weights: Mapping[str, Any], role: str = "model") -> None:
    """Load weights saved from this model, whether or not DataParallel, DDP or torch.compile wrapped either."""
    own = model.state_dict()
    names = {uncompiled(name): name for name in own}
    weights = {uncompiled(name): value for name, value in weights.items()}
    if role == "loss" and f"{IMITATION}._extra_state" in weights.keys() - names.keys():  # used without its teacher
        part = f"{LABEL_LOSS}."
        weights = {name.removeprefix(part): value for name, value in weights.items() if name.startswith(part)}
    while weights and weights.keys() != names.keys() and all(name.startswith("module.") for name in weights):
        weights = {name.removeprefix("module."): value for name, value in weights.items()}
    state = OrderedDict((names.get(name, name), value) for name, value in weights.items())
    vars(state).update(vars(own))  # the layers' versions, without which some convert or refuse the weights
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise UserError(f"The saved weights do not fit the {role}; restore its code as it was. {error}") from error
