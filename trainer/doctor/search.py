"""Looks for faster settings, one knob at a time. It measures nothing itself, so made-up speeds can test it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median

from trainer.errors import TrainerError

Value = bool | int | str
Changes = dict[str, Value]  # dotted keys of the config, and their new values

# Two speeds that are closer than this are a tie.
MARGIN = 1.05
CONFIRMING_ROUNDS = 3


class OutOfTime(Exception):
    """Raised in place of a measurement that the budget has no room for."""


@dataclass(frozen=True)
class Knob:
    """Alternatives for one setting, the cheapest first, with the one in force at its place among them."""

    options: Sequence[Changes]
    current: int


@dataclass(frozen=True)
class Trial:
    change: Changes
    speed: float | None  # images a second; None when it failed
    gain: float | None = None  # over the best settings before it
    kept: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Comparison:
    changes: Changes
    before: float
    after: float

    @property
    def gain(self) -> float:
        return self.after / self.before


Measure = Callable[[Changes], float]


@dataclass
class Search:
    """The best settings so far, and the trials that found them."""

    speed: float  # of the best settings so far
    best: Changes = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    untried: list[Changes] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._first_speed = self.speed

    def turn(self, knob: Knob, measure: Measure) -> None:
        """Settle on the cheapest option that ties with the fastest."""
        others = [index for index in range(len(knob.options)) if index != knob.current]
        tried = {index: trial for index in others if (trial := self.attempt(knob.options[index], measure))}
        speeds = {index: trial.speed for index, trial in tried.items() if trial.speed} | {knob.current: self.speed}
        chosen = _cheapest_of_the_fastest(speeds)
        if chosen != knob.current and speeds[chosen] < 2 * self.speed:
            # A machine's speed drifts, so a narrow win must be repeated side by side.
            with suppress(OutOfTime):
                speeds[knob.current] = (self.speed + measure(self.best)) / 2
                speeds[chosen] = (speeds[chosen] + measure(self.best | knob.options[chosen])) / 2
            chosen = _cheapest_of_the_fastest({index: speeds[index] for index in (chosen, knob.current)})
        for index, trial in tried.items():
            gain = speeds[index] / speeds[knob.current] if trial.speed else None
            self.trials.append(replace(trial, speed=speeds.get(index), gain=gain, kept=index == chosen))
        if chosen != knob.current:
            self.best = self.best | knob.options[chosen]
        self.speed = speeds[chosen]

    def attempt(self, change: Changes, measure: Measure) -> Trial | None:
        """Measure `change` on top of the best settings. None when there is no time."""
        try:
            speed = measure(self.best | change)
        except OutOfTime:
            self.untried.append(change)
            return None
        except (TrainerError, RuntimeError, MemoryError) as error:
            # A model may refuse a memory format, or a larger batch may not fit.
            return Trial(change, None, error=str(error).strip().partition("\n")[0] or type(error).__name__)
        return Trial(change, speed, speed / self.speed)

    def confirm(self, measure: Measure) -> Comparison:
        """Compare the best settings with the given ones afresh, as the winner of noisy trials was often lucky."""
        pairs: list[tuple[float, float]] = []
        with suppress(OutOfTime):
            while self.best and len(pairs) < CONFIRMING_ROUNDS:
                pairs.append((measure({}), measure(self.best)))
        before, after = zip(*pairs or [(self._first_speed, self.speed)], strict=True)
        return Comparison(self.best, median(before), median(after))


def knob_for(key: str, values: Iterable[Value], current: Value) -> Knob:
    """Return a knob for one key. `values` come cheapest first, and include `current`."""
    unique = list(dict.fromkeys(values))
    return Knob([{key: value} for value in unique], unique.index(current))


def as_overrides(changes: Changes) -> list[str]:
    return [f"{key}={str(value).lower()}" for key, value in changes.items()]


def _cheapest_of_the_fastest(speeds: dict[int, float]) -> int:
    return min(index for index, speed in speeds.items() if speed * MARGIN >= max(speeds.values()))
