"""train.cache_features: runs a model's frozen backbone once for each view of an image, and trains on what it gives."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from trainer.config import Config
from trainer.console import progress_bar
from trainer.datasets import Data
from trainer.datasets.cache.store import GB
from trainer.engine.timing import Lap, Stopwatch, Throughput, totals, waits
from trainer.features.backbone import FrozenBackbone
from trainer.features.cache import cache_limit
from trainer.features.learner import SplitLearner
from trainer.features.loader import FeatureLoader, Features, StaleCheck
from trainer.features.packed import int8_backbone, make_backbone
from trainer.features.table import Rows, compute_table, count_rows, count_views
from trainer.host import available_memory
from trainer.loading.loader import Loader, Loaders
from trainer.models.build import ImageShape
from trainer.reporting.log import log
from trainer.reporting.text import counted

MEMORY_SHARE = 0.4
TIME_SHARE = 0.7  # of what a limit has left, so that there are steps to use the features
JUDGED_FROM = 0.1  # the share of a pass, before which its speed says little
TITLES = {"train": "training", "val": "validation", "test": "test"}


def has_fixed_views(config: Config, train: Loader) -> bool:
    """Tell whether training shows each image in only a few views, which are known beforehand."""
    is_random = train.order.noise_width and not config.loader.views
    return not (is_random or train.order.with_partner or config.train.progressive_resize)


@dataclass
class FeaturePass:
    """Computes the features of a run's splits before its first step. Every rank calls each method."""

    config: Config
    data: Data
    learner: SplitLearner
    loaders: Loaders
    in_order: Callable[[], Loader]  # makes a loader that gives each training image once
    sample: Callable[[], Tensor]  # reads a few training images
    channels_last: bool
    after_batch: Callable[[], object]
    laps: list[Lap] = field(default_factory=list)  # the waits for images, and the work on them
    _backbones: dict[tuple[ImageShape, bool], FrozenBackbone] = field(default_factory=dict)

    def suitable_splits(self, total_steps: int) -> list[str]:
        """Return the names of the splits that gain from it, and log any obstacle that a user can remove."""
        config, train = self.config, self.loaders.train
        scored = {"val": self.loaders.val, "test": self.loaders.test} if config.tta == "none" else {}
        names = [name for name, loader in scored.items() if loader and self._gives_like_training(loader.shape)]
        if has_fixed_views(config, train):
            sees_all = total_steps * config.train.accumulate >= len(train) * count_views(train)
            if sees_all or config.train.head_penalty or config.train.time_limit:
                names.insert(0, "train")
        elif not (train.order.with_partner or config.train.progressive_resize):
            log.info(
                "The frozen layers run in every epoch, as the training images may be augmented at random. With "
                "loader.views=2 they would run only twice for each image, and with transform=photos once."
            )
        needed = 4 * count_rows([getattr(self.loaders, name) for name in names]) * self.learner.model_split.width
        if self.learner.strategy.largest(needed > MEMORY_SHARE * available_memory()):
            log.info(f"The frozen layers run in every epoch, as their features need {needed / GB:,.1f} GB of memory.")
            return []
        return names

    def run(self, names: list[str], deadline: float, *, int8: bool) -> tuple[Loaders, dict[str, Any] | None]:
        """Return the loaders with features in place of these splits' images, and the summary's section on that.

        `int8` is for training images alone, so that scores are those of the model as it is saved and exported.
        """
        strategy, are_stale = self.learner.strategy, StaleCheck(self.learner.model_split.frozen)
        cached: dict[str, Any] = {}
        for name in names:
            loader = getattr(self.loaders, name)
            backbone = self._backbone(loader.shape, int8=int8 and name == "train")
            table = self._table(backbone, self.in_order() if name == "train" else loader, TITLES[name], deadline)
            if table is None:
                log.info("The frozen layers run in every epoch, as train.time_limit is too short for a whole pass.")
                break
            features = Features(table, self.data.splits[name].labels, strategy.device, are_stale)
            cached[name] = FeatureLoader(loader, features)
        if not cached:
            return self.loaders, None

        backbones = set(self._backbones.values())
        computed = sum(strategy.gather(sum(each.computed for each in backbones)))
        reused = sum(strategy.gather(sum(each.reused for each in backbones)))
        speed = Throughput.of(totals(self.laps), computed + reused, len(waits(self.laps)))
        facts = {"splits": list(cached), "computed": computed, "reused": reused, "throughput": speed and vars(speed)}
        return replace(self.loaders, **cached), facts | {"int8": any(each.is_int8 for each in backbones)}

    def _gives_like_training(self, shape: ImageShape) -> bool:
        blank = torch.zeros((2, *shape), device=self.learner.strategy.device)
        return shape == self.loaders.train.shape or self.learner.model_split.suits(self.learner.model, blank)

    def _table(self, backbone: FrozenBackbone, loader: Loader, title: str, deadline: float) -> Tensor | None:
        """Return the features of the loader's images, or None as soon as it is clear that they would be late."""
        strategy, total = self.learner.strategy, count_rows([loader])
        clock, began, is_late = Stopwatch(), time.perf_counter(), False

        def timed(batches: Iterable[Rows]) -> Iterator[Rows]:
            for batch in batches:
                clock.lap("data_wait")
                yield batch
                self.after_batch()
                clock.lap("compute")

        def until_late(batches: Iterable[Rows]) -> Iterator[Rows]:
            nonlocal is_late
            done, computed_before = 0, backbone.computed
            for places, values in backbone.features(timed(batches)):
                yield places, values
                done += len(places) * strategy.world.ranks
                allowed = max(JUDGED_FROM, done / total) * TIME_SHARE * (deadline - began)
                if is_late := backbone.computed > computed_before and time.perf_counter() - began > allowed:
                    backbone.flush()
                    return

        title = f"Computing features of {counted(loader.samples, f'{title} image')}"
        if (views := count_views(loader)) > 1:
            title += f", {views} views"
        with progress_bar(title, total) as advance:
            table = compute_table([loader], until_late, strategy, advance)
        clock.lap("compute")  # the last images are computed after the loader has ended
        self.laps += clock.read()
        return None if strategy.largest(is_late) else table

    def _backbone(self, shape: ImageShape, *, int8: bool) -> FrozenBackbone:
        if (shape, int8) not in self._backbones:
            learner, model_split = self.learner, self.learner.model_split
            module, strategy = model_split.backbone(learner.model), learner.strategy
            if int8:
                backbone = int8_backbone(module, self._backbone(shape, int8=False), strategy, self.sample())
            else:
                backbone = make_backbone(module, shape, strategy, self.config.train, channels_last=self.channels_last)
            backbone.open_cache(model_split.frozen, cache_limit(self.config))
            self._backbones[shape, int8] = backbone
        return self._backbones[shape, int8]
