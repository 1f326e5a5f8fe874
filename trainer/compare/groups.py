"""Runs that differ only by chance: their means, and how they pair with those of another configuration."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainer.compare.result import Result
from trainer.config.commands import command_line
from trainer.config.tree import Tree

Pair = tuple[Result, Result]
ENOUGH_RUNS = 10  # fixed beforehand, as adding runs until a lead is significant would favour chance


@dataclass(frozen=True)
class Group:
    """The runs of one configuration, which differ in their seed, their fold or their split."""

    results: list[Result]
    settings: Tree  # with the option of each config group
    name: str = ""

    @cached_property
    def finished(self) -> list[Result]:
        return [result for result in self.results if result.status == "finished"]

    @property
    def failed(self) -> int:
        return sum(result.status == "failed" for result in self.results)

    @property
    def overlap(self) -> float:
        """The validation images for each training image, if the runs divide the same data in several ways."""
        config = self.results[0].config
        share = 1 / config["dataset.folds"] if "dataset.fold" in config else config["dataset.val_fraction"]
        return share / (1 - share) if len({result.chance[:-1] for result in self.results}) > 1 else 0

    def mean(self, column: str) -> float | None:
        return statistics.fmean(known) if (known := self._known(column)) else None

    def deviation(self, column: str) -> float | None:
        return statistics.stdev(known) if len(known := self._known(column)) > 1 else None

    def _known(self, column: str) -> list[float]:
        return [value for result in self.results if (value := result.figure(column)) is not None]


def pairs_of(first: Group, second: Group) -> list[Pair]:
    """Pair the finished runs by seed and fold.

    Groups with none in common are paired in order. Student's t holds for such pairs too, and only gains nothing.
    """
    ours, theirs = ({result.chance: result for result in group.finished} for group in (first, second))
    shared = [(ours[chance], theirs[chance]) for chance in sorted(ours) if chance in theirs]
    return shared or [(ours[a], theirs[b]) for a, b in zip(sorted(ours), sorted(theirs), strict=False)]


def differing(groups: Sequence[Group]) -> list[str]:
    """Return the keys that tell the groups apart. An option, such as `model=lenet`, stands for the keys it brings."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    unequal = [key for key in keys if _varies(group.settings.get(key) for group in groups)]
    sections, shown = {key.partition(".")[0] for key in keys if "." in key}, []
    for key in unequal:
        if key in sections:
            is_shown = any(other.startswith(f"{key}.") for other in unequal)
        else:
            by_option = defaultdict(list)
            for group in groups:
                option = group.settings.get(key.partition(".")[0]) if "." in key else None
                by_option[str(option)].append(group.settings.get(key))
            is_shown = any(map(_varies, by_option.values()))
        if is_shown:
            shown.append(key)
    return shown


def _varies(values: Iterable[Any]) -> bool:
    first, *others = values
    return any(value != first for value in others)


def more_repeats(*groups: Group) -> list[str]:
    """Return the commands that give the groups enough seeds. A solved head gets folds, as a seed hardly moves it."""
    results = [result for group in groups for result in group.results]
    key, count = "seed", ENOUGH_RUNS // len({result.chance[:-1] for result in results})
    if not any(result.summary.get("steps") for result in results):
        key, count = "dataset.fold", results[0].config["dataset.folds"]
    used = {result.config[key] for result in results if key in result.config}
    if len(used) >= count:
        return []
    values = [*used, *sorted(set(range(count)) - used)][:count]
    repeats, commands = f"{key}={','.join(map(str, sorted(values)))}", []
    for result in (group.finished[0] for group in groups):
        if result.sweep:
            words = ["task=resume", f"run={result.sweep}", repeats]
        else:
            words = ["task=train", f"run={result.folder}", repeats, f"output_dir={result.folder}_repeats"]
        commands.append(command_line("-m", *words))
    return list(dict.fromkeys(commands))
