"""train.cache_features: runs a model's frozen front once for each view of an image, and trains on what it gives."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.config import Config
from trainer.console import progress_bar
from trainer.datasets import Data
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB
from trainer.datasets.cache.store import GB
from trainer.engine.checkpoints import Checkpoint
from trainer.engine.learner import Learner
from trainer.engine.timing import Lap, Stopwatch, Throughput, totals, waits
from trainer.features.backbone import CachingFront, Watch
from trainer.features.cache import Key
from trainer.features.loader import FeatureLoader, Features
from trainer.features.model_split import Division
from trainer.host import available_memory
from trainer.loading.build import Consumer
from trainer.loading.loader import Loader, Loaders
from trainer.reporting.log import log
from trainer.reporting.text import counted
from trainer.training.build_loaders import make_loader_in_order

MEMORY_SHARE = 0.4
TIME_SHARE = 0.7  # of what a limit has left, so that there are steps to use the features
JUDGED_FROM = 0.1  # the share of a pass, before which its speed says little
TITLES = {"train": "training", "val": "validation", "test": "test"}


def has_fixed_views(config: Config, train: Loader) -> bool:
    is_random = train.order.noise_width and not config.loader.views
    return not (is_random or train.order.with_partner or config.train.progressive_resize)


def count_views(loader: Loader) -> int:
    return (loader.order.views or 1) if loader.order.noise_width else 1


@dataclass
class FeaturePass:
    """Every rank calls each method."""

    config: Config
    data: Data
    learner: Learner
    division: Division
    consumer: Consumer
    after_batch: Callable[[], object]
    laps: list[Lap] = field(default_factory=list)  # the time that `run` took
    _computed: int = 0
    _reused: int = 0
    _laps: list[Lap] = field(default_factory=list)
    _fronts: dict[tuple[int, ...], CachingFront] = field(default_factory=dict)

    def run(
        self, loaders: Loaders, total_steps: int, checkpoint: Checkpoint | None, began: float
    ) -> tuple[Loaders, dict[str, Any] | None]:
        """The loaders with features in place of images, where that pays, and the summary's section."""
        train, started, deadline = self.config.train, time.perf_counter(), math.inf
        if checkpoint:  # which decides, as features round differently from the whole model
            names = (checkpoint.get("features") or {"splits": []})["splits"]
        else:
            names = self._suitable(loaders, total_steps)
            deadline = began + train.time_limit if train.time_limit and not train.head_penalty else deadline
        result = self._applied(loaders, names, deadline)
        waited = sum(waits(self._laps))
        self.laps += [("feature_wait", waited), ("features", time.perf_counter() - started - waited)]
        return result

    def _suitable(self, loaders: Loaders, total_steps: int) -> list[str]:
        """The splits that gain from it. What stands in the way is said, where a user can change it."""
        config, train = self.config, loaders.train
        names = [name for name in self.data.splits if name != "train" and config.tta == "none"]
        names = [name for name in names if self._gives_like_training(getattr(loaders, name).shape, train.shape)]
        if has_fixed_views(config, train):
            sees_all = total_steps * config.train.accumulate >= len(train) * count_views(train)
            names = ["train", *names] if sees_all or config.train.head_penalty or config.train.time_limit else names
        elif not (train.order.with_partner or config.train.progressive_resize):
            log.info(
                "The frozen layers run in every epoch, as the training images may be augmented at random. With "
                "loader.views=2 they would run only twice for each image, and with transform=photos once."
            )
        count = sum(count_views(loader) * loader.samples for loader in (getattr(loaders, name) for name in names))
        needed = 4 * count * self.division.width
        if self.learner.strategy.largest(needed > MEMORY_SHARE * available_memory()):
            log.info(f"The frozen layers run in every epoch, as their features need {needed / GB:,.1f} GB of memory.")
            return []
        return names

    def _gives_like_training(self, shape: tuple[int, ...], trained: tuple[int, ...]) -> bool:
        blank = torch.zeros((2, *shape), device=self.consumer.device)
        return shape == trained or self.division.suits(self.learner.model, blank)

    def _applied(self, loaders: Loaders, names: list[str], deadline: float) -> tuple[Loaders, dict[str, Any] | None]:
        cached: dict[str, Any] = {}
        watch = Watch(self.division)
        for name in names:
            split, source = self.data.splits[name], getattr(loaders, name)
            if name == "train":
                source = make_loader_in_order(self.config, split, len(self.data.classes), self.consumer)
            with closing(source):
                values = self._of_split(source, TITLES[name], deadline)
            if values is None:
                log.info("The frozen layers run in every epoch, as train.time_limit is too short for a whole pass.")
                break
            features = Features(values, split.labels, self.consumer.device, watch.is_stale)
            cached[name] = FeatureLoader(getattr(loaders, name), features)

        computed, reused = map(sum, zip(*self.learner.strategy.gather((self._computed, self._reused)), strict=True))
        speed = Throughput.of(totals(self._laps), computed + reused, len(waits(self._laps)))
        facts = {"splits": list(cached), "computed": computed, "reused": reused, "throughput": speed and vars(speed)}
        return replace(loaders, **cached), facts if cached else None

    def _of_split(self, loader: Loader, title: str, deadline: float) -> Tensor | None:
        """None, and early, if it would not end in time."""
        strategy, views, front = self.learner.strategy, count_views(loader), self._front(loader)
        values = torch.empty((views, loader.samples, self.division.width))
        slots, own, began, is_late = values.flatten(0, 1), list[int](), time.perf_counter(), False
        title = f"Computing features of {counted(loader.samples, f'{title} image')}" + f", {views} views" * (views > 1)
        with progress_bar(title, len(slots)) if strategy.is_main else nullcontext(lambda _: None) as advance:
            missing = self._missing(loader, slots, own, advance, clock := Stopwatch())
            while not is_late and (part := list(islice(missing, front.size))):
                places, keys, images = map(list, zip(*part, strict=True))
                slots[places] = front.compute(keys, images)
                self._computed += len(part)
                done = max(JUDGED_FROM, len(own) * strategy.shard.ranks / len(slots))
                is_late = time.perf_counter() - began > done * TIME_SHARE * (deadline - began)
        front.write()
        clock.lap("compute")  # the last images are computed after the loader has ended
        self._laps += clock.read()
        if strategy.largest(is_late):
            return None
        for filled, found in strategy.gather((own, slots[own])) if strategy.shard.ranks > 1 else ():
            slots[filled] = found
        return values

    def _missing(
        self, loader: Loader, slots: Tensor, own: list[int], advance: Callable[[int], None], clock: Stopwatch
    ) -> Iterator[tuple[int, Key, Tensor]]:
        """Fills this rank's slots that the cache has, and yields the images for the others. `own` gets them all."""
        front, rows = self._front(loader), np.sort(loader.order.rows)
        for view in range(count_views(loader)):
            for index, batch in enumerate(loader.read(view)):
                clock.lap("data_wait")
                places = (view * len(rows) + np.searchsorted(rows, batch.ids)).tolist()
                missing = front.missing(batch.images, places, slots)
                own += sorted(set(places) - {place for place, _, _ in missing})
                self._reused += len(places) - len(missing)
                for each in missing:
                    own.append(each[0])
                    yield each
                advance(loader.order.global_size(index))
                self.after_batch()
                clock.lap("compute")

    def _front(self, loader: Loader) -> CachingFront:
        if loader.shape not in self._fronts:
            learner, limit = self.learner, self.config.dataset.arguments.get("cache_limit_gb", DEFAULT_LIMIT_GB) * GB
            self._fronts[loader.shape] = CachingFront(
                learner.model,
                self.division,
                loader.shape,
                learner.strategy,
                limit,
                channels_last=self.consumer.channels_last,
            )
        return self._fronts[loader.shape]
