"""Notice labels that are not classes: row numbers, measurements, and lists of tags."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

from trainer.config.overrides import quote, shell_word
from trainer.config.schema import ReadingRules
from trainer.reporting.text import listed

TAKE_AS_CLASSES = "set dataset.check_labels=false"
MOST_GRADES = 30  # numbers with more values than this are a scale, however many rows each has
MAYBE_MISSING = {"na", "n/a", "nan", "null", "-", "?", "\\n"}

_TRUTHS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
_QUANTITY = re.compile(r"[$€£¥]?([-+]?[\d.,]*\d(?:e[-+]?\d+)?) ?(?:%|°[cf]?|[kmcµ]?[gml])?", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}([., ]\d00)+)")
_MEASURED = re.compile(r"(?<![a-z])(age|weight|height|length|price|count|score)(?![a-z])", re.IGNORECASE)
_SPACING = re.compile(r"\s|(?<=[^\W\d])[-_](?=[^\W\d])")
_LIST = re.compile(r"\[.*,.*\]")
# Half grades with a decimal comma, thousands, and scores such as 3+4 or 1/2.
_ONE_NUMBER = re.compile(r"\d+,(5|25|75)|\d{1,3}([, ]\d{3})+|\d+[+/]\d+")


def not_classes(counts: Counter[str], heading: str) -> str:
    """Say why a column's labels are tags or measurements. Empty if they are neither."""
    return _tags_in(counts, heading) or _measurements_in(counts, heading)


def one_each(counts: Counter[str]) -> str:
    """Say that nearly every image has a label of its own, if it has."""
    lone, rows = [label for label, count in counts.items() if count == 1], counts.total()
    if rows <= 10 or len(lone) < 0.9 * rows:
        return ""
    return (
        f"are different for {len(lone):,} of the {rows:,} images, as row numbers or names are: {listed(lone, 3)}. "
        "Choose the classes with dataset.label_column, or if the images lie in a folder for each class, read that with "
        f"dataset=folder dataset.root=FOLDER. If each is a class, {TAKE_AS_CLASSES}."
    )


def several_tags(tags: Iterable[str], example: str, separator: str = "") -> str:
    unusual = f" {shell_word(f'objective.separator={quote(separator)}')}" if separator in ("+", "/") else ""
    return (
        f"are the tags {listed(tags, 20)}, several to an image, as in {example}. To learn them all, set "
        f"objective=multilabel{unusual}. Or keep one tag in each row, or {TAKE_AS_CLASSES} to make each combination "
        "a class."
    )


def are_measurements(labels: Iterable[str]) -> bool:
    """Tell whether labels are surely measurements, and not lists of numbered tags."""
    counts = Counter(labels)
    if any(label.count(",") > 1 for label in counts) or not any(re.search(r"\d[.,]\d", label) for label in counts):
        return False
    return not _tags_in(counts, "") and bool(_measurements_in(counts, ""))


def leave_out(rules: ReadingRules, labels: Iterable[object]) -> str:
    return f"set {_list_override('dataset.missing_labels', [*rules.missing_labels, *labels])} to leave those out"


def label_columns(names: Iterable[object]) -> str:
    return _list_override("dataset.label_column", names)


def _list_override(key: str, items: Iterable[object]) -> str:
    return shell_word(f"{key}=[{','.join(quote(each) if isinstance(each, str) else str(each) for each in items)}]")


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
    """Return a text that is the same for labels that differ only in case, spacing, leading zeros or a full stop."""
    text = _SPACING.sub("", unicodedata.normalize("NFKC", label).casefold()).removesuffix(".")
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def words_combine(cells: Iterable[str]) -> bool:
    """Tell whether the words of these cells come and go as tags do."""
    parts = {cell: cell.split() for cell in cells}
    several = {cell: words for cell, words in parts.items() if len(words) > 1}
    return len(_combinations(several, parts)) * 3 >= len(several)


def _measurements_in(counts: Counter[str], heading: str) -> str:
    numbers = {label: match[1] for label in counts if (match := _QUANTITY.fullmatch(label))}
    values, rows = len(numbers), sum(counts[label] for label in numbers)
    is_scale = values > MOST_GRADES or (values > 10 and rows < 4 * values)
    if sum(not _WHOLE.fullmatch(number) for number in numbers.values()) > values / 4:
        is_scale |= values > 4 and rows < 2 * values
    else:
        are_ids = len({*map(essence, numbers)} & {*map(str, range(values + 1))}) > 0.8 * values
        is_scale = (is_scale and not are_ids) or (values > 10 and bool(_MEASURED.search(heading)))
    if not is_scale or values < 0.8 * len(counts):  # a few may be words, such as "unknown"
        return ""
    return (
        f"look like measurements, not classes: {values:,} different numbers in {rows:,} rows, such as "
        f"{listed(list(numbers)[:4], 4, '; ')}. To predict them, set objective=regression. Or choose another column "
        f"with dataset.label_column, or {TAKE_AS_CLASSES} to make each number a class."
    )


def _tags_in(labels: Collection[str], heading: str) -> str:
    lists = [label for label in labels if _LIST.fullmatch(label)]
    for separator in "," if lists else "|;,+/ ":
        if all(_ONE_NUMBER.fullmatch(label) for label in labels if separator in label):
            continue
        parts = {label: list(filter(None, (p.strip("[]'\" ") for p in label.split(separator)))) for label in labels}
        several = {label: each for label, each in parts.items() if len(set(each)) > 1}
        is_tree = separator not in "|;," or len({each[-1] for each in parts.values() if each}) >= len(several)
        if is_tree and _are_paths_or_ranges(list(parts.values())):
            continue
        uses = Counter(tag for each in parts.values() for tag in set(each))
        if separator in "|;" or heading.casefold() in ("tag", "tags"):
            combined = [label for label, each in several.items() if any(uses[tag] > 1 for tag in each)]
        else:
            combined = lists or _combinations(several, parts)
        if combined and len(combined) * 3 >= len(several):
            return several_tags(sorted(uses), repr(combined[0]), separator)
    return ""


def _are_paths_or_ranges(parts: list[list[str]]) -> bool:
    """Tell whether labels are paths in a tree, as Aves;Corvidae;Pica, or ranges, as [0, 10] and [10, 20]."""
    if len(parts) < 3 or len(lengths := set(map(len, parts))) > 1:
        return False
    if lengths == {2} and all(re.fullmatch(r"-?\d+(\.\d+)?", word) for each in parts for word in each):
        ends = [end for each in sorted(list(map(float, each)) for each in parts) for end in each]
        return all(first <= second for first, second in pairwise(ends))
    places = {place for each in parts for place in enumerate(each)}
    return len(places) == len({word for _, word in places})


def _combinations(several: dict[str, list[str]], parts: dict[str, list[str]]) -> list[str]:
    """Return the labels whose words come and go freely. In a name such as "red wine", each word has its place."""
    labels = set(map(frozenset, parts.values()))
    words = {word for each in several.values() for word in each}
    movable = {each[0] for each in several.values()} & {word for each in several.values() for word in each[1:]}
    if len(several) >= len(words) and len(movable) * 3 >= len(words):
        return list(several)

    def is_combination(tags: frozenset[str]) -> bool:
        if all(frozenset([tag]) in labels for tag in tags):
            return True
        return len(tags) < 50 and sum(tags - {tag} in labels for tag in tags) > 1

    return [label for label, each in several.items() if is_combination(frozenset(each))]
