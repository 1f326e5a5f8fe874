"""A transform pipeline: named steps in their final order, each with its torchvision form and maybe a batched one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainer.transforms.mixing import Mix
from trainer.transforms.step import Step, StepInput


@dataclass(frozen=True)
class NamedStep:
    name: str
    # Takes and returns one image, a C×H×W tensor or a PIL image, and may draw from the global generators.
    per_image: Callable[[Any], Any]
    batched: Step | None
    why_not_batched: str = ""  # if given, `per_image` runs, and a batched form only tells what the step does

    @property
    def alternates(self) -> bool:
        """Whether `per_image` applies to a sample only in every other epoch."""
        return self.batched is not None and self.batched.alternates


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[NamedStep, ...]
    takes: StepInput
    gives: StepInput
    mixer: Mix | None = None
    mixer_name: str = ""

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps] + ([self.mixer_name] if self.mixer else [])
