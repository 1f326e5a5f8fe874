"""Which split each file of a sharded data set belongs to, by the words in its path."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PurePosixPath

from trainer.config.overrides import shell_word
from trainer.config.schema import ReadingRules
from trainer.datasets.formats import READ_THE_REST
from trainer.datasets.split_names import OTHER_WORD, SPLIT_OF, SPLIT_WORD, SPLITS, last_split_in, only_split_in
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_READINGS = 10
MOST_FILES = 10**6
_TOTAL = re.compile(r"-of-(\d+)")
_HASH = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=[-_])[0-9a-f]{16,}")
_COUNTER = re.compile(r"(?<![^\W_])\d+(?![^\W_])|\d+(?=\.)")  # not the 10 of cifar10-train, or the 32 of 32px


def by_split(
    names: list[str], root: str, warnings: list[str], rules: ReadingRules, *, one_folder: bool = True
) -> dict[str, list[str]]:
    """Sort files into splits by their `names`, which are paths below `root`, written with /."""
    splits = {name: last_split_in(name) for name in names}
    for split, word in OTHER_WORD.items():
        if rules.strict_reading and split not in splits.values():
            splits |= {name: split for name in names if not splits[name] and word.search(name)}
    shards = defaultdict(list)
    for name, split in splits.items():
        shards[split].append(PurePosixPath(name))
    if len(shards) == 1:
        shards["train"] = shards.popitem()[1]
    if "train" not in shards:
        raise UserError(f"No file in {root} has train in its name. Add the training files, or put it in their names.")
    if others := shards.pop("", None):
        warnings.append(f"Passed over files that are not train, val or test: {listed(path.name for path in others)}.")
        if len(others) > len(shards["train"]):
            rules.doubt(f"{warnings[-1]} They outnumber the training files. Name them for a split, {READ_THE_REST}")
    for split, paths in shards.items():
        if one_folder and len(folders := sorted({path.parent for path in paths})) > 1:
            advice = "Set dataset.root to one version's folder."
            if "=" in folders[0].name:
                advice = "Partitions are not read as columns. Write the data again without partitioning it."
            raise UserError(f"{root} has {split} files in the folders {listed(folders)}. {advice}")
    return {split: list(map(str, shards[split])) for split in SPLITS if split in shards}


def refuse_held_out(names: list[str], root: str, rules: ReadingRules, key: str = "root") -> None:
    """Stop before a run trains on files that are all named for a held-out split, or lie in a folder that is."""
    paths = (Path(root, name) for name in names)
    splits = {only_split_in(path.name) or SPLIT_OF.get(path.parent.name.lower(), "") for path in paths}
    if splits <= {"val", "test"}:
        rules.doubt(
            f"{root} holds only {listed(splits)} data, by its names. Set dataset.{key} to the folder that has the "
            "training files too, or score a model on it with task=evaluate run=RUN. If it is for training, rename it."
        )


def refuse_gaps(splits: dict[str, list[str]], root: str, warnings: list[str], rules: ReadingRules) -> None:
    """Stop where a numbered series lacks files, by the total in their names or by a gap in their numbers."""
    numbers, lacking = defaultdict(set), []
    for name in chain(*splits.values()):
        if len(counters := _counter_of(name).findall(_HASH.sub("", PurePosixPath(name).name))) == 1:
            numbers[_series(name)].add(int(counters[0]))
    counts_from_zero = any(0 in found for found in numbers.values())
    for series, found in numbers.items():
        if total := _TOTAL.search(series):
            first = int(int(total[1]) in found)
            expected = range(first, first + min(int(total[1]), MOST_FILES))
        else:  # wide gaps are years or offsets
            first = 0 if counts_from_zero and 1 in found else min(found)
            expected = range(first, max(found)) if max(found) - min(found) < 2 * len(found) else range(0)
        if missing := [number for number in expected if number not in found]:
            lacking.append(f"{listed(missing)} of {series}")
    if lacking:
        warnings.append(f"{root} lacks shards: number {'; number '.join(lacking)}.")
        rules.doubt(f"{warnings[-1]} Fetch them, {READ_THE_REST}")


def refuse_several_configs(splits: dict[str, list[str]], folder: str) -> None:
    """Stop where the files of a split are not one numbered series, and give the pattern for each series."""
    for split, names in splits.items():
        series = {name: _series(name) for name in names}
        total = _TOTAL.search(names[0])
        if len(set(series.values())) == 1 and total and int(total[1]) < len(names):  # as after two uploads
            series = {name: name for name in names}
        if len(found := sorted(set(series.values()))) > 1:
            rest = ",".join(_series(own[0]) for other, own in splits.items() if other != split)
            readings = [
                _reading(each, series) if split == "train" else f"{{{rest},{each}}}" for each in found[:MOST_READINGS]
            ]
            roots = [shell_word(f"dataset.root={folder}{each}") for each in readings]
            raise UserError(
                f"The files in {folder} look like {len(found):,} data sets, such as the configs of a repository. "
                "Choose one, or set dataset.merge_configs=true to read them as one."
                + "".join(f"\n  dataset=shards {root}" for root in roots)
            )


def _series(name: str) -> str:
    """Return a pattern that the files of one series share, in which the counter and any hash are left open."""
    path = PurePosixPath(name)
    pattern, counters = _counter_of(path.name).subn("[0-9]*", _HASH.sub("*", path.name))
    is_unrelated = not counters and not last_split_in(path.name)  # such as a.tar and b.tar
    return str(path.with_name(f"*{path.suffix}" if is_unrelated else pattern))


def _counter_of(name: str) -> re.Pattern[str]:
    return re.compile(r"\d+(?=-of-\d)") if _TOTAL.search(name) else _COUNTER


def _reading(own: str, series: dict[str, str]) -> str:
    """Widen a series' pattern to its other splits, unless that takes in another series."""
    wide = _TOTAL.sub("-of-*", SPLIT_WORD.sub("*", own)).replace("**", "*")
    return own if any(fnmatchcase(name, wide) for name, each in series.items() if each != own) else wide
