"""Builds a run's loaders from its config."""

from contextlib import suppress
from functools import partial

import numpy as np
import torch

from trainer.config import Config
from trainer.config.schema import TransformConfig
from trainer.config.sizing import at_size
from trainer.datasets import ArrayImages, Data, Split, load_data
from trainer.datasets.base import Pixels
from trainer.errors import UserError
from trainer.loading.build import Consumer, build_loader
from trainer.loading.loader import Loader, Loaders
from trainer.models.build import prefers_channels_last
from trainer.reporting.log import log
from trainer.seeding import host_generators_restored
from trainer.training.normalization import with_normalization
from trainer.training.suitability import checked_objective
from trainer.transforms.build import build_pipeline
from trainer.transforms.normalization import Normalization
from trainer.transforms.pipeline import Pipeline
from trainer.transforms.step import Size
from trainer.transforms.targets import SizeNeeded


def standalone_loaders(config: Config, device: str | torch.device, given: Data | None = None) -> Loaders:
    """Read the data and build its loaders, for a user's own loop."""
    data = load_data(config.dataset, given, checked_objective(config).labelling)
    config = with_normalization(config, data)
    # A user's model may call .view(), so the layout changes only when the config says so outright.
    consumer = Consumer(torch.device(device), config.train.channels_last is True, model_cores=0)
    loaders = make_loaders(config, data, consumer)
    for warning in [*data.warnings, *loaders.train.warnings]:
        log.warning(warning)
    return loaders


def make_loaders(config: Config, data: Data, consumer: Consumer) -> Loaders:
    train = make_loader(config, data.train, len(data.classes), consumer, training=True)
    val, test = (
        make_loader(config, split, len(data.classes), consumer, training=False) if split else None
        for split in (data.val, data.test if config.train.test else None)
    )
    return Loaders(train, val, test, data.classes)


def make_loader(config: Config, split: Split, num_classes: int, consumer: Consumer, *, training: bool) -> Loader:
    pipeline = pipeline_for(config, split, num_classes, training=training)
    return build_loader(split, pipeline, config.loader, consumer, seed=config.seed, training=training)


def make_loader_in_order(config: Config, split: Split, num_classes: int, consumer: Consumer) -> Loader:
    """Build a loader that gives each of the split's images once in a pass, under the training transform."""
    once = {"shuffle": False, "drop_last": False, "balanced": False, "persistent_workers": False}
    config = config.model_copy(update={"loader": config.loader.model_copy(update=once)})
    return make_loader(config, split, num_classes, consumer, training=True)


def pipeline_for(config: Config, split: Split, num_classes: int, *, training: bool) -> Pipeline:
    """Build the pipeline for a split's images.

    Files do not tell their size unread. A step that needs it gets the first one's, which all must then have.
    """
    channels, is_float = split.images.channels, stored_as_float(split)
    of_size = partial(make_pipeline, config.transform, num_classes, channels, is_float=is_float, training=training)
    with suppress(SizeNeeded):
        return of_size(array_size(split))
    height, width, _ = peek(split, split.rows[0]).shape
    return of_size((height, width))


def uses_channels_last(config: Config, device: torch.device) -> bool:
    wanted = config.train.channels_last
    if wanted == "auto":
        return device.type != "mps" and prefers_channels_last(config.model)
    if wanted and device.type == "mps" and torch.__version__ < "2.14":
        # https://github.com/pytorch/pytorch/issues/175189 and 175190
        raise UserError(
            f"On MPS, torch {torch.__version__} gives wrong gradients for BatchNorm and pooling in channels_last. "
            "Set train.channels_last=auto."
        )
    return wanted


def make_pipeline(
    config: TransformConfig, num_classes: int, channels: int, size: Size | None, *, is_float: bool, training: bool
) -> Pipeline:
    """Build the training or evaluation pipeline. The config must have numbers for its normalization."""
    normalization = None
    if normalize := config.normalize:
        assert not isinstance(normalize.mean, str) and not isinstance(normalize.std, str)
        normalization = Normalization(normalize.mean, normalize.std)
    key, steps = ("transform.train", config.train) if training else ("transform.eval", config.eval)
    side = config.size
    pipeline = build_pipeline(
        at_size(steps, side) if isinstance(side, int) else steps,
        normalization,
        key=key,
        channels=channels,
        size=size,
        num_classes=num_classes,
        stored_as_float=is_float,
    )
    if isinstance(side, int) and pipeline.gives.size_is_known and max(pipeline.gives.size) != side:
        height, width = pipeline.gives.size
        raise UserError(
            f"transform.size={side} cannot be kept, as a step of {key} gives {height}×{width}. "
            "Set that step's own size, and transform.size=null."
        )
    return pipeline


def array_size(split: Split) -> Size | None:
    """Return the size of the split's images, if they are one array."""
    images = split.images
    return (images.pixels.shape[1], images.pixels.shape[2]) if isinstance(images, ArrayImages) else None


def stored_as_float(split: Split) -> bool:
    return peek(split, split.rows[0]).dtype != np.uint8


def peek(split: Split, row: int) -> Pixels:
    """Read one image, and leave the global generators as they were."""
    with host_generators_restored():
        return split.images.read(int(row))
