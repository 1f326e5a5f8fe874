"""Replaces `auto` in the keys of experiment=photos with the best that the objective and the time allow."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from trainer.config import Config
from trainer.config.stored import with_values
from trainer.datasets import Data, Split
from trainer.datasets.cache.values import recall, remember
from trainer.engine.timing import time_calls
from trainer.errors import UserError
from trainer.features.feature_pass import MEMORY_SHARE
from trainer.features.packed import make_backbone, shape_of
from trainer.host import available_memory, usable_cores
from trainer.loading.build import Consumer
from trainer.models.build import build_model
from trainer.models.from_timm import DEFAULT_BACKBONE, LARGER_BACKBONE, POOLED_BLOCKS, RANDOM_FEATURES
from trainer.models.weight_files import WeightFile
from trainer.objectives import build_objective
from trainer.reporting.log import log
from trainer.reporting.text import duration
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import make_loader_in_order, uses_channels_last
from trainer.training.normalization import with_normalization

WIDTHS = {DEFAULT_BACKBONE: 384, LARGER_BACKBONE: 768}  # their cost goes with its square
PATCH, BLOCKS = 14, 12
SIZES = [56, 70, 84, 98, 112, 126, 140, 154, 168, 196, 224]  # for that patch
OTHER_SIZES = [64, 96, 128, 160, 192, 224]
USUAL_SIZE, TRIAL_SIZE = 196, 112
TUNED_BLOCKS = 3
MOST_EXPANDED = 4000  # samples that get random features, with which solving takes their cube
FEWEST_EPOCHS = 3  # for which tuning is worth a try
DOWNLOAD_SECONDS = 60  # allowed for the larger backbone's weights
SAMPLE_IMAGES = 8
TRIAL_SHARE, TRIAL_SECONDS = 0.015, 5.0
SAFETY = 1.15  # a machine's speed drifts, and a pass cannot be cut short


class Candidate(NamedTuple):
    """Values for `KEYS`: a backbone, an image size and how many blocks to tune."""

    name: str | None
    size: int
    tuned_blocks: int

    @property
    def work(self) -> float:
        """The backbone's work for one image, in no unit."""
        return (WIDTHS.get(self.name or "", 1) * self.size) ** 2


KEYS = ("model.name", "transform.size", "model.tuned_blocks")


def choose(config: Config, data: Data, strategy: Strategy, began: float, first: WeightFile | None) -> dict[str, Any]:
    """Return a value for each key that the config leaves open. Only the main rank calls it."""
    arguments, values = config.model.arguments, dict[str, Any]()
    if arguments.get("pooled_blocks") == "auto":  # what is counted or measured shows best in the earlier blocks
        is_measuring = build_objective(config.objective).loss_kind == "regression"
        values["model.pooled_blocks"] = BLOCKS if is_measuring else POOLED_BLOCKS
    if arguments.get("landmarks"):  # an earlier run's, whose head holds its training images
        values["model.landmarks"] = 0
    if arguments.get("landmarks") or arguments.get("random_features") == "auto":
        count = RANDOM_FEATURES if len(data.train) * (config.loader.views or 1) <= MOST_EXPANDED else 0
        values["model.random_features"] = count if config.train.head_penalty else None
    given = arguments.get("name"), config.transform.size, arguments.get("tuned_blocks", 0)
    if "auto" not in given:
        return values
    chooser = _Chooser(with_values(config, values), data, strategy, began, given, first)
    choice = chooser.remembered() if config.train.time_limit else chooser.usual()
    values = {key: value for key, value, before in zip(KEYS, choice, given, strict=True) if before == "auto"} | values
    if choice.tuned_blocks and config.train.time_limit and not config.train.max_steps:
        per_epoch = math.ceil(math.ceil(len(data.train) / config.loader.batch_size) / config.train.accumulate)
        values["train.max_steps"] = config.train.epochs * per_epoch  # the limit may be far more than does good
    return values


