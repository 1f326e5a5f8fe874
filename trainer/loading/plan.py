"""Divides a pipeline between the three ways to run a step, so that each runs in the fastest way open to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    """A pipeline's steps, divided by how they run. They run in the order of the first three fields."""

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
    array: ArrayImages | None  # the images, if they are one array

    @property
    def by_image(self) -> bool:
        return bool(self.reason)

    @property
    def noise_width(self) -> int:
        return len(self.alternating)

    @cached_property
    def alternating(self) -> list[bool]:
        """Whether each column of a sample's noise alternates: its seed, if it has one, then each step's columns."""
        foreign = [True for step in self.foreign if step.alternates]
        own = [step.alternates for step in self.sizing + self.batched for _ in range(step.noise_width)]
        seed = [False] if self.seeded else []
        return seed + foreign + own

    @cached_property
    def opening(self) -> Resizing | None:
        """The first step, if it tells which part of an image to read."""
        first = self.sizing[0] if self.sizing and not self.foreign else None
        return first if isinstance(first, Resizing) and first.reads_part else None

    def foreign_due(self, noise: Noise) -> tuple[list[NamedStep], Noise]:
        """Return the foreign steps whose turn it is for one sample, and the noise left after their columns."""
        due = []
        for step in self.foreign:
            if not step.alternates or noise[0, 0] < 0.5:
                due.append(step)
            if step.alternates:
                noise = noise[:, 1:]
        return due, noise

    def draw_batched(self, noise: Noise, size: Size) -> list[Params]:
        first = self.noise_width - sum(step.noise_width for step in self.batched)
        return [params for _, params in draw_in_turn(self.batched, noise[:, first:], size)]


def draw_in_turn(steps: Sequence[Step], noise: Noise, size: Size) -> Iterator[tuple[Step, Params]]:
    """Yield each step with its parameters, drawn from its own columns of the noise."""
    for step in steps:
        next_size = step.output_size(size)
        yield step, step.draw(noise[:, : step.noise_width], size)
        noise, size = noise[:, step.noise_width :], next_size


def sizes_in_turn(steps: Sequence[Step], size: Size) -> list[Size]:
    """Return the size of an image before the first step, and after each."""
    return list(accumulate(steps, lambda size, step: step.output_size(size), initial=size))


def make_plan(pipeline: Pipeline, images: Images, *, stock: bool, may_fuse: bool) -> Plan:
    steps, size = pipeline.steps, pipeline.takes.size if pipeline.takes.size_is_known else None
    array = images if isinstance(images, ArrayImages) else None
    if stock:
        return Plan(steps, (), (), True, True, "loader=stock asks for it", may_fuse, size, array)

    foreign = steps[: max((index + 1 for index, step in enumerate(steps) if step.why_not_batched), default=0)]
    forms = tuple(step.batched for step in steps[len(foreign) :] if step.batched)
    seeded, reason = bool(foreign) or images.runs_user_code, _why_by_image(foreign, images, array)
    plan = Plan(foreign, (), forms, seeded, False, reason, may_fuse, size, array)
    if foreign or not size:  # Foreign steps may give any size, as files do.
        end = next((index + 1 for index, form in enumerate(forms) if form.fixes_size), 0)
        return replace(plan, sizing=forms[:end], batched=forms[end:])
    return _sparing_large_images(plan, size, images.channels, may_fuse=may_fuse and not pipeline.takes.is_float)


def _why_by_image(foreign: Sequence[NamedStep], images: Images, array: ArrayImages | None) -> str:
    if unbatched := [step for step in foreign if step.why_not_batched]:
        return "; ".join(f"step '{step.name}' is not batched ({step.why_not_batched})" for step in unbatched)
    if images.runs_user_code:
        return "the data set is your own code"
    return "" if array else "the images are uncached or differ in size"


def _sparing_large_images(plan: Plan, size: Size, channels: int, *, may_fuse: bool) -> Plan:
    """Run the leading steps image by image if they shrink a large image, or are a large resize on the host."""
    forms, end = plan.batched, 0
    areas = list(map(math.prod, sizes_in_turn(forms, size)))
    if areas[0] * channels > LARGE_IMAGE:
        end = areas.index(min(areas))
    if not end and may_fuse and forms and isinstance(forms[0], Resizing) and areas[1] >= LARGE_RESIZE:
        end = 1
    if not end:
        return plan
    # The batches must be those of a gathered whole, to the last bit, so only what that would merge is merged.
    fused = FusedPass(forms if may_fuse else (), size, channels)
    merges_scales = fused.length >= end
    if fused.length and not merges_scales:
        merged = (*forms[: fused.windows], *filter(None, [fused.scale, fused.erase]))
        forms, end = merged + forms[fused.length :], end + len(merged) - fused.length
    reason = plan.reason or "the images are large, or are resized to be"
    return replace(plan, sizing=forms[:end], batched=forms[end:], reason=reason, merges_scales=merges_scales)
