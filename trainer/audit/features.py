"""A row of features for each image, from a network that has not been taught its label."""

import re
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from trainer.config import Config, compose, validate
from trainer.config.stored import with_values
from trainer.console import progress_bar
from trainer.datasets import Data, Split
from trainer.datasets.cache.store import GB
from trainer.errors import UserError
from trainer.features.backbone import FrozenBackbone
from trainer.features.cache import cache_limit
from trainer.features.model_split import CannotSplit, ModelSplit, split_model
from trainer.features.packed import int8_backbone, make_backbone, wants_int8
from trainer.features.table import compute_table, refuse_non_finite
from trainer.host import available_memory
from trainer.inference.forward import Embedding
from trainer.inference.graph_parts import Graph
from trainer.inference.opening import Trained, one_device
from trainer.loading.build import Consumer
from trainer.models.build import ImageShape, build_model
from trainer.models.patches import refuse_lost_edge
from trainer.reporting.text import counted
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import array_size, make_loader, uses_channels_last
from trainer.training.choosing import PATCH, USUAL_SIZE, choose, read_sample
from trainer.training.normalization import with_normalization

OWN = "run"
WIDEST = 16_384  # beyond which a backbone ends in a feature map
ENLARGEMENT = 3  # of tiny images, beyond which a backbone sees little more


@dataclass(frozen=True)
class AuditFeatures:
    values: Tensor  # in the catalogue's order
    source: str  # for people
    computed: int  # the others came from the cache
    model_split: ModelSplit | None  # of the run's model, if these are what its backbone gives


def features_of(config: Config, data: Data, trained: Trained | None, for_model: list[Split]) -> AuditFeatures:
    """Compute the features of all splits. `for_model` are the splits as the run's model takes them."""
    audit = config.audit
    if audit.backbone == OWN and not trained:
        raise UserError("audit.backbone=run takes the features from a run's model. Add run=FOLDER")
    is_left_open = (audit.backbone, audit.size, audit.weights_file) == ("auto", "auto", None)
    if trained and (audit.backbone == OWN or (is_left_open and _is_untaught(trained))):
        with trained.on_one_device() as strategy:
            source = str(config.model.arguments.get("name", "the run's model"))
            return _computed(trained.config, trained.model, for_model, len(trained.classes), strategy, source, True)
    with one_device(config) as strategy:
        splits, classes = list(data.splits.values()), len(data.classes)
        data = replace(data, train=splits[0])  # other data than a run's may have only a test split
        advice = "\nOr let the run's own model give the features: audit.backbone=run" if trained else ""
        config, model = pretrained_model(config, data, strategy, advice)
        size = f" at {config.transform.size} pixels" if config.transform.size else ""
        return _computed(config, model, splits, classes, strategy, f"{config.model.arguments['name']}{size}", False)


def pretrained_model(config: Config, data: Data, strategy: Strategy, advice: str = "") -> tuple[Config, nn.Module]:
    """Build the model that the `audit` keys ask for. Return it with the config that prepares its images."""
    config = with_normalization(_of_backbone(config, data, strategy), data, quietly=True)
    strategy.pick_precision(config.train, reopened=True)
    classes, download = len(data.classes), config.dataset.arguments.get("download", True)
    with closing(make_loader(config, data.train, classes, Consumer(), training=False)) as loader:
        try:
            model = strategy.adapt(build_model(config.model, classes, loader.shape, download=download))
        except UserError as error:
            cause = re.sub(r"model\.(?=weights_file)|transform\.(?=size)", "audit.", str(error))
            raise UserError(f"The images are compared with a pretrained model. {cause}{advice}") from error
    if config.audit.size != "auto":
        refuse_lost_edge(model, loader.shape, "audit.size")
    if uses_channels_last(config, strategy.device):
        model.to(memory_format=torch.channels_last)
    return config, model


