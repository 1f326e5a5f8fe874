"""Divides a pipeline between the three ways to run a step, so that each runs in the fastest way open to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trainer.datasets.base import ArrayImages, Images
from trainer.transforms.pipeline import NamedStep, Pipeline
from trainer.transforms.step import Noise, Params, Size, Step


@dataclass(frozen=True)
class Plan:
    """The steps run in the order of these fields."""

    # Image by image, through torchvision or the user's own code, with the global generators seeded for each sample.
    foreign: tuple[NamedStep, ...]
    # Image by image in their batched forms, until the images have one size.
    sizing: tuple[Step, ...]
    batched: tuple[Step, ...]
    seeded: bool  # something draws from the global generators, so workers must be processes
    through_pil: bool
    reason: str  # why images are handled one at a time; empty when they are not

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


def make_plan(pipeline: Pipeline, images: Images, *, stock: bool) -> Plan:
    steps = pipeline.steps
    if stock:
        return Plan(steps, (), (), seeded=True, through_pil=True, reason="loader=stock asks for it")

    unbatched = [step for step in steps if step.batched is None]
    foreign_end = max((index + 1 for index, step in enumerate(steps) if step.batched is None), default=0)
    seeded = bool(unbatched) or images.runs_user_code
    if unbatched:
        reason = "; ".join(f"step '{step.name}' is not batched ({step.why_not_batched})" for step in unbatched)
    elif seeded:
        reason = "the data set is your own code"
    else:
        reason = "" if isinstance(images, ArrayImages) else "the images are not one array"

    forms = tuple(step.batched for step in steps[foreign_end:] if step.batched)
    # Foreign steps may give any size, as files do.
    sizing_end = next((index + 1 for index, form in enumerate(forms) if form.fixes_size), 0) if reason else 0
    return Plan(steps[:foreign_end], forms[:sizing_end], forms[sizing_end:], seeded, through_pil=False, reason=reason)
