"""A comparison as text for people."""

from collections.abc import Iterator
from typing import Any

from trainer.compare.comparison import CHANGES, Comparison
from trainer.compare.groups import Group, differing, more_repeats
from trainer.compare.ranking import Goal
from trainer.compare.result import CHANCE_KEYS
from trainer.compare.table import brief
from trainer.reporting.scores import Score
from trainer.reporting.text import counted, labelled, listed, table

MOST_CLASSES = 20


def describe(found: Comparison) -> str:
    report = found.report()
    by_class = sorted(report["by_class"].items(), key=lambda item: -sum(item[1].values()))
    rows = [[name, *map(str, counts.values())] for name, counts in by_class[:MOST_CLASSES]]
    blocks = [table([["most changed", *CHANGES], *rows])] if len(rows) > 1 else []
    return "\n" + "\n\n".join([*blocks, labelled(_lines(found, report))])


def _lines(found: Comparison, report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    pairs, score = len(found.pairs), Goal.of([found.a]).score(found.score_name)
    for label, key, group in (("A", "against", found.a), ("B", "run", found.b)):
        runs = counted(pairs, "run") if pairs == len(group.results) else f"{pairs} of its {len(group.results)} runs"
        yield label, f"{group.name} ({runs}), from {key}="
    # As in a table, an option stands for its keys.
    sides = [Group([], each.choices | each.settings(report["settings"])) for each in found.pairs[0]]
    settings = {key: [side.settings.get(key) for side in sides] for key in differing(sides)}
    settings |= {key: values for key, values in report["settings"].items() if key in CHANCE_KEYS}
    yield "Settings", _from_to(settings) or "the same"
    if report["code"]:
        yield "Code", _from_to(report["code"])
    if report["data"]:
        yield "Data", f"the samples differ in {listed(report['data'])}"
    left_out = f", without {found.left_out:,} that are not shared or were trained on" if found.left_out else ""
    yield "Samples", f"{report['samples']:,} ({found.split}){left_out}"
    if found.changes:
        yield "Changed", f"{report['fixed']:,} fixed and {report['broken']:,} broken by B"
    yield "Score", f"{score.title} {' -> '.join(map(score.shown, report['scores']))}: {_difference(found, score)}"
    yield "Verdict", _verdict(found, score)
    if pairs == 1 or not found.difference.is_clear:
        yield from (("Next", command) for command in more_repeats(found.a, found.b))


def _from_to(values: dict[str, list[Any]]) -> str:
    return "; ".join(f"{key} {brief(before)} -> {brief(after)}" for key, (before, after) in values.items())


def _difference(found: Comparison, score: Score) -> str:
    difference = found.difference
    scale, form, unit = (100, "+.2f", " points") if "%" in score.format else (1, f"+{score.format}", "")
    text = f"{scale * difference.value:{form}}{unit}"
    if difference.interval is None or difference.p is None:
        return text
    ends = " to ".join(format(scale * end, form) for end in difference.interval)
    over = "the samples" if len(found.pairs) == 1 else f"{len(found.pairs)} pairs of runs"
    return f"{text} (95% interval {ends} over {over}, p = {difference.p:.2g})"


def _verdict(found: Comparison, score: Score) -> str:
    difference = found.difference
    word = "better" if score.beats(difference.value, 0) else "worse"
    if score.higher_is_better is None:
        word = "higher" if difference.value > 0 else "lower"
    if len(found.pairs) == 1:
        seen = f"B's model scores {word} than A's" if difference.is_clear else "The models cannot be told apart"
        return f"{seen}. That holds for these two models only: whether a setting is better takes more seeds."
    if found.a.failed or found.b.failed:
        return "None, since leaving out the runs that failed flatters their side."
    if difference.p is None:
        return "None, since every pair differs by the same amount, which says nothing about chance."
    return f"B scores {word} than A." if difference.is_clear else "The difference could be chance."
