"""model=timm: an architecture of the timm library, with its published weights if they are wanted."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from trainer.config import checked
from trainer.errors import UserError, did_you_mean
from trainer.extras import import_extra
from trainer.models.transfer import freeze_all_but, refuse_frozen_noise
from trainer.transforms.normalization import Normalization


@checked
def timm_model(
    num_classes: int,
    in_channels: int,
    image_size: tuple[int, int],
    name: str,
    pretrained: bool = False,
    freeze_backbone: bool = False,
    restoring: bool = False,
    download: bool = True,
    **options: Any,
) -> nn.Module:
    refuse_frozen_noise(freeze_backbone=freeze_backbone, has_weights=pretrained or restoring)
    name, published = _look_up(name)
    if published.fixed_input_size:
        options = {"img_size": image_size, **options}
    fetches = pretrained and not restoring
    if fetches and not published.has_weights:
        raise UserError(f"timm has no pretrained weights for {name}. Choose another, or set model.pretrained=false.")
    try:
        with _offline(not download):
            model = _timm().create_model(name, fetches, num_classes=num_classes, in_chans=in_channels, **options)
    except Exception as error:  # timm and the hub's client share no base class
        if isinstance(error, TypeError | AssertionError) or not fetches:
            raise UserError(f"timm cannot make {name} with the arguments {options}: {error}") from error
        remedy = "Check the network" if download else "They are not cached, so set dataset.download=true"
        raise UserError(
            f"The weights of {name} cannot be fetched: {error}\n{remedy}, or name a local copy with train.init_from."
        ) from error
    if freeze_backbone:
        head = model.get_classifier()
        freeze_all_but(model, head if isinstance(head, tuple) else [head])
    return model


def timm_normalization(name: str, **_others: Any) -> Normalization:
    _, published = _look_up(name)
    return Normalization(list(published.mean), list(published.std))


def _timm() -> Any:
    return import_extra("timm", "timm", "model=timm")


def _look_up(given: str) -> tuple[str, Any]:
    """timm's own name and record for the model. Only its registry is asked, which needs no network."""
    timm = _timm()
    name = str(given).removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        raise UserError(
            f"model.name={given}: timm has no such model.{did_you_mean(architecture, timm.list_models())} "
            "For weights from elsewhere, name their architecture and give their file as train.init_from."
        )
    try:
        return name, timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{architecture}.*")) or "none"
        raise UserError(f"model.name={given}: timm has no such weights. For {architecture} it has {known}.") from error


@contextmanager
def _offline(wanted: bool) -> Iterator[None]:
    """The hub's client reads its environment variable only once, when it is imported."""
    from huggingface_hub import constants

    with ExitStack() as restore:
        restore.callback(setattr, constants, "HF_HUB_OFFLINE", constants.HF_HUB_OFFLINE)
        constants.HF_HUB_OFFLINE |= wanted
        yield
