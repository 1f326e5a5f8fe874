"""Divides a pipeline between the three ways to run a step, so that each runs in the fastest way open to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from trainer.datasets.base import ArrayImages, Images
from trainer.transforms.fused import FusedPass
from trainer.transforms.pipeline import NamedStep, Pipeline
from trainer.transforms.resize import Resizing
from trainer.transforms.step import Noise, Params, Size, Step

# Images of more values than this are not gathered at their full size if the transform makes them smaller.
LARGE_IMAGE = 1 << 20
# From this many pixels on, a CPU resizes image by image, straight into the batch.
LARGE_RESIZE = 100 * 100


@dataclass(frozen=True)
class Plan:
    """The steps run in the order of these fields."""

    # Image by image, through torchvision or the user's own code, with the global generators seeded for each sample.
    foreign: tuple[NamedStep, ...]
    # Image by image in their batched forms, until the images have one size and are small.
    sizing: tuple[Step, ...]
    batched: tuple[Step, ...]
    seeded: bool  # something draws from the global generators, so workers must be processes
    through_pil: bool
    reason: str  # why images are handled one at a time; empty when they are not
    merges_scales: bool  # in a fused pass, which then rounds differently from torch's operations
    stored_size: Size | None  # which every image must have, as the steps were made for it

    @property
    def by_image(self) -> bool:
        return bool(self.reason)

    @property
    def noise_width(self) -> int:
        return len(self.alternating)

    @cached_property
    def alternating(self) -> list[bool]:
        """For each column of a sample's noise: its seed, if it needs one, then the columns of each step in turn."""
        foreign = [True for step in self.foreign if step.alternates]
        own = [step.alternates for step in self.sizing + self.batched for _ in range(step.noise_width)]
        return [False] * self.seeded + foreign + own

    @cached_property
    def opening(self) -> Resizing | None:
        """The first step, if it tells which part of an image to read."""
        first = self.sizing[0] if self.sizing and not self.foreign else None
        return first if isinstance(first, Resizing) and first.reads_part else None

    def foreign_due(self, noise: Noise) -> tuple[list[NamedStep], Noise]:
        """The foreign steps whose turn it is for one sample, and the noise that is left after their columns."""
        due = []
        for step in self.foreign:
            if not step.alternates or noise[0, 0] < 0.5:
                due.append(step)
            noise = noise[:, 1:] if step.alternates else noise
        return due, noise

    def draw_batched(self, noise: Noise, size: Size) -> list[Params]:
        first = self.noise_width - sum(step.noise_width for step in self.batched)
        return [params for _, params in draw_in_turn(self.batched, noise[:, first:], size)]


def draw_in_turn(steps: Sequence[Step], noise: Noise, size: Size) -> Iterator[tuple[Step, Params]]:
    for step in steps:
        next_size = step.output_size(size)
        yield step, step.draw(noise[:, : step.noise_width], size)
        noise, size = noise[:, step.noise_width :], next_size


def sizes_in_turn(steps: Sequence[Step], size: Size) -> list[Size]:
    """Before the first step, and after each."""
    return list(accumulate(steps, lambda size, step: step.output_size(size), initial=size))


def make_plan(pipeline: Pipeline, images: Images, *, stock: bool, may_fuse: bool) -> Plan:
    steps, size = pipeline.steps, pipeline.takes.size if pipeline.takes.size_is_known else None
    if stock:
        return Plan(steps, (), (), True, True, "loader=stock asks for it", may_fuse, size)

    unbatched = [step for step in steps if step.why_not_batched]
    foreign_end = max((index + 1 for index, step in enumerate(steps) if step.why_not_batched), default=0)
    seeded = bool(unbatched) or images.runs_user_code
    if unbatched:
        reason = "; ".join(f"step '{step.name}' is not batched ({step.why_not_batched})" for step in unbatched)
    elif seeded:
        reason = "the data set is your own code"
    else:
        reason = "" if isinstance(images, ArrayImages) else "the images are not one array"

    forms = tuple(step.batched for step in steps[foreign_end:] if step.batched)
    if unbatched or not size:  # Foreign steps may give any size, as files do.
        end = next((index + 1 for index, form in enumerate(forms) if form.fixes_size), 0)
    elif end := _until_smallest(forms, size, images.channels) or _resizes_large(forms, size, pipeline, may_fuse):
        reason = reason or "the images are large, or are resized to be"
        # The batches must be those of a gathered whole, to the last bit, so only what that would merge is merged.
        fused = FusedPass(forms if may_fuse and not pipeline.takes.is_float else (), size, images.channels)
        may_fuse = fused.length >= end
        if fused.length and not may_fuse:
            merged = (*forms[: fused.windows], *filter(None, [fused.scale, fused.erase]))
            forms, end = merged + forms[fused.length :], end + len(merged) - fused.length
    return Plan(steps[:foreign_end], forms[:end], forms[end:], seeded, False, reason, may_fuse, size)


def _resizes_large(steps: Sequence[Step], size: Size, pipeline: Pipeline, on_host: bool) -> int:
    """1 if the first step is a resize that gains from the compiled one, and else 0."""
    if not on_host or pipeline.takes.is_float or not steps or not isinstance(steps[0], Resizing):
        return 0
    return int(math.prod(steps[0].output_size(size)) >= LARGE_RESIZE)


def _until_smallest(steps: Sequence[Step], size: Size, channels: int) -> int:
    """How many of the steps it takes to make a large image as small as it gets."""
    areas = list(map(math.prod, sizes_in_turn(steps, size)))
    return areas.index(min(areas)) if areas[0] * channels > LARGE_IMAGE else 0
