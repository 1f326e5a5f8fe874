"""Learning-rate schedules. Each maps a step to a share of the optimizer's rate, so it has no state to lose."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat

from trainer.config import checked

Schedule = Callable[[int], float]
Share = Annotated[float, Field(ge=0, le=1)]


@checked
def constant(total_steps: int, warmup_fraction: Share = 0, warmup_steps: NonNegativeInt | None = None) -> Schedule:
    return _after_warmup(lambda _: 1.0, total_steps, warmup_fraction, warmup_steps)


@checked
def cosine(
    total_steps: int, warmup_fraction: Share = 0, warmup_steps: NonNegativeInt | None = None, final_factor: Share = 0
) -> Schedule:
    return _after_warmup(lambda done: _ease(1, final_factor, done), total_steps, warmup_fraction, warmup_steps)


@checked
def linear(
    total_steps: int, warmup_fraction: Share = 0, warmup_steps: NonNegativeInt | None = None, final_factor: Share = 0
) -> Schedule:
    return _after_warmup(lambda done: 1 + (final_factor - 1) * done, total_steps, warmup_fraction, warmup_steps)


@checked
def step(
    total_steps: int,
    warmup_fraction: Share = 0,
    warmup_steps: NonNegativeInt | None = None,
    milestones: Sequence[Share] = (0.5, 0.75),
    gamma: PositiveFloat = 0.1,
) -> Schedule:
    warmed = constant(total_steps, warmup_fraction, warmup_steps)
    return lambda index: warmed(index) * gamma ** sum(index >= share * total_steps for share in milestones)


@checked
def onecycle(
    total_steps: int,
    warmup_fraction: Share = 0.3,
    warmup_steps: NonNegativeInt | None = None,
    initial_factor: Share = 0.04,
    final_factor: Share = 0,
) -> Schedule:
    peak = _warmup_length(total_steps, warmup_fraction, warmup_steps)
    descent = cosine(total_steps, warmup_steps=peak, final_factor=final_factor)
    return lambda index: _ease(initial_factor, 1, index / peak) if index < peak else descent(index)


def _after_warmup(decay: Callable[[float], float], total_steps: int, fraction: float, steps: int | None) -> Schedule:
    """Climb in a straight line, then follow `decay` of the share of the remaining steps that is done."""
    warmup = _warmup_length(total_steps, fraction, steps)
    remaining = max(1, total_steps - warmup)
    return lambda index: (index + 1) / warmup if index < warmup else decay((index - warmup) / remaining)


def _warmup_length(total_steps: int, fraction: float, steps: int | None) -> int:
    return round(fraction * total_steps) if steps is None else steps


def _ease(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
