"""A transform pipeline: named steps in their final order, each with its torchvision form and maybe a batched one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from trainer.transforms.step import Params, Size, Step, StepInput


@dataclass(frozen=True)
class NamedStep:
    name: str
    # Takes and returns one image, a C×H×W tensor or a PIL image, and may draw from the global generators.
    per_image: Callable[[Any], Any]
    batched: Step | None
    why_not_batched: str = ""

    @property
    def alternates(self) -> bool:
        """Whether `per_image` applies to a sample only in every other epoch."""
        return self.batched is not None and self.batched.alternates


class Mixer(ABC):
    """Blends every sample of a global batch with the one before it, as MixUp and CutMix do."""

    @abstractmethod
    def draw(self, generator: np.random.Generator, size: Size) -> Params:
        """The one row of parameters that the whole global batch shares."""

    @abstractmethod
    def apply(self, images: Tensor, labels: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        """Mix rows 1.. with rows ..-1, so N + 1 images and int64 labels give N images and float N×classes labels."""


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[NamedStep, ...]
    takes: StepInput
    gives: StepInput
    mixer: Mixer | None = None
    mixer_name: str = ""

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps] + ([self.mixer_name] if self.mixer else [])
