"""Puts jobs in order. Jobs that differ only by chance are one configuration, and are judged by their mean."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.sweeps.folder import Outcome
from trainer.sweeps.space import key_of
from trainer.sweeps.state import Job

CHANCE_KEYS = ("seed", "dataset.fold", "dataset.split_seed")


def objective_column(objective: str) -> str:
    return "samples_per_sec" if objective == "throughput" else f"val_{objective}"


def metrics_of(summary: dict[str, Any], objective: str) -> dict[str, float | None]:
    """The figures of a job by their column in results.csv. All are None until it has finished."""
    val, test, throughput = (summary.get(section) or {} for section in ("val", "test", "throughput"))
    monitor = "accuracy" if objective == "throughput" else objective
    return {
        f"val_{monitor}": val.get(monitor),
        "test_accuracy": test.get("accuracy"),
        "samples_per_sec": throughput.get("samples_per_sec"),
        "data_wait_fraction": throughput.get("data_wait_fraction"),
        "seconds": sum(summary["seconds"].values()) if summary else None,
    }


@dataclass(frozen=True)
class Result:
    job: Job
    outcome: Outcome
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class Configuration:
    results: list[Result]

    @property
    def values(self) -> dict[str, Any]:
        return {key: value for key, value in self.results[0].job.values.items() if key not in CHANCE_KEYS}

    def count(self, status: str) -> int:
        return sum(result.outcome.status == status for result in self.results)

    def mean(self, column: str) -> float | None:
        return statistics.fmean(known) if (known := self._known(column)) else None

    def deviation(self, column: str) -> float | None:
        return statistics.stdev(known) if len(known := self._known(column)) > 1 else None

    def _known(self, column: str) -> list[float]:
        return [value for result in self.results if (value := result.metrics[column]) is not None]


@dataclass(frozen=True)
class Ranking:
    objective: str
    configurations: list[Configuration]  # the best first
    repeats: list[str]  # the swept keys that are a matter of chance

    @classmethod
    def of(cls, outcomes: Sequence[tuple[Job, Outcome]], objective: str) -> "Ranking":
        repeats = [key for key in CHANCE_KEYS if any(key in map(key_of, job.choices) for job, _ in outcomes)]
        groups: dict[object, list[Result]] = defaultdict(list)
        for job, outcome in outcomes:
            shared = tuple(choice for choice in job.choices if key_of(choice) not in repeats)
            result = Result(job, outcome, metrics_of(outcome.summary, objective))
            groups[shared if repeats else job.number].append(result)

        def place(configuration: Configuration) -> tuple[bool, bool, float]:
            mean = configuration.mean(objective_column(objective))
            # The mean of the seeds that survived is a lucky one, so it never beats that of a full set.
            return mean is None, configuration.count("failed") > 0, (mean or 0) * (1 if objective == "loss" else -1)

        return cls(objective, sorted(map(Configuration, groups.values()), key=place), repeats)

    @property
    def column(self) -> str:
        return objective_column(self.objective)

    @property
    def results(self) -> list[Result]:
        return [result for configuration in self.configurations for result in configuration.results]

    def ranked(self) -> list[tuple[int | None, Configuration]]:
        """A configuration has no rank until one of its jobs has a score."""
        places = enumerate(self.configurations, start=1)
        return [(None if each.mean(self.column) is None else rank, each) for rank, each in places]
