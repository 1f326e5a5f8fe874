"""Whether one run, or one configuration over its seeds, beats another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from trainer.compare.difference import Difference
from trainer.compare.groups import Group, Pair, differing, pairs_of
from trainer.compare.ranking import Goal, Ranking
from trainer.compare.result import CHANCE_KEYS, Result, is_setting
from trainer.compare.table import label_of
from trainer.console import console
from trainer.errors import UserError
from trainer.inference.output_file import Row

FORMAT_VERSION = 1
CHANGES = ("fixed", "broken")
_ONE_CONFIGURATION = "Name the runs of one, with tags=[TAG] or a pattern such as 'run=SWEEP/*lr-0.1*'."


@dataclass
class Comparison:
    """From `against`, which is A, to `run`, which is B. Wherever there are two values, A's is the first."""

    a: Group
    b: Group
    pairs: list[Pair]
    split: str = ""
    scores: list[tuple[Any, Any]] = field(default_factory=list)  # of each pair
    samples: dict[int, Any] = field(default_factory=dict)  # by fold
    # These are known only where the runs were scored anew.
    over_samples: Difference | None = None
    left_out: int = 0
    changes: list[Row] = field(default_factory=list)
    by_class: Counter[tuple[str, str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, against: list[Group], run: list[Group], overrides: Sequence[str], listing: Path | None) -> "Comparison":
        """Compare the recorded scores of seeds and folds where those are of the same samples, and else score anew."""
        a, b = _winner(against), _winner(run)
        found = cls(a, b, pairs_of(a, b))
        if found.score_name != (other := b.finished[0].score_name):
            raise UserError(f"The runs have different objectives, which are scored by {found.score_name} and {other}.")
        if overrides or listing or len(found.pairs) == 1 or not all(map(_scored_alike, found.pairs)):
            found._score_anew(overrides, listing)
        else:
            column = f"headline_{found.score_name}"
            found.split = found.pairs[0][0].summary["headline"]["split"]
            found.scores = [(first.figure(column), second.figure(column)) for first, second in found.pairs]
            found.samples = {first.chance[0]: first.figure("headline_samples") for first, _ in found.pairs}
        if found.split == "val" and len(against) + len(run) > 2:
            raise UserError(f"A winner cannot be judged on the validation images that chose it. {_ONE_CONFIGURATION}")
        return found

    @property
    def score_name(self) -> str:
        return self.a.finished[0].score_name

    @property
    def difference(self) -> Difference:
        if self.over_samples and len(self.pairs) == 1:
            return self.over_samples
        overlap = self.a.overlap if self.split == "val" else 0
        return Difference.paired([after - before for before, after in self.scores], overlap=overlap)

    def report(self) -> dict[str, Any]:
        """Return what `output=x.json` holds."""
        difference, (a, b) = self.difference, self.pairs[0]
        counts = Counter(row["change"] for _, row in self.changes)
        keys = [key for key in a.config | b.config if is_setting(key)]
        keys = [key for key in keys if len(self.pairs) == 1 or key not in CHANCE_KEYS]
        return {
            "format_version": FORMAT_VERSION,
            "against": [str(first.folder) for first, _ in self.pairs],
            "run": [str(second.folder) for _, second in self.pairs],
            "split": self.split,
            "score": self.score_name,
            "scores": [fmean(side) for side in zip(*self.scores, strict=True)],
            "difference": difference.value,
            "interval": difference.interval,
            "p": difference.p,
            "seeds": len(self.pairs),
            "samples": (sum if self.split == "val" else max)(self.samples.values()),
            "left_out": self.left_out,
            **{change: counts[change] if self.over_samples else None for change in CHANGES},
            "by_class": {name: {each: self.by_class[name, each] for each in CHANGES} for name, _ in self.by_class},
            "settings": _unequal(*({key: each.config.get(key) for key in keys} for each in (a, b))),
            "data": list(_unequal(a.samples, b.samples)),
            "code": _unequal(_code_of(a), _code_of(b)),
        }

    def _score_anew(self, overrides: Sequence[str], listing: Path | None) -> None:
        from trainer.compare.samples import compare_samples

        has_test = all(result.figure("test_samples") for pair in self.pairs for result in pair)
        if not has_test and not any(text.startswith("dataset=") for text in overrides):
            overrides = ["split=val", *overrides]
        for first, second in self.pairs:
            shared = compare_samples([first.folder, second.folder], overrides, listing)
            self.split, self.over_samples, self.left_out = shared.split, shared.difference, shared.left_out
            self.scores.append(shared.scores)
            self.samples[first.chance[0]] = shared.samples
            self.by_class += shared.by_class
            which = {"run": second.folder.name} if len(self.pairs) > 1 else {}
            self.changes += [(path, {**row, **which}) for path, row in shared.changes]


def _winner(groups: list[Group]) -> Group:
    """Return a side's only configuration, or its best on validation data."""
    if len(groups) == 1:
        return groups[0]
    ranking = Ranking.of(groups, Goal.of(groups))
    if len(ranking.leagues) != 1 or ranking.unranked:
        raise UserError(f"A side has {len(groups)} configurations that cannot be ranked together. {_ONE_CONFIGURATION}")
    best = ranking.leagues[0][0]
    label = label_of(best, differing(groups))
    console.print(f"Of {len(groups)} configurations, the best on validation data is compared: {label}")
    return best


def _scored_alike(pair: Pair) -> bool:
    """Tell whether both summaries score the same samples, and both runs were trained on the same."""
    first, second = pair
    split = first.summary["headline"]["split"]
    for result in pair:
        is_recorded = result.samples and result.figure(f"headline_{result.score_name}") is not None
        if not is_recorded or result.config.keys() & {"train.init_from", "distill.teacher"}:
            return False
    unequal = _unequal(first.samples, second.samples)
    return split == second.summary["headline"]["split"] and not unequal.keys() & {"train", split}


def _code_of(result: Result) -> dict[str, Any]:
    code = result.code
    commit = {"commit": code["commit"][:8] + ("-dirty" if code["dirty"] else "")} if code.get("commit") else {}
    return result.files | commit | (code.get("versions") or result.summary.get("versions") or {})


def _unequal(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, list[Any]]:
    """Return both values of each key that differs. What only one run recorded is not known to."""
    return {key: [value, theirs[key]] for key, value in ours.items() if theirs.get(key, value) != value}
