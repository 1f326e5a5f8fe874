"""Ranked configurations as a table, and the lines that name the winner. Sweeps and task=compare share them."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.compare.groups import Group, more_repeats
from trainer.compare.ranking import Goal, Ranking
from trainer.config.checking import show
from trainer.reporting.scores import STEERED
from trainer.reporting.spreadsheet import as_text
from trainer.reporting.text import duration, listed

_TITLES = {"samples_per_sec": "images/s", "data_wait_fraction": "data wait", "seconds": "time"}
_FORMATS = {"samples_per_sec": ",.0f", "data_wait_fraction": ".0%", "parameters": ",.0f"}


@dataclass(frozen=True)
class Column:
    name: str  # as in a CSV file
    title: str
    format: str | None  # None for a duration
    has_spread: bool

    @classmethod
    def of(cls, name: str, goal: Goal) -> "Column":
        split, _, score = name.partition("_")
        if split in ("val", "test", "headline"):
            title = f"{'held-out' if split == 'headline' else split} {score.replace('_', ' ')}"
            return cls(name, title, goal.score(score).format, has_spread=True)
        return cls(name, _TITLES.get(name, name), _FORMATS.get(name), has_spread=name == goal.column)

    def shown(self, value: float | None) -> str:
        if value is None:
            return "-"
        return format(value, self.format) if self.format else duration(value)

    def cell(self, group: Group) -> str:
        mean, deviation = self.shown(group.mean(self.name)), group.deviation(self.name) if self.has_spread else None
        return mean if deviation is None else f"{mean} ± {self.shown(deviation)}"

    def numbers(self, group: Group) -> dict[str, float | None]:
        if not self.has_spread:
            return {self.name: group.mean(self.name)}
        return {f"{self.name}_mean": group.mean(self.name), f"{self.name}_std": group.deviation(self.name)}


def columns_of(ranking: Ranking, *others: str) -> list[Column]:
    """Return the scores and the `others`. Without a test split, a score that chose no epoch leads."""
    goal = ranking.goal
    headlines = (each.summary.get("headline") or {} for _, group in ranking.ranked() for each in group.finished)
    has_own = any(each.get("split") == "val" and each["method"] != "validation" for each in headlines)
    first = [f"headline_{goal.headline}"] if has_own else []
    return [Column.of(name, goal) for name in (*first, f"val_{goal.monitor}", f"test_{goal.headline}", *others)]


def means_table(groups: Sequence[Group], keys: Sequence[str], columns: Sequence[Column]) -> list[list[str]]:
    """Return a heading, and a row for each group with its settings, its number of runs and its means."""
    rows = [[*keys, "n", *(column.title for column in columns)]]
    for group in groups:
        count = f"{len(group.finished)} ({group.failed} failed)" if group.failed else str(len(group.finished))
        rows.append([*values_of(group, keys), count, *(column.cell(group) for column in columns)])
    return rows


def values_of(group: Group, keys: Sequence[str]) -> list[str]:
    return [brief(group.settings.get(key, "-")) for key in keys]


def label_of(group: Group, keys: Sequence[str]) -> str:
    return " ".join(f"{key}={brief(group.settings[key])}" for key in keys if key in group.settings)


def with_ranks(ranked: Sequence[tuple[int | None, Group]], rows: list[list[str]]) -> list[list[str]]:
    ranks = ["rank", *(str(rank or "-") for rank, _ in ranked)]
    return [[rank, *row] for rank, row in zip(ranks, rows, strict=True)]


def verdicts(ranking: Ranking, keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield labelled lines: each league's winner, whether its lead could be chance, and how to find out."""
    column = Column.of(ranking.goal.column, ranking.goal)
    fair = [each for each in columns_of(ranking) if not each.name.startswith("val")]  # the scores that chose nothing
    for league in ranking.leagues:
        best, rivals = league[0], ranking.rivals(league)
        text = f"{column.title} {column.cell(best)}"
        headline = best.finished[0].summary.get("headline") or {}
        is_lucky = headline.get("split") == "val" and len(league) > 1 and ranking.goal.name != "throughput"
        if is_lucky:  # every score that it has is of the images that chose it
            text = f"{column.title} is best"
        elif first := next((each for each in fair if best.mean(each.name) is not None), None):
            text = f"{first.title} {first.cell(best)}, chosen by {text}"
        text = f"mean {text}" if len(best.results) > 1 else f"{text}, in {best.results[0].folder.name}"
        label = label_of(best, keys)
        yield "Best", f"{label}: {text}" if label else text
        if is_lucky or STEERED in (headline.get("method") or ""):
            yield "Next", "For a score to report, evaluate it on new images: the validation images had a say in it."
        if tested := [rank for rank, lead in rivals.items() if lead.p is not None]:
            least = min(rivals[rank].p or 0 for rank in tested)
            p = f"p {'=' if len(tested) == 1 else '≥'} {least:.2g}"
            yield "Caution", f"Its lead over {_ranks(tested)} is within the noise between runs ({p})."
        if untested := [rank for rank in rivals if rank not in tested]:
            yield (
                "Caution",
                f"Its lead over {_ranks(untested)} could be chance, which only more seeds or folds can tell.",
            )
        if rivals:
            yield from (("Next", command) for command in more_repeats(best, league[min(rivals) - 1]))
    if len(ranking.leagues) > 1:
        yield "Ranks", "start again where the validation images differ, since such scores cannot be compared."


def _ranks(ranks: list[int]) -> str:
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {listed(ranks)}"


def brief(value: Any) -> str:
    """Return a value for people, without the seventeen digits that a search gives a number."""
    return f"{value:g}".replace("e+", "e") if isinstance(value, float) else show(value)


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return rows as CSV, in which None is an empty cell and no text is a formula."""

    def cell(value: Any) -> str:
        if value is None:
            return ""
        return as_text(value) if isinstance(value, str) else show(value)

    text, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    csv.writer(text).writerows([map(cell, names), *([cell(row.get(name)) for name in names] for row in rows)])
    return text.getvalue()
