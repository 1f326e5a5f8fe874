"""Builds the parts of a run from its config."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from trainer.config import Config, build
from trainer.config.schema import LoaderConfig, TrainConfig
from trainer.datasets import Data, Split, load_data
from trainer.engine.learner import Learner
from trainer.engine.progress import Timeline
from trainer.engine.resizing import scaled_size
from trainer.errors import UserError
from trainer.host import reuse_freed_memory, usable_cores
from trainer.loading.build import Consumer, build_loader
from trainer.loading.loader import Loader, Loaders
from trainer.models.build import build_model, check_model, prefers_channels_last
from trainer.models.kernel_faults import avoid_faulty_kernels
from trainer.models.losses import build_loss
from trainer.models.whitening import Whitening
from trainer.openmp import giving_way
from trainer.optim.groups import Group, as_one, build_groups
from trainer.optim.schedules import Schedule, ending_at
from trainer.reporting.log import log
from trainer.seeding import Stream, derive_seed, seed_host
from trainer.strategies.single import Strategy
from trainer.tasks.compiling import compile_training
from trainer.tasks.first_weights import load_first_weights
from trainer.tasks.inputs import array_size, class_counts, make_pipeline, settle, stored_as_float

WHITENING_IMAGES = 5000
WHITENING_PIXELS = WHITENING_IMAGES * 32 * 32


def standalone_loaders(config: Config, device: str | torch.device, given: Data | None = None) -> Loaders:
    data = load_data(config.dataset, given)
    config = settle(config, data)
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
        for split in (data.val, data.test)
    )
    return Loaders(train, val, test, data.classes)


def make_loader(config: Config, split: Split, num_classes: int, consumer: Consumer, *, training: bool) -> Loader:
    channels, size, is_float = split.images.channels, array_size(split), stored_as_float(split)
    pipeline = make_pipeline(config, num_classes, channels, size, is_float=is_float, training=training)
    return build_loader(split, pipeline, config.loader, consumer, seed=config.seed, training=training)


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


def make_model(config: Config, loaders: Loaders, strategy: Strategy, *, restoring: bool = False) -> nn.Module:
    classes, init_from = len(loaders.classes), None if restoring else config.train.init_from
    download = config.dataset.arguments.get("download", True)
    built: list[nn.Module] = []

    def build_here() -> None:
        seed = derive_seed(config.seed, Stream.WEIGHTS)
        seed_host(seed)
        strategy.seed_devices(seed)
        shape = loaders.train.shape
        built.append(
            build_model(config.model, classes, shape, restoring=restoring or bool(init_from), download=download)
        )

    # The main rank goes first, so that the others find any pretrained weights in the cache.
    strategy.from_main(build_here)
    if not built:
        build_here()
    model = strategy.adapt(built[0])
    layout = torch.channels_last if uses_channels_last(config, strategy.device) else torch.contiguous_format
    for shape in dict.fromkeys(loader.shape for loader in (loaders.train, loaders.val, loaders.test) if loader):
        check_model(model, torch.zeros((2, *shape), device=strategy.device).contiguous(memory_format=layout), classes)
    channels, *size = loaders.train.shape
    for scale in set(config.train.progressive_resize or ()) - {1}:
        images = torch.zeros((2, channels, *scaled_size(size, scale)), device=strategy.device)
        try:
            check_model(model, images.contiguous(memory_format=layout), classes)
        except UserError as error:
            raise UserError(
                f"train.progressive_resize needs a model that takes smaller images too. Raise its {scale:g}, or set it "
                f"to null. {error.__cause__ or error}"
            ) from error
    if init_from:
        load_first_weights(model, init_from, config, classes)
    if layout == torch.channels_last:
        model.to(memory_format=layout)
    if strategy.device.type == "cpu":
        avoid_faulty_kernels(model, bf16=strategy.precision == "bf16")
    model.train()
    return model


def make_learner(
    config: Config, data: Data, loaders: Loaders, strategy: Strategy, timeline: Timeline, *, restoring: bool
) -> Learner:
    """With `restoring`, a checkpoint is about to replace the weights."""
    model = make_model(config, loaders, strategy, restoring=restoring)
    if not restoring and not config.train.init_from:
        for layer in model.modules():
            if isinstance(layer, Whitening):
                layer.weight.copy_(strategy.from_main(partial(_whitening_filters, layer, config, data, loaders)))
    loss = build_loss(config.loss, class_counts(data), strategy.device)
    if config.loader.balanced and config.loss.arguments.get("class_weights") == "balanced":
        log.warning("loader.balanced and loss.class_weights=balanced each even out the classes. Both overcorrect.")
    groups = build_groups(config.optimizer, model)
    if groups[0].key != "optimizer":
        log.warning("optimizer.groups take every parameter, so optimizer.lr has no effect. Set a group's lr.")
    is_trained = config.train.init_from or config.model.arguments.get("pretrained")
    if is_trained and any(group.optimizer.defaults.get("rescale") for group in groups):
        log.warning("Muon resets the norm of the loaded weights. Unless it trained them, set optimizer.rescale=false.")
    schedules = partial(_schedules, config, groups)
    learner = Learner(model, loss, as_one(groups), schedules, timeline.total_steps, strategy, config.train)
    if config.train.compile:
        compile_training(learner, loaders.train)
    return learner


def _whitening_filters(layer: Whitening, config: Config, data: Data, loaders: Loaders) -> Tensor:
    """From training images, evenly spaced since a folder lists them by class, under the evaluation transform."""
    channels, height, width = loaders.train.shape
    if layer.in_channels != channels:
        raise UserError(f"A Whitening layer must come first in the model, and take the images' {channels} channels.")
    rows = data.train.rows
    count = max(1, min(WHITENING_IMAGES, WHITENING_PIXELS // (height * width)))
    sample = replace(data.train, rows=rows[:: -(-len(rows) // count)].copy())
    # Batches of their own, so that the sums round alike whatever the run's loader settings are.
    inline = config.model_copy(update={"loader": LoaderConfig(num_workers=0)})
    try:
        with closing(make_loader(inline, sample, len(data.classes), Consumer(), training=False)) as loader:
            return layer.filters_for(images for images, _ in loader)
    except UserError as error:
        raise UserError(f"The whitening layer is fitted to training images under transform.eval. {error}") from error


def _schedules(config: Config, groups: list[Group], total_steps: int) -> list[Schedule]:
    lengths = (max(1, round(group.until * total_steps)) for group in groups for _ in group.optimizer.param_groups)
    return [_schedule(config, steps) for steps in lengths]


def _schedule(config: Config, steps: int) -> Schedule:
    schedule = build(config.scheduler, "scheduler", total_steps=steps)
    if not callable(schedule):
        raise UserError(f"scheduler._target_={config.scheduler.target} must give a function from step to rate factor.")
    return ending_at(steps, schedule)


@contextmanager
def torch_settings(config: TrainConfig) -> Iterator[None]:
    """Set torch's process-wide switches for a run, and put them back for whatever runs next."""
    reuse_freed_memory()
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(min(threads, usable_cores()) if config.threads == "auto" else config.threads)
        stack.enter_context(giving_way(torch.get_num_threads()))
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = not config.deterministic
        if config.deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield
