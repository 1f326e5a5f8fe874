"""Puts jobs in order. Jobs that differ only by chance are one configuration, and are judged by their mean."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.objectives.base import DEVIATIONS_95, share_interval
from trainer.reporting.hparams import results_of
from trainer.sweeps.folder import Outcome
from trainer.sweeps.space import key_of
from trainer.sweeps.state import Goal, Job

CHANCE_KEYS = ("seed", "dataset.fold", "dataset.split_seed")


def metrics_of(summary: dict[str, Any], goal: Goal) -> dict[str, float | None]:
    """Return the figures of a job by their column in results.csv."""
    return results_of(summary, goal.monitor, goal.headline)


@dataclass(frozen=True)
class Result:
    job: Job
    outcome: Outcome
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class Configuration:
    """The jobs that differ only in their seed, their fold or their split."""

    results: list[Result]

    def count(self, status: str) -> int:
        return sum(result.outcome.status == status for result in self.results)

    def mean(self, column: str) -> float | None:
        return statistics.fmean(known) if (known := self._known(column)) else None

    def deviation(self, column: str) -> float | None:
        return statistics.stdev(known) if len(known := self._known(column)) > 1 else None

    def standard_error(self, column: str) -> float:
        """Return the standard error of the mean over the repeats, or 0 without any."""
        return (self.deviation(column) or 0) / math.sqrt(len(self._known(column)))

    def val(self, field: str) -> list[Any]:
        """Return a field of the validation section of each summary that has it."""
        found = ((result.outcome.summary.get("val") or {}).get(field) for result in self.results)
        return [value for value in found if value is not None]

    def _known(self, column: str) -> list[float]:
        return [value for result in self.results if (value := result.metrics[column]) is not None]


@dataclass(frozen=True)
class Ranking:
    goal: Goal
    configurations: list[Configuration]  # the best first
    repeats: list[str]  # the swept keys that are a matter of chance

    @classmethod
    def of(cls, outcomes: Sequence[tuple[Job, Outcome]], goal: Goal) -> "Ranking":
        repeats = [key for key in CHANCE_KEYS if any(key in map(key_of, job.choices) for job, _ in outcomes)]
        groups: dict[object, list[Result]] = defaultdict(list)
        for job, outcome in outcomes:
            shared = tuple(choice for choice in job.choices if key_of(choice) not in repeats)
            result = Result(job, outcome, metrics_of(outcome.summary, goal))
            groups[shared if repeats else job.number].append(result)

        def place(configuration: Configuration) -> tuple[bool, bool, float, float]:
            mean = configuration.mean(goal.column)
            # The mean of the seeds that survived is a lucky one, so it never beats that of a full set.
            score = (mean or 0) * (-1 if goal.higher_is_better else 1)
            return (
                mean is None,
                configuration.count("failed") > 0,
                score,
                statistics.fmean(configuration.val("loss") or [0]),
            )

        return cls(goal, sorted(map(Configuration, groups.values()), key=place), repeats)

    @property
    def column(self) -> str:
        return self.goal.column

    @property
    def results(self) -> list[Result]:
        return [result for configuration in self.configurations for result in configuration.results]

    @property
    def swept_keys(self) -> list[str]:
        return list(dict.fromkeys(key_of(choice) for result in self.results for choice in result.job.choices))

    def rivals(self) -> list[int]:
        """Return the ranks that the first leads by no more than chance gives, in seeds, folds or validation images."""
        (_, best), *others = self.ranked()
        if self.goal.name == "throughput" or (top := best.mean(self.column)) is None:
            return []
        sampling = 0.0
        if "%" in self.goal.score(self.goal.name).format and 0 <= top <= 1:
            sizes = best.val("samples") or [1]
            samples = sum(sizes) if "dataset.fold" in self.repeats else max(sizes)
            sampling = top - share_interval(top, samples)[0]

        def is_close(other: Configuration) -> bool:
            error = math.hypot(best.standard_error(self.column), other.standard_error(self.column))
            return abs(top - (other.mean(self.column) or 0)) <= max(sampling, DEVIATIONS_95 * error)

        return [rank for rank, other in others if rank and is_close(other)]

    def ranked(self) -> list[tuple[int | None, Configuration]]:
        """Return each configuration with its rank, which it has once one of its jobs has a score."""
        places = enumerate(self.configurations, start=1)
        return [(None if each.mean(self.column) is None else rank, each) for rank, each in places]
