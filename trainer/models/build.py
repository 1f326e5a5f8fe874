"""Makes the configured model, and checks that it fits the data before the first step."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config import build, import_target
from trainer.config.schema import Component
from trainer.errors import UserError
from trainer.models.from_timm import timm_model, timm_normalization
from trainer.models.from_torchvision import torchvision_model, torchvision_normalization
from trainer.transforms.normalization import Normalization

ImageShape = tuple[int, int, int]  # channels, height, width

# The libraries of published models, and how each tells a model's normalization from its arguments.
LIBRARIES: dict[object, Callable[..., Normalization]] = {
    timm_model: timm_normalization,
    torchvision_model: torchvision_normalization,
}


def build_model(
    config: Component, num_classes: int, shape: ImageShape, *, restoring: bool = False, download: bool = True
) -> nn.Module:
    """Build the model. With `restoring`, saved weights are about to replace its own, so it need fetch none."""
    offered = {"num_classes": num_classes, "in_channels": shape[0], "image_size": shape[1:]}
    model = build(config, "model", **offered, restoring=restoring, download=download)
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_={config.target} gave a {type(model).__name__}, not a torch.nn.Module.")
    return model


def published_normalization(config: Component) -> Normalization | None:
    """Return the normalization of a model's published weights, or None if it is not from a library."""
    look_up = LIBRARIES.get(import_target(config.target, "model"))
    return look_up(**{"name": None, **config.arguments}) if look_up else None


def is_from_library(config: Component) -> bool:
    return import_target(config.target, "model") in LIBRARIES


def prefers_channels_last(config: Component) -> bool:
    return is_from_library(config) or getattr(import_target(config.target, "model"), "prefers_channels_last", False)


def logits_of(output: Any) -> Tensor:
    """Return the logits in a model's output: a tensor, a tuple's first item, or a dict's "logits" or first value."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping) and output:
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0] if isinstance(output, tuple | list) and output else output


def check_model(model: nn.Module, images: Tensor, num_classes: int) -> Any:
    """Check and return the model's output in evaluation mode, which also gives lazy layers their shapes."""
    name = type(model).__name__
    try:
        with torch.no_grad():
            output = model.eval()(images)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        layout = "" if images.is_contiguous() else " Try train.channels_last=false."
        raise UserError(f"The model {name} fails on a batch of shape {tuple(images.shape)}: {error}{layout}") from error
    logits, wanted = logits_of(output), (len(images), num_classes)
    if not isinstance(logits, Tensor) or logits.shape != wanted:
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(
            f"The model {name} returns {found} for {len(images)} images, but {num_classes} classes need logits of "
            f"shape {wanted}. Give it a num_classes argument and size its last layer by that."
        )
    return output
