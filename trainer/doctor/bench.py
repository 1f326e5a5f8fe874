"""Times a command's loader and model for the doctor, with some of its settings changed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, repeat
from operator import attrgetter

import numpy as np
import torch

from trainer.callbacks.diagnosis import Timings
from trainer.config import Config
from trainer.config.stored import with_values
from trainer.datasets import Data, load_data
from trainer.doctor.search import Changes, OutOfTime
from trainer.engine.learner import Learner
from trainer.engine.timing import Timed, stopwatch_for, time_calls, totals, wait_for
from trainer.loading.build import Consumer
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader, Loaders
from trainer.loading.order import World
from trainer.objectives import Objective
from trainer.strategies.devices import Placement
from trainer.strategies.group import open_strategy
from trainer.training.build_learner import LearnerBuilder
from trainer.training.build_loaders import make_loader, uses_channels_last
from trainer.training.given import Given
from trainer.training.torch_settings import torch_settings

SYNC_SECONDS = 0.1  # between waits for a GPU

Feed = Callable[[Callable[[], None]], Iterator[Batch]]


@dataclass(frozen=True)
class Measurement:
    speed: float  # images a second
    timings: Timings


@dataclass
class Bench:
    """Measures the command's speed in images a second, within a budget of time."""

    config: Config
    objective: Objective
    data: Data
    placement: Placement
    world: World
    stack: ExitStack
    window: float  # the seconds that a measurement aims at
    deadline: float = math.inf  # measurements that would end after it are refused
    longest: float = 0.0  # the most seconds that a measurement has taken lately
    _learners: dict[tuple[bool, str], Learner] = field(default_factory=dict)
    _cached: Data | None = None
    _warm: set[tuple[object, ...]] = field(default_factory=set)

    @property
    def device(self) -> torch.device:
        return torch.device(self.placement.devices[0])

    def speed(self, changes: Changes) -> float:
        return self.together(changes).speed

    def together(self, changes: Changes) -> Measurement:
        with self._within_budget(), self.opened(changes) as (config, loader):
            return self._time(loader.endless, self._warm_step(config, loader), loader)

    def model_alone(self, changes: Changes) -> float:
        with self._within_budget(), self.opened(changes) as (config, loader):
            batch = self._made_up_batch(config, loader)
            return self._time(lambda _: repeat(batch), self._warm_step(config, loader)).speed

    def loader_alone(self) -> float:
        with self._within_budget(), self.opened({}) as (_, loader):
            return self._time(loader.endless, lambda _: None, loader).speed

    def widen(self, measurements: int, most: float) -> None:
        """Lengthen the window, by `most` times at most, as far as still leaves time for that many measurements."""
        spare = (self.deadline - time.perf_counter()) / measurements - self.longest
        extra = min(max(0.0, spare), (most - 1) * self.window)
        self.window, self.longest = self.window + extra, self.longest + extra

    def effective(self, changes: Changes) -> Changes:
        """Return the changes without those that the command already has."""
        return {key: value for key, value in changes.items() if attrgetter(key)(self.config) != value}

    @contextmanager
    def opened(self, changes: Changes) -> Iterator[tuple[Config, Loader]]:
        """Put the changed config in force, and yield it with its training loader, whose workers have not started."""
        config = with_values(self.config, changes)
        data = self.data
        if config.dataset != self.config.dataset:  # dataset.cache is the only such setting that is tried
            data = self._cached = self._cached or load_data(config.dataset, None, self.objective.labelling)
        with torch_settings(config.train):
            consumer = Consumer(self.device, uses_channels_last(config, self.device), self.world)
            with closing(make_loader(config, data.train, len(data.classes), consumer, training=True)) as loader:
                yield config, loader

    def learner(self, config: Config, loader: Loader) -> Learner:
        """Return a learner for the config's layout and precision, whose updates change no weight."""
        key = uses_channels_last(config, self.device), config.train.precision
        if key not in self._learners:
            strategy = self.stack.enter_context(open_strategy(config.strategy, self.placement))
            strategy.pick_precision(config.train)
            loaders = Loaders(loader, None, None, self.data.classes)
            learner = LearnerBuilder(config, self.objective, self.data, loaders, strategy, Given()).build(self.stack)
            # Weights that overfit one batch give denormal gradients, which a CPU is slow at.
            learner.rates.plans.clear()
            for group in learner.optimizer.param_groups:
                group["lr"] = 0.0
            learner.train_mode()
            self._learners[key] = learner
        return self._learners[key]

    @contextmanager
    def _within_budget(self) -> Iterator[None]:
        start = time.perf_counter()
        if start + self.longest > self.deadline:
            raise OutOfTime
        yield
        # What was slow only once, such as building a cache, is forgotten in a few measurements.
        took = time.perf_counter() - start
        self.longest = max(took, (self.longest + took) / 2)

    def _warm_step(self, config: Config, loader: Loader) -> Callable[[Batch], None]:
        """Return a function that trains on a batch, once a first step has been taken.

        A first step is slow, and workers that ran during it would get a head start.
        """
        learner, batches = self.learner(config, loader), count(1)
        accumulate = config.train.accumulate

        def step(batch: Batch, *, update: bool = False) -> None:
            size, last = len(batch.ids), update or next(batches) % accumulate == 0
            learner.backward(batch, size, max(1, size), last=last)
            if last:
                learner.update(0, measure=False)

        if (key := (id(learner), torch.get_num_threads(), config.loader.batch_size)) not in self._warm:
            self._warm.add(key)
            step(self._made_up_batch(config, loader), update=True)
        return step

    def _made_up_batch(self, config: Config, loader: Loader) -> Batch:
        size = loader.order.own_batch_size
        layout = torch.channels_last if uses_channels_last(config, self.device) else torch.contiguous_format
        images = torch.randn((size, *loader.shape), device=self.device).contiguous(memory_format=layout)
        ids = np.resize(self.data.train.rows, size)
        return Batch(images, torch.from_numpy(self.data.train.labels[ids]).to(self.device), ids)

    def _time(self, feed: Feed, step: Callable[[Batch], None], loader: Loader | None = None) -> Measurement:
        """Time steps from one batch's arrival to another's, so that workers are as far ahead at both ends."""
        wait_for(self.device)
        opened, stopwatch = time.perf_counter(), stopwatch_for(self.device)
        batches = feed(partial(stopwatch.lap, "data_wait"))
        batch = next(batches)
        starting = time.perf_counter() - opened
        # Workers that take a batch each deliver in rounds, and the first round is late by their start.
        round_length = loader.num_workers if loader and loader.itinerary.chunk_length == 1 else 0
        for _ in range(round_length):
            batch = next(batches)
        stopwatch.read()

        def step_and_fetch() -> int:
            nonlocal batch
            step(batch)
            samples = len(batch.ids)
            stopwatch.lap("compute")
            batch = next(batches)
            stopwatch.lap("transfer")
            return samples

        def is_enough(so_far: Timed) -> bool:
            is_mid_round = round_length and so_far.calls % round_length
            return so_far.seconds >= (2 * self.window if is_mid_round else self.window)

        steps, samples, took = time_calls(step_and_fetch, self.device, is_enough, min(SYNC_SECONDS, self.window))
        if loader and not loader.persistent and steps < len(loader):
            # The window saw no epoch begin, so it takes its share of starting the workers.
            took += starting * steps / len(loader)
        return Measurement(samples / took, Timings(steps, totals(stopwatch.read())))
