"""Builds the parts of a run from its config."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from trainer.config import Config, build, import_target
from trainer.config.schema import TrainConfig
from trainer.datasets import ArrayImages, Data, Split, load_data
from trainer.engine.learner import Learner
from trainer.engine.progress import Timeline
from trainer.errors import UserError
from trainer.host import usable_cores
from trainer.loading.build import Consumer, build_loader
from trainer.loading.loader import Loader, Loaders
from trainer.models.build import build_model, check_model
from trainer.models.losses import build_loss
from trainer.reporting.log import log
from trainer.seeding import Stream, derive_seed, seed_host
from trainer.strategies.single import Strategy
from trainer.transforms.build import build_pipeline


def standalone_loaders(config: Config, device: str | torch.device, given: Data | None = None) -> Loaders:
    data = load_data(config.dataset, given)
    config = settle(config, data)
    # A user's model may call .view(), so the layout changes only when the config says so outright.
    loaders = make_loaders(config, data, Consumer(torch.device(device), config.train.channels_last is True))
    for warning in [*data.warnings, *loaders.train.warnings]:
        log.warning(warning)
    return loaders


def settle(config: Config, data: Data) -> Config:
    """The config with numbers in place of whatever it leaves to the data."""
    return config


def describe_inputs(config: Config, data: Data, loaders: Loaders) -> dict[str, Any]:
    """What the model takes in, kept in checkpoints so that it can be used without the data."""
    return {"shape": list(loaders.train.shape)}


def make_loaders(config: Config, data: Data, consumer: Consumer) -> Loaders:
    train = make_loader(config, data.train, len(data.classes), consumer, training=True)
    val, test = (
        make_loader(config, split, len(data.classes), consumer, training=False) if split else None
        for split in (data.val, data.test)
    )
    return Loaders(train, val, test, data.classes)


def make_loader(config: Config, split: Split, num_classes: int, consumer: Consumer, *, training: bool) -> Loader:
    images = split.images
    pixels = images.pixels if isinstance(images, ArrayImages) else None
    pipeline = build_pipeline(
        config.transform.train if training else config.transform.eval,
        config.transform.normalize,
        key="transform.train" if training else "transform.eval",
        channels=images.channels,
        size=None if pixels is None else (pixels.shape[1], pixels.shape[2]),
        num_classes=num_classes,
        stored_as_float=images.read(int(split.rows[0])).dtype != np.uint8,
    )
    return build_loader(split, pipeline, config.loader, consumer, seed=config.seed, training=training)


def uses_channels_last(config: Config) -> bool:
    if config.train.channels_last != "auto":
        return config.train.channels_last
    return getattr(import_target(config.model.target, "model"), "prefers_channels_last", False)


def make_model(config: Config, loaders: Loaders, strategy: Strategy) -> nn.Module:
    seed = derive_seed(config.seed, Stream.WEIGHTS)
    seed_host(seed)
    strategy.seed_devices(seed)
    classes = len(loaders.classes)
    model = strategy.adapt(build_model(config.model, classes, loaders.train.shape))
    layout = torch.channels_last if uses_channels_last(config) else torch.contiguous_format
    for shape in dict.fromkeys(loader.shape for loader in (loaders.train, loaders.val, loaders.test) if loader):
        check_model(model, torch.zeros((2, *shape), device=strategy.device).contiguous(memory_format=layout), classes)
    if layout == torch.channels_last:
        model.to(memory_format=layout)
    return model.train()


def make_learner(
    config: Config, data: Data, loaders: Loaders, strategy: Strategy, timeline: Timeline, *, restoring: bool
) -> Learner:
    """With `restoring`, a checkpoint is about to replace the weights."""
    model = make_model(config, loaders, strategy)
    loss = build_loss(config.loss, len(loaders.classes), strategy.device)
    optimizer = build(config.optimizer, "optimizer", [each for each in model.parameters() if each.requires_grad])
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UserError(f"optimizer._target_={config.optimizer.target} must give a torch.optim.Optimizer.")
    schedule = build(config.scheduler, "scheduler", total_steps=timeline.total_steps)
    if not callable(schedule):
        raise UserError(f"scheduler._target_={config.scheduler.target} must give a function from step to rate factor.")
    return Learner(model, loss, optimizer, schedule, strategy, config.train)


@contextmanager
def torch_settings(config: TrainConfig) -> Iterator[None]:
    """Set torch's process-wide switches for a run, and put them back for whatever runs next."""
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(min(threads, usable_cores()) if config.threads == "auto" else config.threads)
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = not config.deterministic
        if config.deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield
