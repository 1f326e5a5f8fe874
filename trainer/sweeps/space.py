"""The overrides of a sweep: those that all jobs share, and those that give several values."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.errors import HydraException

from trainer.config.groups import open_loader
from trainer.config.hydra_internals import BasicSweeper
from trainer.config.overrides import TEXT_KEYS, is_pattern, key_of, quote
from trainer.config.paths import PATH_KEYS, absolute
from trainer.config.vetting import vet_brackets
from trainer.errors import UserError
from trainer.sweeps.parts import spared_keys

# One `key=value` for each swept key.
Choices = list[str]
MOST_JOBS = 10_000
_FOLDERS = ("output_dir", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


@dataclass(frozen=True)
class Space:
    arguments: list[str]  # as typed
    axes: dict[str, HydraOverride]  # the arguments that give several values, by key
    spared: dict[str, set[str]] = field(default_factory=dict)  # the keys that are not for an option, by its choice

    @classmethod
    def of(cls, arguments: Sequence[str], config_dir: str | Path | None) -> "Space":
        with open_loader(config_dir) as loader:
            parser = OverridesParser.create(loader)
            last = {key_of(text): text for text in arguments}
            axes = {key: axis for key, text in last.items() if (axis := _axis(text, parser))}
            # The last word on a key counts, and the order of the others is kept: it is that of added transform steps.
            kept = [text for text in arguments if text == last[key_of(text)] or not _axis(text, parser)]
        space = cls(kept, axes)
        return replace(space, spared=spared_keys(kept, space.samples(), config_dir))

    def overrides(self, choices: Choices) -> list[str]:
        """Return the command line of the single run that `choices` stand for."""
        chosen = {key_of(choice): _as_typed(choice) for choice in choices}
        spared = self._spared_by(choices)
        return [chosen.get(key_of(text), text) for text in self.arguments if key_of(text) not in spared]

    def used(self, choices: Choices) -> Choices:
        """Return the choices, with null for each key that is not for the options among them."""
        spared = self._spared_by(choices)
        return [f"{key_of(each)}=null" if key_of(each) in spared else each for each in choices]

    def _spared_by(self, choices: Choices) -> set[str]:
        return {key for choice in choices for key in self.spared.get(choice, ())}

    def grid(self) -> list[Choices]:
        """Return every combination, in Hydra's order. An option is not repeated for a key that is not for it."""
        for axis in self.axes.values():
            if not axis.is_discrete_sweep():
                raise UserError(f"{axis.input_line} has no list of values. Add hydra/sweeper=search to search in it.")
        counts = {key: len(_landmarks(axis)) for key, axis in self.axes.items()}
        if (jobs := math.prod(counts.values())) > MOST_JOBS:
            raise UserError(
                f"The sweep has {jobs:,} jobs ({' × '.join(f'{count:,} of {key}' for key, count in counts.items())}), "
                f"and the limit is {MOST_JOBS:,}. List fewer values, or add hydra/sweeper=search to try some of them."
            )
        grid: list[Choices] = []
        for choices in BasicSweeper.split_arguments(list(self.axes.values()), None)[0]:
            used = self.used(choices)
            if used == choices or used not in grid:
                grid.append(used)
        return grid

    def samples(self) -> list[Choices]:
        """Return a few combinations that hold the ends of every interval and each listed value at least once."""
        columns = [_landmarks(axis) for axis in self.axes.values()]
        rows = max(map(len, columns), default=1)
        return [[column[row % len(column)] for column in columns] for row in range(rows)]


def _axis(text: str, parser: OverridesParser) -> HydraOverride | None:
    """Return the parsed argument if it gives several values."""
    parsed = _parse(text, parser)
    if not (parsed and parsed.is_sweep_override()):
        return None
    if key_of(text).startswith(("hydra.", "hydra/")):
        raise UserError(f"{text}: Hydra's own settings take one value, also in a sweep.")
    if _count(parsed.value()) > MOST_JOBS:
        raise UserError(
            f"{key_of(text)} is given more than {MOST_JOBS:,} values, which is the limit of a sweep's jobs. "
            "Give fewer, or search in interval(FROM,TO) with hydra/sweeper=search."
        )
    if not _landmarks(parsed):
        raise UserError(f"{text} gives no values, so there is nothing to run.")
    return parsed


def _parse(text: str, parser: OverridesParser) -> HydraOverride | None:
    """Read an argument in Hydra's grammar. Return None for one that is to be taken as it is typed."""
    name, _, typed = text.partition("=")
    key = key_of(text)
    is_path = key in PATH_KEYS
    if key in (*_FOLDERS, *TEXT_KEYS) or is_pattern(key, typed) or (is_path and os.path.lexists(absolute(typed))):
        return None
    vet_brackets(typed, f"The value of {key}")
    attempts = [text]
    is_mapping = typed.startswith("{") and not is_path
    if not (is_mapping or typed.startswith(("[", "'", '"')) or "${" in typed):
        # Hydra would read the folder 2024_01 as a number, and refuses most of the world's letters.
        as_text = f"{name}={','.join(map(quote, _split_outside_braces(typed)))}"
        attempts = [as_text] if is_path else [text, as_text]
    for attempt in attempts:
        try:
            return parser.parse_overrides([attempt])[0]
        except HydraException as error:
            if typed.partition("(")[0] in parser.functions.functions and "(" in typed and not is_path:
                raise UserError(f"Cannot read {text}: {str(error).splitlines()[0]}") from error
    return None


def _split_outside_braces(text: str) -> list[str]:
    """Split at commas, but not at those of a pattern such as {train,test}-*.tar."""
    parts: list[str] = []
    for piece in text.split(","):
        if parts and parts[-1].count("{") > parts[-1].count("}"):
            parts[-1] += f",{piece}"
        else:
            parts.append(piece)
    return parts


def _count(sweep: Any) -> float:
    """Count the values of a sweep, without listing a range that may be endless."""
    if not isinstance(sweep, RangeSweep):
        return len(getattr(sweep, "list", ()))
    return sum(1 for _ in islice(sweep.range(), MOST_JOBS + 1)) if sweep.step else math.inf


def _landmarks(axis: HydraOverride) -> list[str]:
    """Return `key=value` for each listed value, or for both ends of an interval."""
    sweep = axis.value()
    values = [sweep.start, sweep.end] if isinstance(sweep, IntervalSweep) else axis.sweep_string_iterator()
    return [f"{axis.get_key_element()}={value}" for value in values]


def _as_typed(choice: str) -> str:
    """Remove the quotes that took a path through Hydra's grammar, since a single run takes it literally."""
    if key_of(choice) not in PATH_KEYS:
        return choice
    path = OverridesParser.create().parse_override(choice).value()
    return f"{choice.partition('=')[0]}={'null' if path is None else path}"
