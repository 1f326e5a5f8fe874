"""What each label stands for: itself, another spelling of it, or no label at all. The same for classes and tags."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from trainer.config.schema import ReadingRules
from trainer.datasets.label_checks import MAYBE_MISSING, MOST_GRADES, TAKE_AS_CLASSES, essence, leave_out
from trainer.errors import did_you_mean
from trainer.reporting.text import listed

MOST_SLIPS = 10  # more labels that occur once are a long tail of rare ones
KEEP = "dataset.similar_labels=keep"
Doubt = Callable[[Collection[str], str], None]  # stops at the rows with these labels, and states the problem

_PLACEHOLDERS = MAYBE_MISSING | {"<na>", "n.a", "--", "unknown", "unlabeled", "unlabelled", "nolabel", "tbd", "todo"}


def meanings(
    counts: Counter[str],
    trained: Collection[str],
    known: set[str],
    rules: ReadingRules,
    doubt: Doubt,
    warnings: list[str],
) -> dict[str, str]:
    """Return the name that each label stands for, without the labels that stand for none.

    The `known` names of a run that has begun are beyond `doubt`. A held-out label follows the `trained` spelling.
    """
    missing = {essence(str(each)) for each in rules.missing_labels}
    meant = {label: label for label in counts if essence(label) not in missing}
    if rules.check_labels and (marks := sorted(placeholders(meant) - known)):
        problem = f"{listed(map(repr, marks))} may stand for no label."
        doubt(marks, f"{problem} If so, {leave_out(rules, marks)}. If not, {TAKE_AS_CLASSES}.")
    if rules.similar_labels == "keep":
        return meant

    usual = _by_spelling(Counter(list(known or trained)))
    for label in meant:
        if len(spellings := usual.get(essence(label), [])) == 1:
            meant[label] = spellings[0]
    clashes = [each for each in _by_spelling(counts).values() if len({*map(meant.get, each)} - known - {None}) > 1]
    shown = listed((" and ".join(map(repr, each)) for each in clashes), 5, "; ")
    problem = f"{shown} differ only in case, spacing or a full stop."
    if rules.similar_labels == "refuse":
        rarer = {label for each in clashes for label in each[1:]}
        doubt(rarer, f"{problem} Set dataset.similar_labels=merge to make them one, or {KEEP}.")
    elif clashes:
        warnings.append(f"{problem} They are merged under the commonest spelling.")
        meant |= {label: each[0] for each in clashes for label in each}
    if rules.check_labels:
        _doubt_slips(counts, meant, known, doubt)
    return meant


def _doubt_slips(counts: Counter[str], meant: dict[str, str], known: set[str], doubt: Doubt) -> None:
    """Stop at a label that occurs once and is nearly a common one."""
    lone = [label for label, name in meant.items() if label == name and counts[label] == 1 and label not in known]
    if len(lone) > MOST_SLIPS:
        return
    common = [label for label in meant if counts[label] > 2]
    for label in lone:
        words = {*re.findall(r"\w+", label)}.intersection(common)  # as in "cat (blurred)"
        hint = did_you_mean(min(words, default=label), common)
        if hint and not re.search(r"\d", label):
            doubt({label}, f"no other image has {label!r}.{hint} Correct it, or set {KEEP} if it is merely rare.")


def placeholders(labels: Collection[str]) -> set[str]:
    """Return the labels that usually stand for no label, such as NA, or a lone negative number."""
    found = {label for label in labels if essence(label) in _PLACEHOLDERS or label == "None"}
    negative = {label for label in labels if re.fullmatch(r"-\d+", label)}
    if len(negative) == 1 and {*labels} != {"-1", "1"}:
        found |= negative
    if len(labels) < MOST_GRADES:
        found |= {"99", "255", "999", "9999"}.intersection(labels)
    return found


def _by_spelling(counts: Counter[str]) -> dict[str, list[str]]:
    """Return the labels that share each `essence`, the commonest first."""
    spellings: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        spellings.setdefault(essence(label), []).append(label)
    return spellings
