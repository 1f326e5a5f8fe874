"""Builds the model, the loss and the optimizers, and tries them before the first step."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config import Config, build
from trainer.config.schema import LoaderConfig
from trainer.datasets import Data, Split
from trainer.engine.learner import Learner
from trainer.engine.progress import Timeline
from trainer.engine.resizing import scaled_size
from trainer.errors import UserError
from trainer.features.learner import SplitLearner
from trainer.features.model_split import CannotSplit, ModelSplit, split_model
from trainer.loading.build import Consumer
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loaders
from trainer.models.build import build_model, check_model, is_from_library
from trainer.models.kernel_faults import avoid_faulty_kernels
from trainer.models.patches import refuse_lost_edge
from trainer.models.weight_files import WeightFile
from trainer.models.whitening import Whitening
from trainer.objectives import Objective
from trainer.objectives.criterion import build_criterion
from trainer.optim.groups import Group, build_groups
from trainer.optim.rates import Rates
from trainer.reporting.log import log
from trainer.seeding import Stream, derive_seed, seed_host
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import make_loader, stored_as_float, uses_channels_last
from trainer.training.first_weights import load_first_weights, read_first_weights
from trainer.training.given import Given
from trainer.training.inputs import class_counts

LEAST_FROZEN = 0.02  # of the parameters, below which nobody means to spare their work
WHITENING_IMAGES = 5000
WHITENING_PIXELS = WHITENING_IMAGES * 32 * 32


def blank_batch(split: Split, shape: tuple[int, ...], device: torch.device, *, channels_last: bool) -> Batch:
    """Return a batch of two black images with real labels."""
    ids, layout = np.resize(split.rows, 2), torch.channels_last if channels_last else torch.contiguous_format
    images = torch.zeros((2, *shape), device=device).contiguous(memory_format=layout)
    return Batch(images, torch.from_numpy(split.labels[ids]).to(device), ids)


@dataclass(frozen=True)
class LearnerBuilder:
    config: Config
    objective: Objective
    data: Data
    loaders: Loaders
    strategy: Strategy
    given: Given
    restoring: bool = False  # a checkpoint is about to replace the weights
    first_weights: WeightFile | None = None  # those of train.init_from, if they have been read

    def build(self, stack: ExitStack, *, higher_is_better: bool = True) -> Learner:
        """Build the learner. Closing `stack` undoes what was done to the model for the sake of this run."""
        config, model = self.config, self._model(stack)
        objective, train = self.objective, self.data.train
        objective.fitted = {**objective.prepare(torch.from_numpy(train.labels[train.rows])), **objective.fitted}
        counts = class_counts(self.data, objective.labelling)
        criterion = build_criterion(config.loss, counts, self.given.loss, objective)
        if config.distill.teacher:
            criterion = build(config.distill, "distill", criterion=criterion, student=model, builder=self)
        if self.given.loss is not None:
            _return_when_done(criterion.module, stack)
        batch = self._blank(self.loaders.train.shape)
        criterion.check(batch, self._check(model, batch.images))
        groups = build_groups(config.optimizer, model, criterion.module)
        self._warn_of_clashes(groups)
        timeline = Timeline.of(config.train, len(self.loaders.train))
        rates = Rates(config.scheduler, groups, timeline.steps_per_epoch, higher_is_better)
        rates.lay(timeline.total_steps)
        model_split = self._split(model, batch.images) if config.train.cache_features else None
        # A compiled pass has one shape and one thread, and a teacher's loss takes the whole batch's embedding.
        if config.train.split_batch and not (config.train.compile or config.distill.teacher or model_split):
            stack.enter_context(self.strategy.splitting_batches())
        parts = model.train(), criterion, rates, self.strategy, config.train
        return SplitLearner(model_split, *parts) if model_split else Learner(*parts)

    def _split(self, model: nn.Module, blank: Tensor) -> ModelSplit | None:
        sizes = [(parameter.numel(), parameter.requires_grad) for parameter in model.parameters()]
        if sum(size for size, trains in sizes if not trains) < LEAST_FROZEN * sum(size for size, _ in sizes):
            return None
        try:
            return split_model(model, blank)
        except CannotSplit as reason:
            log.info(f"The model's features are not cached, as {reason}.")
            return None

    def _model(self, stack: ExitStack) -> nn.Module:
        config, strategy = self.config, self.strategy
        init_from = None if self.restoring else config.train.init_from
        model = self._built(has_weights_coming=self.restoring or bool(init_from))
        if self.given.model is not None:
            _return_when_done(model, stack)
        model = strategy.adapt(model)
        self._check_sizes(model)
        if init_from:
            file, is_float = self.first_weights or read_first_weights(init_from), stored_as_float(self.data.train)
            load_first_weights(model, file, config, self.data.classes, self.loaders.train.shape, is_float=is_float)
        if uses_channels_last(config, strategy.device):
            model.to(memory_format=torch.channels_last)
        if strategy.device.type == "cpu":
            stack.enter_context(avoid_faulty_kernels(model, bf16=strategy.precision == "bf16"))
        if self.restoring or init_from:
            return model
        for layer in model.modules():
            if isinstance(layer, Whitening) and not layer.is_fitted:
                layer.weight.copy_(strategy.from_main(partial(self._whitening_filters, layer)))
        return model

    def _built(self, *, has_weights_coming: bool) -> nn.Module:
        config, built = self.config, []

        def build_here() -> None:
            seed = derive_seed(config.seed, Stream.WEIGHTS)
            seed_host(seed)
            self.strategy.seed_devices(seed)
            options = {"restoring": has_weights_coming, "download": config.dataset.arguments.get("download", True)}
            make = partial(build_model, config.model, len(self.data.classes), self.loaders.train.shape, **options)
            built.append(make() if self.given.model is None else self.given.model)

        # The main rank goes first, so that the others find any pretrained weights in the cache.
        self.strategy.from_main(build_here)
        if not built:
            build_here()
        return built[0]

    def _check_sizes(self, model: nn.Module) -> None:
        loaders, (channels, *size) = self.loaders, self.loaders.train.shape
        checks_edges = not self.restoring and self.given.model is None and is_from_library(self.config.model)
        for shape in {loader.shape for loader in (loaders.val, loaders.test) if loader} | {loaders.train.shape}:
            if checks_edges:
                refuse_lost_edge(model, shape)
            self._check(model, self._blank(shape).images)
        for scale in set(self.config.train.progressive_resize or ()) - {1}:
            smaller = (channels, *scaled_size(size, scale))
            if checks_edges:
                refuse_lost_edge(model, smaller, f"the {scale:g} in train.progressive_resize")
            try:
                self._check(model, self._blank(smaller).images)
            except UserError as error:
                raise UserError(
                    f"The {scale:g} in train.progressive_resize gives images of {smaller[1]}×{smaller[2]}, which the "
                    "model cannot take. Raise it, or set train.progressive_resize=null."
                ) from error

    def _check(self, model: nn.Module, images: Tensor) -> Any:
        return check_model(model, images, len(self.data.classes))

    def _blank(self, shape: tuple[int, ...]) -> Batch:
        device = self.strategy.device
        return blank_batch(self.data.train, shape, device, channels_last=uses_channels_last(self.config, device))

    def _warn_of_clashes(self, groups: list[Group]) -> None:
        config = self.config
        if config.loader.balanced and config.loss.arguments.get("class_weights") == "balanced":
            log.warning("loader.balanced and loss.class_weights=balanced each even out the classes. Both overcorrect.")
        if groups[0].key != "optimizer":
            log.warning("optimizer.groups take every parameter, so optimizer.lr has no effect. Set a group's lr.")
        is_trained = config.train.init_from or config.model.arguments.get("pretrained")
        if is_trained and any(group.optimizer.defaults.get("rescale") for group in groups):
            log.warning(
                "Muon resets the norm of the loaded weights. Unless it trained them, set optimizer.rescale=false."
            )

    def _whitening_filters(self, layer: Whitening) -> Tensor:
        """Fit the filters to training images under the evaluation transform, evenly spaced as they lie by class."""
        channels, height, width = self.loaders.train.shape
        if layer.in_channels != channels:
            raise UserError(
                f"A Whitening layer must come first in the model, and take the images' {channels} channels."
            )
        rows = self.data.train.rows
        count = max(1, min(WHITENING_IMAGES, WHITENING_PIXELS // (height * width)))
        sample = replace(self.data.train, rows=rows[:: -(-len(rows) // count)].copy())
        # Batches of their own, so that the sums round alike whatever the run's loader settings are.
        inline = self.config.model_copy(update={"loader": LoaderConfig(num_workers=0)})
        try:
            with closing(make_loader(inline, sample, len(self.data.classes), Consumer(), training=False)) as loader:
                return layer.filters_for(images for images, _ in loader)
        except UserError as error:
            raise UserError(
                f"The whitening layer is fitted to training images under transform.eval. {error}"
            ) from error


def _return_when_done(module: nn.Module, stack: ExitStack) -> None:
    """Have `stack` move a caller's module back to the device that it came on."""
    if (first := next(chain(module.parameters(), module.buffers()), None)) is not None:
        stack.callback(module.to, first.device)
