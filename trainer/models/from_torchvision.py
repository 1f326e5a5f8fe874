"""model=torchvision: one of torchvision's classifiers, with its published weights if they are wanted."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainer.config import checked
from trainer.errors import UserError, did_you_mean
from trainer.models.transfer import for_channels, freeze_all_but, refuse_frozen_noise, transfer_weights
from trainer.transforms.normalization import Normalization

# With weights, these two renormalize their input to -1..1 inside. Here the transform does, for any channel count.
INCEPTIONS = ("googlenet", "inception_v3")


@checked
def torchvision_model(
    num_classes: int,
    in_channels: int,
    name: str,
    pretrained: bool = False,
    weights: str = "DEFAULT",
    freeze_backbone: bool = False,
    restoring: bool = False,
    download: bool = True,
    **options: Any,
) -> nn.Module:
    """Build a classifier. It is always made bare, so that it is the same whether or not its weights are fetched."""
    from torchvision.models import get_model

    refuse_frozen_noise(freeze_backbone=freeze_backbone, has_weights=pretrained or restoring)
    published = _look_up(name, weights)
    if name in INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True, **options}
    elif name.startswith("vit_"):
        options = {"image_size": published.meta["min_size"][0], **options}
    try:
        model = get_model(name, num_classes=num_classes, **options)
    except TypeError as error:
        raise UserError(f"torchvision cannot make {name} with the arguments {options}: {error}") from error
    if pretrained and not restoring:
        transfer_weights(model, _fetch(name, published, download).state_dict(), num_classes, str(published))

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    first, head = layers[0], layers[-1]
    if isinstance(first, nn.Conv2d) and first.in_channels != in_channels:
        first.weight = nn.Parameter(for_channels(first.weight.detach(), in_channels))
        first.in_channels = in_channels
    if freeze_backbone:
        freeze_all_but(model, [head])
    return model


def torchvision_normalization(name: str, weights: str = "DEFAULT", **_others: Any) -> Normalization:
    preset = _look_up(name, weights).transforms()
    return Normalization(0.5, 0.5) if name in INCEPTIONS else Normalization(list(preset.mean), list(preset.std))


def _look_up(name: str, weights: str) -> Any:
    from torchvision import models

    classifiers = models.list_models(models)
    if name not in classifiers:
        hint = did_you_mean(str(name), classifiers) or f" It has {', '.join(classifiers)}."
        raise UserError(f"model.name={name}: torchvision has no such classifier.{hint}")
    known = models.get_model_weights(name).__members__
    if weights not in known:
        raise UserError(f"model.weights={weights}: for {name}, torchvision has {', '.join(known)}.")
    return known[weights]


def _fetch(name: str, published: Any, download: bool) -> nn.Module:
    """Fetch the pretrained model through its builder, which knows how to rename the keys of old files."""
    from torchvision.models import get_model

    local_copy = f"or name a local copy of {published.url} with train.init_from"
    cached = Path(torch.hub.get_dir(), "checkpoints", published.url.rpartition("/")[2])
    if not download and not cached.exists():
        raise UserError(f"The weights of {name} are not in {cached.parent}. Set dataset.download=true, {local_copy}.")
    try:
        return get_model(name, weights=published)
    except (OSError, RuntimeError, EOFError) as error:
        remedy = f"Delete {cached}" if cached.exists() else "Check the network"
        raise UserError(f"The weights of {name} cannot be fetched: {error}\n{remedy}, {local_copy}.") from error
