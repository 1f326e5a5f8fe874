"""Puts configurations in order by their mean on validation data, and says whose place could be chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainer.compare.difference import Difference
from trainer.compare.groups import Group, pairs_of
from trainer.compare.result import Result
from trainer.config.schema import HOLDOUT, keys_with
from trainer.reporting.scores import SCORES, Score


@dataclass(frozen=True)
class Goal:
    """What configurations are ranked by."""

    name: str
    scores: Mapping[str, Score]  # the objective's first score leads

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Goal":
        """Return the goal of stored runs with one objective: the score that all of them monitored, or its first."""
        first = groups[0].finished[0].score_name
        monitor, *others = {group.settings["train.monitor"] for group in groups}
        return cls(monitor if monitor in SCORES and not others else first, {first: Score(first, None)} | SCORES)

    @property
    def headline(self) -> str:
        return next(iter(self.scores))

    @property
    def monitor(self) -> str:
        """The validation score that is shown."""
        return self.headline if self.name == "throughput" else self.name

    @property
    def column(self) -> str:
        return "samples_per_sec" if self.name == "throughput" else f"val_{self.name}"

    @property
    def higher_is_better(self) -> bool | None:
        return self.name == "throughput" or self.score(self.name).higher_is_better

    def score(self, name: str) -> Score:
        return self.scores[name.partition("/")[0]]


@dataclass(frozen=True)
class Ranking:
    goal: Goal
    leagues: list[list[Group]]  # each was validated on images of its own, and has its best first
    unranked: list[Group]  # they have no score

    @classmethod
    def of(cls, groups: Sequence[Group], goal: Goal) -> "Ranking":
        def place(group: Group) -> tuple[bool, float, float]:
            # The mean of the seeds that survived is a lucky one, so it never beats that of a full set.
            score = (group.mean(goal.column) or 0) * (-1 if goal.higher_is_better else 1)
            return group.failed > 0, score, group.mean("val_loss") or 0

        leagues: list[list[Group]] = []
        unranked = []
        for group in sorted(groups, key=place):
            own = (each for each in leagues if goal.name == "throughput" or _validated_alike(each[0], group))
            if group.mean(goal.column) is None or goal.higher_is_better is None:
                unranked.append(group)
            elif league := next(own, None):
                league.append(group)
            else:
                leagues.append([group])
        return cls(goal, leagues, unranked)

    def ranked(self) -> list[tuple[int | None, Group]]:
        places = [place for league in self.leagues for place in enumerate(league, start=1)]
        return [*places, *((None, group) for group in self.unranked)]

    def rivals(self, league: list[Group]) -> dict[int, Difference]:
        """Return the ranks that the first has not been shown to beat, each with its lead over the seeds or folds."""
        (best, *others), column, rivals = league, self.goal.column, {}
        for rank, other in enumerate(others if self.goal.name != "throughput" else (), start=2):
            scores = [(ours.figure(column), theirs.figure(column)) for ours, theirs in pairs_of(best, other)]
            leads = [a - b for a, b in scores if a is not None and b is not None]
            lead = Difference.paired(leads or [0], overlap=best.overlap)
            if not (lead.is_clear and self.goal.score(self.goal.name).beats(lead.value, 0)):
                rivals[rank] = lead
        return rivals


def _validated_alike(first: Group, second: Group) -> bool:
    """Tell whether the runs of each fold and split were validated on the same images, for all that is recorded."""
    theirs = {result.chance[:-1]: result for result in second.finished}
    pairs = [(result, theirs[split]) for result in first.finished if (split := result.chance[:-1]) in theirs]
    return all(_same_validation(*pair) for pair in pairs or pairs_of(first, second))


def _same_validation(first: Result, second: Result) -> bool:
    if first.samples and second.samples:
        return first.samples["val"] == second.samples["val"]
    return _likely_validation(first) == _likely_validation(second)


def _likely_validation(result: Result) -> tuple[object, ...]:
    """Return what decided the validation images of a run that did not record them."""
    holdout = [result.config.get(key) for key in keys_with(HOLDOUT)]
    return result.figure("val_samples"), result.choices["dataset"], holdout