def _is_frozen(config: Config) -> bool:
    arguments = config.model.arguments
    return bool(arguments.get("pretrained") and arguments.get("freeze_backbone") and not config.train.init_from)


def _is_untaught(trained: Trained) -> bool:
    is_whole = not isinstance(trained.model, Graph)
    return is_whole and _is_frozen(trained.config) and not trained.config.model.arguments.get("tuned_blocks")


def _of_backbone(config: Config, data: Data, strategy: Strategy) -> Config:
    """Return a config with its own frozen model, or else that of experiment=photos, whose cache it shares."""
    audit, photos = config.audit, validate(compose(["experiment=photos"]))
    if audit.backbone != "auto" or not (_is_frozen(config) and config.model.target == photos.model.target):
        config = config.model_copy(update={"model": photos.model, "transform": photos.transform, "train": photos.train})
        config = with_values(config, {"model.name": audit.backbone})
    values: dict[str, object] = {"model.tuned_blocks": 0, "train.time_limit": None}
    if audit.weights_file:
        values["model.weights_file"] = audit.weights_file
    size = array_size(data.train)
    if audit.size != "auto":
        values["transform.size"] = audit.size
    elif config.transform.size == "auto" and size and ENLARGEMENT * max(size) < USUAL_SIZE:
        values["transform.size"] = PATCH * max(4, -(-ENLARGEMENT * max(size) // PATCH))
    config = with_values(config, values)
    return with_values(config, choose(config, data, strategy, time.perf_counter(), None))


def _computed(
    config: Config, model: nn.Module, splits: list[Split], classes: int, strategy: Strategy, source: str, is_run: bool
) -> AuditFeatures:
    consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device))
    loaders = [make_loader(config, split, classes, consumer, training=False) for split in splits]
    shape, count = loaders[0].shape, sum(map(len, splits))
    if any(loader.shape != shape for loader in loaders):
        raise UserError("The splits' images differ in size, so their features cannot be compared. Set transform.size.")
    backbone, model_split = frozen_backbone(config, model, shape, strategy, consumer.channels_last)
    width = model_split.width if model_split else backbone().shape[1]
    if (needed := 4 * count * width) > available_memory():
        raise UserError(
            f"The features of {count:,} images need {needed / GB:,.1f} GB, which is more memory than is free. Audit a "
            "part of the data, or choose a narrower audit.backbone."
        )
    backbones = [backbone] * len(splits)
    if model_split and len(splits) > 1 and wants_int8(config.train, len(splits[0])):  # as a run has cached them
        sample = read_sample(config, splits[0], classes, consumer)
        backbones[0] = int8_backbone(model_split.backbone(model), backbone, strategy, sample)
        backbones[0].open_cache(model_split.frozen, cache_limit(config))
    with progress_bar(f"Reading the features of {counted(count, 'image')}, from {source}", count) as advance:
        pairs = zip(loaders, backbones, strict=True)
        values = torch.cat([compute_table([loader], each.features, strategy, advance) for loader, each in pairs])
    refuse_non_finite(values)
    return AuditFeatures(values, source, sum(each.computed for each in set(backbones)), model_split if is_run else None)


def frozen_backbone(
    config: Config, model: nn.Module, shape: ImageShape, strategy: Strategy, channels_last: bool
) -> tuple[FrozenBackbone, ModelSplit | None]:
    """Return the model's frozen part, whose features are cached, or failing that all but its last layer."""
    blank = torch.zeros((2, *shape), device=strategy.device)
    with suppress(CannotSplit):
        if config.audit.backbone != OWN and (model_split := split_model(model, blank)).width <= WIDEST:
            backbone = make_backbone(
                model_split.backbone(model), shape, strategy, config.train, channels_last=channels_last
            )
            backbone.open_cache(model_split.frozen, cache_limit(config))
            return backbone, model_split
    return FrozenBackbone(Embedding(model), shape, strategy, channels_last=channels_last), None
