"""What one image costs on its way through a loader: reading, decoding and each step, on one core."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

import torch

from trainer.datasets.base import Images, Pixels
from trainer.engine.timing import wait_for
from trainer.loading.finishing import Finishing
from trainer.loading.loader import Loader
from trainer.loading.order import Chunk, Selection, World
from trainer.loading.reading import Effort, Gathered, Reader
from trainer.openmp import torch_threads_here
from trainer.transforms.step import Step

Result = TypeVar("Result")

FEWEST_IMAGES, MOST_IMAGES = 2, 128
BATCHED_REPEATS = 3


@dataclass(frozen=True)
class Cost:
    name: str
    microseconds: float  # for each image
    how: str
    is_step: bool = True  # of the transform
    is_paid: bool = True  # False for a step that the fused pass does more cheaply


def image_costs(loader: Loader, images: Images, device: torch.device, seconds: float) -> list[Cost]:
    """Return the cost of each part of loading. It takes about `seconds`, unless a handful of images take longer."""
    finisher = loader.finisher
    plan, meter = finisher.finishing.plan, _Meter()
    by_image = loader.steps[: len(plan.foreign) + len(plan.sizing)]
    # The loader's own reader does the work, so each step gets just what it gets in training.
    foreign = tuple(replace(step, per_image=meter.timed(i, step.per_image)) for i, step in enumerate(plan.foreign))
    sizing = tuple(
        meter.watched(i, step, "apply_to_part" if i == 0 and plan.opening else "apply_one")
        for i, step in enumerate(plan.sizing, len(foreign))
    )

    with torch_threads_here(1):
        reader = Reader(images, replace(plan, foreign=foreign, sizing=sizing), loader.order.rows, "transform.train")
        count = min(MOST_IMAGES, max(FEWEST_IMAGES, int(seconds / (reader.probed.seconds_per_image or 1e-9))))
        selection = replace(loader.order, batch_size=count, world=World(), drop_last=False).select(Chunk(0, range(1)))
        meter.clear()
        gathered = reader(selection)
        costs = _source_costs(images, gathered.effort, sum(map(meter.mean, meter))) if plan.by_image else []
        how = "image by image, through PIL" if plan.through_pil else "image by image"
        costs += [Cost(name, 1e6 * meter.mean(index), how) for index, name in enumerate(by_image)]

        batched = _batched_costs(finisher.finishing, loader.steps[len(by_image) :], selection, gathered, device)
        if fused := finisher.fused:
            # As long as the pass alone, when steps follow it.
            rest = sum(cost.microseconds for cost in batched[1 + fused.length :])
            whole, _ = _least(lambda: finisher.stage(selection, gathered), len(gathered.rows), device)
            for index in range(1 + fused.length):
                batched[index] = replace(batched[index], how="if it were not fused", is_paid=False)
            batched.insert(1 + fused.length, Cost("fused pass", max(0.0, whole - rest), "in place of those", False))
        if plan.by_image:
            del batched[0]  # reading is among the costs already
        return costs + batched


def _source_costs(images: Images, effort: Effort, steps: float) -> list[Cost]:
    """Return the costs of reading and decoding. `steps` is the seconds that the transform took for an image."""
    whole, storage = max(0.0, effort.seconds_per_image - steps), effort.storage / effort.images
    if not effort.decoding:
        how = "your own data set" if images.runs_user_code else "image by image"
        return [Cost("reading", 1e6 * whole, how, is_step=False)]
    return [
        Cost("reading", 1e6 * storage, "from storage", is_step=False),
        Cost("decoding", 1e6 * (whole - storage), "in every epoch", is_step=False),
    ]


def _batched_costs(
    finishing: Finishing, names: list[str], selection: Selection, gathered: Gathered, device: torch.device
) -> list[Cost]:
    """Return the cost of gathering a batch, and then that of each of the steps `names`."""
    count, how = len(gathered.rows), f"batched, on {device}"
    pixels: Pixels
    cost, pixels = _least(lambda: gathered.pixels.take(gathered.rows, axis=0), count, device)
    costs = [Cost("reading", cost, "from memory, already decoded", is_step=False)]
    batch = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2)
    drawn = finishing.plan.draw_batched(selection.noise, finishing.size)
    for name, step, params in zip(names, finishing.plan.batched, drawn, strict=False):
        cost, batch = _least(partial(step.apply, batch, torch.from_numpy(params).to(device)), count, device)
        costs.append(Cost(name, cost, how))
    if mixer := finishing.mixer:
        labels = torch.from_numpy(finishing.labels[selection.rows]).to(device)
        shared = mixer.draw(finishing.order.mixing_generator(0, 0), finishing.shape[1:])
        costs.append(Cost(names[-1], _least(partial(mixer.apply, batch, labels, shared), count, device)[0], how))
    return costs


def _least(action: Callable[[], Result], images: int, device: torch.device) -> tuple[float, Result]:
    """Return the microseconds for each image in the quickest of a few calls, and the result."""
    durations = []
    for _ in range(BATCHED_REPEATS):
        start = time.perf_counter()
        result = action()
        wait_for(device)
        durations.append(time.perf_counter() - start)
    return 1e6 * min(durations) / images, result


class _Meter(dict[int, list[float]]):
    """The seconds that each call took, by key."""

    def timed(self, key: int, function: Callable[..., Result]) -> Callable[..., Result]:
        def call(*arguments: Any) -> Result:
            start = time.perf_counter()
            result = function(*arguments)
            self.setdefault(key, []).append(time.perf_counter() - start)
            return result

        return call

    def watched(self, key: int, step: Step, method: str) -> Step:
        """Return a copy of the step, with one method timed."""
        twin = copy(step)
        setattr(twin, method, self.timed(key, getattr(step, method)))
        return twin

    def mean(self, key: int) -> float:
        return fmean(self[key])
