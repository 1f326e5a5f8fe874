"""Notice labels that are not classes: measurements, and lists of tags."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

from trainer.config.overrides import quote, shell_word
from trainer.errors import UserError
from trainer.reporting.text import listed

TAKE_AS_CLASSES = "set dataset.check_labels=false"
FOR_TAGS = "For tags, set objective=multilabel."
MOST_GRADES = 30  # numbers with more values than this are a scale, however many rows each has
MAYBE_MISSING = {"na", "n/a", "nan", "null", "-", "?", "\\n"}

_TRUTHS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
_QUANTITY = re.compile(r"[$€£¥]?([-+]?[\d.,]*\d(?:e[-+]?\d+)?) ?(?:%|°[cf]?|[kmcµ]?[gml])?", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}([., ]\d00)+)")
_MEASURED = re.compile(r"(?<![a-z])(age|weight|height|length|price|count|score)(?![a-z])", re.IGNORECASE)
_LIST = re.compile(r"\[.*,.*\]")
# Half grades with a decimal comma, thousands, and scores such as 3+4 or 1/2.
_ONE_NUMBER = re.compile(r"\d+,(5|25|75)|\d{1,3}([, ]\d{3})+|\d+[+/]\d+")


def check_classes(labels: Iterable[str], heading: str, place: object, warnings: list[str]) -> None:
    """Refuse labels that are surely not classes, and warn of those that may not be."""
    counts, subject = Counter(labels), f"{place}: the labels in the column {heading}"
    _check_for_tags(counts, heading, subject, warnings)
    _check_for_measurements(counts, heading, subject, warnings)


def several_tags(subject: str, tags: Iterable[str], example: str, separator: str = "") -> UserError:
    unusual = f" {shell_word(f'objective.separator={quote(separator)}')}" if separator in ("+", "/") else ""
    return UserError(
        f"{subject} are the tags {listed(tags, 20)}, several to an image, as in {example}. To learn them all, set "
        f"objective=multilabel{unusual}. Or keep one tag in each row, or {TAKE_AS_CLASSES} to make each combination "
        "a class."
    )


def are_measurements(labels: Iterable[str]) -> bool:
    """Tell whether labels are surely measurements, and not lists of numbered tags."""
    counts = Counter(labels)
    if any(label.count(",") > 1 for label in counts) or not any(re.search(r"\d[.,]\d", label) for label in counts):
        return False
    try:
        _check_for_tags(counts, "", "", [])
    except UserError:
        return False
    try:
        _check_for_measurements(counts, "", "", [])
    except UserError:
        return True
    return False


def truth_of(value: str | float | None) -> float | None:
    """Return 1 or 0 for a yes or a no, NaN for a blank, and None for anything else."""
    if isinstance(value, str):
        if (text := value.strip().casefold()) in MAYBE_MISSING or not text:
            return math.nan
        return float(text[0]) if re.fullmatch(r"[01]([.,]0*)?(e\+00)?", text) else _TRUTHS.get(text)
    return math.nan if value is None else value if value in (0, 1) else None


def is_flag(value: str | float | None) -> bool:
    """Tell whether a column for one label may hold this value: a yes, a no, a blank, or -1."""
    return truth_of(value) is not None or value == -1 or bool(re.fullmatch(r"-1([.,]0*)?(e\+00)?", str(value).strip()))


def essence(label: str) -> str:
    """Return a text that is the same for labels that differ only in case, spacing or a full stop."""
    text = "".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    return text.lstrip("0") if text.isdecimal() else text


def by_spelling(counts: Counter[str]) -> dict[str, list[str]]:
    """Return the labels that share each `essence`, the commonest first."""
    spellings: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        spellings.setdefault(essence(label), []).append(label)
    return spellings


def _check_for_measurements(counts: Counter[str], heading: str, subject: str, warnings: list[str]) -> None:
    numbers = {label: match[1] for label in counts if (match := _QUANTITY.fullmatch(label))}
    values, rows = len(numbers), sum(counts[label] for label in numbers)
    if values < 0.8 * len(counts):  # a few may be words, such as "unknown"
        return
    found = f"{values:,} different numbers in {rows:,} rows, such as {listed(list(numbers)[:4], 4, '; ')}"
    if sum(not _WHOLE.fullmatch(number) for number in numbers.values()) > values / 4:
        is_sure = values > MOST_GRADES or (values > 10 and rows < 4 * values) or (values > 4 and rows < 2 * values)
        is_likely = False
    else:
        are_ids = len(numbers.keys() & set(map(str, range(values + 1)))) > 0.8 * values
        is_likely = values > 10 and (bool(_MEASURED.search(heading)) or (not are_ids and rows < 4 * values))
        is_sure = is_likely and rows < 1.5 * values
        is_likely |= values > MOST_GRADES and not are_ids
    if is_sure:
        raise UserError(
            f"{subject} look like measurements, not classes: {found}. To predict them, set objective=regression. "
            f"Or choose another column with dataset.label_column, or {TAKE_AS_CLASSES} to make each number a class."
        )
    if is_likely:
        warnings.append(
            f"{subject} may be measurements: {found}. Each is a class. If that is right, {TAKE_AS_CLASSES}. "
            "To predict the numbers, set objective=regression."
        )


def _check_for_tags(labels: Collection[str], heading: str, subject: str, warnings: list[str]) -> None:
    lists = [label for label in labels if _LIST.fullmatch(label)]
    for separator in "," if lists else "|;,+/ ":
        if all(_ONE_NUMBER.fullmatch(label) for label in labels if separator in label):
            continue
        parts = {label: list(filter(None, (p.strip("[]'\" ") for p in label.split(separator)))) for label in labels}
        several = {label: each for label, each in parts.items() if len(set(each)) > 1}
        if _are_paths_or_ranges(list(parts.values())):
            if separator in "|;," and len({each[-1] for each in parts.values() if each}) < len(several):  # no tree
                warnings.append(f"{subject} may be lists of tags, but each is one class. {FOR_TAGS}")
            continue
        uses = Counter(tag for each in parts.values() for tag in set(each))
        if separator in "|;" or heading.casefold() in ("tag", "tags"):
            combined = [label for label, each in several.items() if any(uses[tag] > 1 for tag in each)]
        else:
            combined = lists or _combinations(several, set(map(frozenset, parts.values())))
        if not combined or len(combined) * 3 < len(several):
            continue
        # Among many classes, "orange juice" may well stand beside "orange" and "juice".
        if separator == " " and len(combined) == 1 and len(uses) > len(parts[combined[0]]):
            warnings.append(f"{subject} may be lists of tags, but {combined[0]!r} is taken as one class. {FOR_TAGS}")
            return
        raise several_tags(subject, sorted(uses), repr(combined[0]), separator)


def _are_paths_or_ranges(parts: list[list[str]]) -> bool:
    """Tell whether labels are paths in a tree, as Aves;Corvidae;Pica, or ranges, as [0, 10] and [10, 20]."""
    if len(parts) < 3 or len(lengths := set(map(len, parts))) > 1:
        return False
    if lengths == {2} and all(re.fullmatch(r"-?\d+(\.\d+)?", word) for each in parts for word in each):
        ends = [end for each in sorted(list(map(float, each)) for each in parts) for end in each]
        return all(first <= second for first, second in pairwise(ends))
    places = {place for each in parts for place in enumerate(each)}
    return len(places) == len({word for _, word in places})


def _combinations(several: dict[str, list[str]], labels: set[frozenset[str]]) -> list[str]:
    """Return the labels whose words come and go freely. In a name such as "red wine", each word has its place."""
    words = {word for each in several.values() for word in each}
    movable = {each[0] for each in several.values()} & {word for each in several.values() for word in each[1:]}
    if len(several) >= len(words) and len(movable) * 3 >= len(words):
        return list(several)

    def is_combination(tags: frozenset[str]) -> bool:
        if all(frozenset([tag]) in labels for tag in tags):
            return True
        return len(tags) < 50 and sum(tags - {tag} in labels for tag in tags) > 1

    return [label for label, each in several.items() if is_combination(frozenset(each))]