def read_sample(config: Config, split: Split, classes: int, consumer: Consumer) -> torch.Tensor:
    """Return a few of the split's images, evenly spaced, under the training transform. Every rank gets the same."""
    sample = replace(split, rows=split.rows[:: -(-len(split) // SAMPLE_IMAGES)])
    inline, alone = with_values(config, {"loader.num_workers": 0}), Consumer(consumer.device, consumer.channels_last)
    with closing(make_loader_in_order(inline, sample, classes, alone)) as loader:
        return torch.cat([batch.images for batch in loader.read(0)])


@dataclass
class _Chooser:
    config: Config
    data: Data
    strategy: Strategy
    began: float
    given: tuple[Any, Any, Any]
    first: WeightFile | None
    # Seconds for each image in the model and in the loader, and to build the model.
    measured: dict[Candidate, tuple[float, float, float]] = field(default_factory=dict)

    def usual(self) -> Candidate:
        ladder = list(self._ladder())
        if self.strategy.device.type == "cuda":
            return next(each for each in reversed(ladder) if each.name == ladder[0].name or self._measure(each))
        plain = [each for each in ladder if (each.name, each.tuned_blocks) == (ladder[0].name, ladder[0].tuned_blocks)]
        return min(plain, key=lambda each: abs(each.size - USUAL_SIZE))

    def remembered(self) -> Candidate:
        """Return what fitted this time limit before, or else measure what does.

        A second measurement could choose another size, whose features would all have to be computed.
        """
        config, strategy, parts = self.config, self.strategy, self.data.splits.values()
        setting = (
            config.train.time_limit,
            config.model.without("random_features"),
            self.given,
            self.data.classes,
            strategy.precision,
            config.train.fast_features,
            strategy.device.type,
        )
        key = f"choice for {(*setting, torch.get_num_threads() * strategy.world.ranks)}"
        digests = [
            int(digest) for each in parts if (found := each.all_digests()) is not None for digest in found[each.rows]
        ]
        if before := recall(key):
            new = len(set(digests) - set(before["digests"]))
            if new < min(len(digests), len(before["digests"])) / 2 and Candidate(*before["choice"]) in self._ladder():
                log.info("The model and the image size are those that fitted this limit before, on these images.")
                return Candidate(*before["choice"])
        choice = self._fitted()
        remember(key, {"choice": choice, "digests": digests})
        return choice

    def _ladder(self) -> Iterator[Candidate]:
        """Yield the candidates, from the least accurate to the most."""
        name, size, blocks = self.given
        names = [name]
        if name == "auto":
            names = [DEFAULT_BACKBONE] if self._has_own_weights else list(WIDTHS)
        if size == "auto" and self.first and self.first.inputs:
            size = max(self.first.inputs["shape"][1:])  # a transformer's weights fit no other
        sizes = SIZES if f"patch{PATCH}" in str(names[0]) else OTHER_SIZES
        sizes = sizes if size == "auto" else [size or sizes[-1]]
        for each in names:
            for side in sizes if each == names[0] else sizes[-1:]:
                yield Candidate(each, side, 0 if blocks == "auto" else blocks)
            if blocks == "auto" and self._may_tune(tuned := Candidate(each, sizes[-1], TUNED_BLOCKS)):
                yield tuned

    @property
    def _has_own_weights(self) -> bool:
        return bool(self.first or self.config.model.arguments.get("weights_file"))

    @property
    def _images(self) -> int:
        views = self.config.loader.views or 1
        return sum(map(len, self.data.splits.values())) + (views - 1) * len(self.data.train)

    def _may_tune(self, choice: Candidate) -> bool:
        """Tell whether blocks can be tuned: validation must judge it, and a CPU needs the features in memory."""
        needed = 4 * self._images * (choice.size // PATCH) ** 2 * WIDTHS.get(choice.name or "", max(WIDTHS.values()))
        fits = self.strategy.device.type == "cuda" or needed < 0.8 * MEMORY_SHARE * available_memory()
        return bool(self.data.val and fits and self.config.model.arguments.get("freeze_backbone"))

    def _fitted(self) -> Candidate:
        log.info("Timing the model here, to choose what fits in train.time_limit.")
        ladder = list(self._ladder())
        self._measure(
            min(ladder, key=lambda each: (each.name != ladder[0].name, abs(each.size - TRIAL_SIZE))), must=True
        )
        for _ in range(2):  # the estimate for another size is only rough
            best = self._best(ladder)
            if best._replace(tuned_blocks=0) not in self.measured and not self._measure(best):
                ladder = [each for each in ladder if each.name != best.name]
        if (needed := self._seconds(best := self._best(ladder))) > self._left and best == ladder[0]:
            log.warning(
                f"train.time_limit={self.config.train.time_limit:g} is too short for these images on this machine: the "
                f"quickest choice needs about {duration(needed)} more. Raise it."
            )
        return best

    @property
    def _left(self) -> float:
        return (self.config.train.time_limit or math.inf) - (time.perf_counter() - self.began)

    def _best(self, ladder: list[Candidate]) -> Candidate:
        return next((each for each in reversed(ladder) if self._seconds(each) <= self._left), ladder[0])

    def _seconds(self, choice: Candidate) -> float:
        """Estimate the time from now to the end of the command, going by the nearest measurement."""
        nearest = min(self.measured, key=lambda each: abs(math.log(each.work / choice.work)))
        model, loading, building = self.measured[nearest]
        model *= choice.work / nearest.work
        passes = self._images + FEWEST_EPOCHS * 3 * choice.tuned_blocks / BLOCKS * len(self.data.train)
        features = (passes * model + self._images * loading) / self.strategy.world.ranks
        # Checks, checkpoints and the end of the process take a few times as long as building the model did.
        rest = 1 + 5 * building + self._solving_seconds(choice)
        return SAFETY * features + rest + DOWNLOAD_SECONDS * (choice.name != nearest.name)

    def _solving_seconds(self, choice: Candidate) -> float:
        """Estimate the head's time on two laptop cores: the principal axes, and the products with the weights."""
        samples, arguments = len(self.data.train), self.config.model.arguments
        pooled, added = min(arguments.get("pooled_blocks") or 1, BLOCKS), arguments.get("random_features")
        width = 2 * pooled * WIDTHS.get(choice.name or "", max(WIDTHS.values())) + (added or 0)
        rank, products = min(samples, width), 500 if added is None or choice.name not in WIDTHS else 1
        return 2e-10 * rank**3 + samples * rank * (4e-11 * width + 1.6e-10 * products * len(self.data.classes))

    def _measure(self, choice: Candidate, *, must: bool = False) -> bool:
        """Time a candidate on this machine. Return False if its weights cannot be had."""
        values = {key: value for key, value, given in zip(KEYS, choice, self.given, strict=True) if given == "auto"}
        config, strategy = with_values(self.config, values), self.strategy
        config, classes = with_normalization(config, self.data, quietly=True), len(self.data.classes)
        consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device))
        started, images = time.perf_counter(), read_sample(config, self.data.train, classes, consumer)
        loading, shape = (time.perf_counter() - started) / len(images) / usable_cores(), shape_of(images)
        try:
            if choice.name not in (each.name for each in self.measured):  # so that no download is timed
                download = config.dataset.arguments.get("download", True)
                build_model(config.model, classes, shape, restoring=bool(self.first), download=download)
        except UserError as error:
            if must:
                raise
            log.info(f"{choice.name} is passed over. {str(error).splitlines()[0]}")
            return False
        started = time.perf_counter()
        model = build_model(config.model, classes, shape, restoring=True).to(strategy.device)
        building = time.perf_counter() - started
        backbone = make_backbone(model, shape, strategy, config.train, channels_last=consumer.channels_last)
        backbone()  # chooses kernels
        budget = min(TRIAL_SECONDS, TRIAL_SHARE * self._left)
        timed = time_calls(
            lambda: len(backbone()), strategy.device, lambda done: done.calls > 1 and done.seconds > budget
        )
        self.measured[choice._replace(tuned_blocks=0)] = timed.seconds / timed.samples, loading, building
        return True
