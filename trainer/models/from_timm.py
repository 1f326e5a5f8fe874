"""model=timm: an architecture of the timm library, with its published weights if they are wanted."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from torch import nn

from trainer.config import checked
from trainer.config.paths import absolute
from trainer.config.schema import Auto
from trainer.errors import UserError, did_you_mean
from trainer.extras import import_extra
from trainer.models.patches import refuse_lost_edge
from trainer.models.pooled import PooledTransformer
from trainer.models.transfer import freeze_all_but, refuse_frozen_noise
from trainer.models.weight_files import read_weight_file
from trainer.reporting.text import listed
from trainer.transforms.normalization import Normalization

# What `auto` means until a run has chosen.
DEFAULT_BACKBONE, POOLED_BLOCKS, RANDOM_FEATURES = "vit_small_patch14_dinov2.lvd142m", 4, 16_384
LARGER_BACKBONE = "vit_base_patch14_dinov2.lvd142m"
MOST_HEAD_TENSORS = 4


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
    tuned_blocks: NonNegativeInt | Auto = 0,
    pooled_blocks: NonNegativeInt | Auto = 0,
    random_features: Annotated[int, Field(ge=0, le=65_536)] | Auto | None = None,
    landmarks: Annotated[int, Field(ge=0, le=10_000)] | Auto = 0,
    weights_file: str | None = None,
    zero_head: bool = False,
    **options: Any,
) -> nn.Module:
    refuse_frozen_noise(freeze_backbone=freeze_backbone, has_weights=pretrained or restoring)
    if tuned_blocks not in (0, "auto") and not freeze_backbone:
        raise UserError(f"model.tuned_blocks={tuned_blocks} needs model.freeze_backbone=true, or all blocks train.")
    name, published = _look_up(name)
    if published.fixed_input_size:
        options = {"img_size": image_size, **options}
    shape = (in_channels, *image_size)
    with _offline(not download):
        if pretrained and not restoring:
            model = _pretrained(name, num_classes, shape, options, weights_file, download=download)
        else:
            model = _untrained(name, num_classes, in_channels, options)
    tuned = _last_blocks(model, tuned_blocks) if freeze_backbone and isinstance(tuned_blocks, int) else []
    if pooled_blocks and type(model) is _timm().models.VisionTransformer:
        blocks = POOLED_BLOCKS if pooled_blocks == "auto" else pooled_blocks
        count = RANDOM_FEATURES if random_features == "auto" else random_features
        model = PooledTransformer(model, blocks, num_classes, count, 0 if landmarks == "auto" else landmarks)
    heads = list(head) if isinstance(head := model.get_classifier(), tuple) else [head]
    if zero_head:
        for parameter in nn.ModuleList(heads).parameters():
            nn.init.zeros_(parameter)
    if freeze_backbone:
        freeze_all_but(model, [*tuned, *heads])
    return model


def _untrained(name: str, num_classes: int, in_channels: int, options: dict[str, Any]) -> Any:
    try:
        return _timm().create_model(name, False, num_classes=num_classes, in_chans=in_channels, **options)
    except Exception as error:
        raise UserError(f"timm cannot make {name} with the arguments {options}: {error}") from error


def _pretrained(
    name: str, num_classes: int, shape: tuple[int, ...], options: dict[str, Any], file: str | None, *, download: bool
) -> Any:
    """Make the model with the weights in `file`, or else with those that timm publishes."""
    _, published = _look_up(name)
    if file:
        options = {**options, "pretrained_cfg_overlay": {"file": _existing(file), "custom_load": False}}
    elif not published.has_weights:
        raise UserError(f"timm has no pretrained weights for {name}. Choose another, or set model.pretrained=false.")
    try:
        model = _timm().create_model(name, True, num_classes=num_classes, in_chans=shape[0], **options)
    except (TypeError, AssertionError) as error:
        raise UserError(f"timm cannot make {name} with the arguments {options}: {error}") from error
    except Exception as error:  # timm and the hub's client share no base class
        # Fitting the weights to an image smaller than a patch fails too.
        refuse_lost_edge(_untrained(name, num_classes, shape[0], options), shape)
        cause = str(error).strip().partition("\n")[0]
        if file:
            raise UserError(f"model.weights_file={file} does not hold the weights of {name}: {cause}") from error
        remedy = "Check the network" if download else "They are not cached, so set dataset.download=true"
        raise UserError(
            f"The weights of {name} cannot be fetched: {cause}\n{remedy}, or copy model.safetensors from "
            f"{published.hf_hub_id or name} on the Hugging Face hub to this machine and add model.weights_file=PATH"
        ) from error
    if file:
        _refuse_other_weights(model, file, name)
    return model


def _existing(file: str) -> str:
    if not absolute(file).is_file():
        raise UserError(f"model.weights_file={file} is not a file. Give the model.safetensors that timm publishes.")
    return str(absolute(file))


def _refuse_other_weights(model: nn.Module, file: str, name: str) -> None:
    """Refuse a file that lacks more than the head. When the head is new, timm passes over the rest too."""
    names, found = {each for each, _ in model.named_parameters()}, read_weight_file(absolute(file)).weights
    if len(lacking := sorted(names - found.keys())) > MOST_HEAD_TENSORS:
        raise UserError(
            f"model.weights_file={file} does not hold the weights of {name}: it lacks {listed(lacking, 3)}."
        )


def _last_blocks(model: Any, count: int) -> list[nn.Module]:
    """Return the layers of the last `count` blocks and any after them, as timm groups them after the stem."""
    if not count:
        return []
    grouped = _timm().models.group_parameters(model, model.group_matcher(coarse=False))
    groups = [names for _, names in sorted(grouped.items())]
    # What is left over, such as the head, comes last and is no block: its names have no number.
    blocks = [at for at, names in enumerate(groups) if at and any(re.search(r"\d", name) for name in names)]
    if count > len(blocks):
        raise UserError(
            f"model.tuned_blocks={count}: the model has {len(blocks)} blocks. Tune fewer, or train all of it with "
            "model.freeze_backbone=false."
        )
    owners = {name.rpartition(".")[0] for names in groups[blocks[-count] :] for name in names}
    return [model.get_submodule(owner) for owner in owners if owner]


def timm_normalization(name: str, **_others: Any) -> Normalization:
    _, published = _look_up(name)
    return Normalization(list(published.mean), list(published.std))


def _timm() -> Any:
    return import_extra("timm", "timm", "model=timm")


def _look_up(given: str) -> tuple[str, Any]:
    """Return timm's own name and record for the model. Only its registry is asked, which needs no network."""
    timm = _timm()
    name = DEFAULT_BACKBONE if given == "auto" else str(given)
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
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
    """Keep the hub's client offline if `wanted`. It reads its environment variable only when it is imported."""
    from huggingface_hub import constants

    with ExitStack() as restore:
        restore.callback(setattr, constants, "HF_HUB_OFFLINE", constants.HF_HUB_OFFLINE)
        constants.HF_HUB_OFFLINE |= wanted
        yield
