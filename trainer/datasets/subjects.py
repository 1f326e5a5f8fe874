"""Finds whose image each row is: the patient, clip or track that a column or a part of its path names."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.config.overrides import quote, shell_word
from trainer.config.schema import DatasetConfig
from trainer.datasets.base import Data, Indices, Split
from trainer.datasets.holdout import Mask
from trainer.datasets.images.copies import connected
from trainer.datasets.images.likeness import (
    ALIKE,
    PLAUSIBLE,
    UNMISTAKABLE,
    Looks,
    groups_of,
    merge_groups,
    pairs_within,
)
from trainer.datasets.images.sketches import Sketches
from trainer.datasets.sources.table.columns import SUBJECT, by_name
from trainer.datasets.split_names import plain
from trainer.errors import UserError
from trainer.reporting.text import listed

Names = NDArray[np.object_]  # of each row's subject, or "" where it has none

FEWEST = 5  # subjects in a typical class, to hold some out unasked
MOST_LEVELS, MOST_FIELDS = 5, 6
IN_BURSTS = 0.8  # the likeness of neighbouring files. Light that drifts during a session gives less.

_FIELD, _GAP = r"[^\W_]+", r"(?:[^\w/]|_)+"
_FRAME = re.compile(r"([^/]*\d)[^/\d]+(\d+)\.\w+$")  # a number for the track, and then one for the frame


class Candidate(NamedTuple):
    """A column, or a part of the paths, that may name the subjects."""

    title: str
    names: Names
    override: str = ""  # that chooses it. Empty where the user or a heading has said that it names subjects.


@dataclass(frozen=True)
class Samples:
    """The chosen rows of some splits, end to end."""

    data: Data
    splits: dict[str, Split]
    sketches: Sketches

    @cached_property
    def sides(self) -> Names:
        """The name of each row's split."""
        return np.repeat(np.array(list(self.splits), object), list(map(len, self.splits.values())))

    @cached_property
    def classes(self) -> Indices:
        """Each row's class, which is 0 for all where the labels are of another kind."""
        if self.data.train.strata is not None:
            return np.zeros(len(self.sides), np.int64)
        return np.concatenate([split.labels[split.rows] for split in self.splits.values()])

    @cached_property
    def class_names(self) -> Names:
        return np.array(self.data.classes, object)[self.classes]

    @cached_property
    def paths(self) -> list[str]:
        """Each row's path from the folder that holds them all, or none if the images never had any."""
        splits = self.splits.values()
        paths = [each.paths[row].replace(os.sep, "/") for each in splits if len(each.paths) for row in each.rows]
        start = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071
        return [path[start:] for path in paths] if len(paths) == len(self.sides) else []

    def groups_per_class(self, groups: Indices) -> float:
        """Count the training groups in a typical class. One that holds most of it, beside strays, counts as alone."""
        cells, sizes = np.unique((self.classes * len(groups) + groups)[self._is_training], return_counts=True)
        _, firsts, counts = np.unique(cells // len(groups), return_index=True, return_counts=True)
        is_divided = np.maximum.reduceat(sizes, firsts) < 0.75 * np.add.reduceat(sizes, firsts)
        return float(np.median(np.where(is_divided, counts, 1)))

    @cached_property
    def _is_training(self) -> Mask:
        return self.sides == self.sides[0]  # data that is only scored has no training split

    def cells(self, heading: str) -> Names:
        return self.column(lambda split: split.columns.get(heading))

    def column(self, cells_of: Callable[[Split], Any]) -> Names:
        """Join the cells that `cells_of` finds in each split, as text."""
        parts = [(cells_of(split), split.rows.tolist()) for split in self.splits.values()]
        cells = (None if cells is None else cells[row] for cells, rows in parts for row in rows)
        return _names("" if cell is None or cell != cell else str(cell).removesuffix(".0") for cell in cells)


def candidates(samples: Samples, config: DatasetConfig) -> Iterator[Candidate]:
    """Yield the one thing that is known to name the subjects, or else all that might."""
    column, pattern = config.group_column, config.group_pattern
    headings = list(next(iter(samples.splits.values())).columns)

    def from_column(heading: str, override: str = "") -> Candidate:
        return Candidate(heading, samples.cells(heading), override)

    has_column = "group" in samples.data.details.get("columns", {})
    if pattern not in ("auto", None):
        yield _by_pattern(samples.paths, str(pattern))
    elif has_column and any(split.group_names is not None for split in samples.splits.values()):
        yield Candidate("", names := samples.column(lambda split: split.group_names))
        if pattern and column == "auto" and not names.all():  # the rows without a group may have one all the same
            yield from path_candidates(samples.paths)
    elif column not in ("auto", None) and not has_column:
        if str(column) not in headings:
            raise UserError(
                f"dataset.group_column={column}: the data has no such column. "
                + (f"Choose among {listed(headings, 30)}." if headings else "For paths, set dataset.group_pattern.")
            )
        yield from_column(str(column))
    elif pattern:
        fields = [heading.rpartition(".")[2] for heading in headings]  # of nested columns
        for at, heading in enumerate(headings if column else ()):
            is_named = at in by_name(headings, "group") or at in by_name(fields, "group")
            is_known = is_named or any(SUBJECT.fullmatch(plain(each)) for each in (heading, fields[at]))
            yield from_column(heading, "" if is_known else f"dataset.group_column={quote(heading)}")
        yield from path_candidates(samples.paths)


def path_candidates(paths: list[str]) -> Iterator[Candidate]:
    for title, part in _path_parts(paths):
        names = _names(match[1] if match else "" for match in map(re.compile(part).search, paths))
        yield Candidate(f"{title} such as {next(filter(None, names), '')}", names, f"dataset.group_pattern={part}")


def find_subjects(samples: Samples, config: DatasetConfig) -> Candidate | None:
    """Return what names the subjects: that which the user chose, the candidates that pass, tracks, or bursts."""
    judge = _Judge(samples)
    given = None
    for each in candidates(samples, config):
        if each.override or (each.title in samples.data.train.columns and config.group_column == "auto"):
            judge.consider(each)
        else:
            given = each
    if given:
        return judge.combined(given)
    if not config.group_pattern:
        return None
    if found := judge.combined() or _tracks(samples):
        return found
    holds_out = config.fold is not None or (config.val_fraction and not samples.data.val)
    if judge.too_few and holds_out:
        first = judge.too_few[0]
        raise UserError(
            f"Each class has a few sets of images that look alike, told apart by {first.title}. If each set is "
            f"one subject or recording, validate on whole ones with {shell_word(first.override)}. If they are "
            "kinds that new images will be of too, set dataset.group_pattern=null."
        )
    return _bursts(samples, judge.looks)


class _Judge:
    """Passes a candidate if its members look alike, and it leaves enough groups to hold out."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self.looks = samples, Looks(samples.sketches, samples.classes, groups_of(samples.sides))
        self._tried: set[int] = set()
        self._passed: list[tuple[float, Candidate]] = []  # each with how fine it is
        self.too_few: list[Candidate] = []  # which look like subjects, but cannot be held out unasked

    def consider(self, candidate: Candidate) -> None:
        groups = groups_of(candidate.names)
        key = hash(groups.tobytes())
        if key in self._tried and candidate.override:
            return
        self._tried.add(key)
        if self._samples.groups_per_class(groups) <= 1 or len(np.unique(groups)) > 0.95 * len(groups):
            return  # it is the class, or a running number
        if candidate.override:
            self._judge_by_looks(candidate)
        else:
            self._passed.append((np.inf, candidate))

    def _judge_by_looks(self, candidate: Candidate) -> None:
        names, classes = _scoped(candidate.names, self._samples, self.looks), self._samples.classes
        groups = groups_of(names)
        pairs = pairs_within(groups)
        if len(pairs) < len(groups) / 20:
            return
        likeness = self.looks.likeness(groups, pairs, errors=4).max()
        count = self._samples.groups_per_class(groups)
        if count >= FEWEST and likeness > ALIKE:
            self._passed.append((len(np.unique(groups)), candidate._replace(names=names)))
        elif count >= 2 and likeness > UNMISTAKABLE and np.equal(*classes[pairs.T]).all() and classes.any():
            self.too_few.append(candidate)

    def combined(self, found: Candidate | None = None) -> Candidate | None:
        """Merge the candidates that passed into any that was `found`, as long as enough groups are left.

        The finest come first, so that a coarse one that cuts across them, such as the camera, cannot displace them.
        """
        groups = groups_of(found.names) if found else np.arange(len(self._samples.classes))
        for _, each in sorted(self._passed, key=lambda item: -item[0]):
            own = groups_of(each.names)
            merged = merge_groups(groups, own)
            if found is None:
                found, groups = Candidate(each.title, each.names[merged]), merged
            elif self._samples.groups_per_class(merged) >= FEWEST and (merged != groups).any():
                title = f"{found.title} and {each.title}" if found.title and (merged != own).any() else each.title
                names = np.where(each.names == "", found.names, each.names)
                found, groups = Candidate(title, names[merged]), merged
        return found


def _scoped(names: Names, samples: Samples, looks: Looks) -> Names:
    """Put the class or the split before names that start again in each, as clip01 may."""
    finest = groups_of(prefixed(samples.sides, prefixed(samples.class_names, names)))
    usual = np.nan_to_num(looks.likeness(finest, pairs_within(finest)), nan=0.5)
    for scope in (samples.class_names, samples.sides):
        groups = groups_of(names)
        pairs = pairs_within(groups)
        across = looks.likeness(groups, pairs[np.not_equal(*scope[pairs.T])])
        view = np.argmax(usual + across)
        if across[view] < max(PLAUSIBLE, (usual[view] + 0.5) / 2):
            names = prefixed(scope, names)
    return names


def prefixed(scope: Names, names: Names) -> Names:
    """Put each row's `scope` before its name, unless it has none."""
    return np.where(names == "", "", scope + "/" + names)


def _names(texts: Iterable[str]) -> Names:
    return np.array([text.casefold() for text in texts], object)


def _by_pattern(paths: list[str], pattern: str) -> Candidate:
    """Name the subjects by the user's pattern. One without a slash is tried on the file's name first."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UserError(f"dataset.group_pattern={pattern} is not a regular expression: {error}.") from error
    matches = (("/" not in pattern and regex.search(path.rpartition("/")[2])) or regex.search(path) for path in paths)
    names = _names("_".join(match.groups("") or [match[0]]) if match else "" for match in matches)
    if not any(names):
        advice = f"They look like {paths[0]}." if paths else "These images have none, so use dataset.group_column."
        raise UserError(f"dataset.group_pattern={pattern} matches no path. {advice}")
    return Candidate(pattern, names)


def _path_parts(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a title and a pattern for each part of the paths that might name a subject."""
    examples = [path.rpartition(".")[0].split("/")[::-1] for path in paths[:: len(paths) // 100 + 1]]
    levels = range(min(max(map(len, examples), default=0), MOST_LEVELS))
    for level in sorted(levels, key=lambda level: level == 0):  # of two that agree, the first is named
        title, rest = ("folders", f"(?:/[^/]+){{{level}}}$") if level else ("file names", r"\.\w+$")
        yield title, f"([^/]+){rest}"
        if level:
            yield title, f"^((?:[^/]+/){{{level}}})"
        yield title, rf"^(.*\D)\d+[^/\d]*{rest}"
        yield title, rf"(?:^|/)([^/]*[^\W_]){_GAP}{_FIELD}[^\w/]*{rest}"
        yield title, rf"(?:^|/)([^/\d]*\d+)[^/]*{rest}"
        yield title, rf"(\d+)[^/\d]*{rest}"
        fields = max(len(re.findall(_FIELD, each[level])) for each in examples if level < len(each))
        for count in range(min(fields, MOST_FIELDS) if fields > 1 else 0):
            before = f"(?:{_FIELD}{_GAP}){{{count}}}"
            for part in dict.fromkeys([f"({before}{_FIELD})", f"{before}({_FIELD})"]):
                yield title, f"(?:^|/){part}[^/]*{rest}"


def _tracks(samples: Samples) -> Candidate | None:
    """Find file names that count the frames of each track from 0 or 1, which says enough whatever they show."""
    matches = list(map(_FRAME.search, samples.paths))
    if not matches or not all(matches):
        return None
    tracks, frames = zip(*(match.groups() for match in matches if match), strict=True)
    names = prefixed(samples.sides, prefixed(samples.class_names, _names(tracks)))
    groups = groups_of(names)
    sizes = np.bincount(groups)[groups]
    is_counted = (sizes > 2) & (np.array(frames, float) <= sizes)
    if is_counted.mean() > 0.9 and samples.groups_per_class(groups) >= 2 * FEWEST:
        return Candidate(f"file names such as {tracks[0]}", names)
    return None


def _bursts(samples: Samples, looks: Looks) -> Candidate | None:
    """Find runs of files that follow each other and look alike, as the shots of a burst or a video's frames do."""
    if not (paths := samples.paths):
        return None
    pairs = pairs_within(looks.strata, paths, list(map(len, paths)))  # so that 9 comes before 10
    likeness = looks.likeness(np.arange(len(paths)), pairs, errors=4)
    if not likeness.max() > IN_BURSTS:
        return None
    view = looks.views[likeness.argmax()].astype(np.float32)
    near, far = (np.square(view[a] - view[b]).sum(1) for a, b in (pairs.T, pairs_within(looks.strata).T))
    groups = connected(len(paths), pairs[near < np.quantile(far, 0.25)].tolist())
    names = prefixed(samples.sides, _names(paths))[groups]
    return Candidate("bursts", names) if samples.groups_per_class(groups) >= FEWEST else None
