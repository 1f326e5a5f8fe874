"""Keeps copies, and the images of one subject, on one side of every split."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from trainer.config.schema import DatasetConfig
from trainer.datasets.base import Data, Digests, Indices, Split, digests_of, name_digests
from trainer.datasets.holdout import Mask
from trainer.datasets.images.copies import connected
from trainer.datasets.images.crops import crops
from trainer.datasets.images.files import FileImages, PathArray
from trainer.datasets.images.likeness import groups_of, merge_groups
from trainer.datasets.images.near_copies import near_copies
from trainer.datasets.images.sketches import SKETCH, Sketches, sketch
from trainer.datasets.subjects import Candidate, Names, Samples, find_subjects
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_IMAGES = 2_000_000  # comparing them takes some kilobytes each


class Kinship(NamedTuple):
    """What belongs together among the chosen rows of all splits, end to end. One rank finds it for all."""

    copies: Indices  # as `groups_of` gives them
    subjects: Candidate | None
    sketches: Sketches

    @property
    def subject_names(self) -> Names:
        return self.subjects.names if self.subjects else np.full(len(self.copies), "", object)


@threadpool_limits.wrap(1, "blas")  # the products are small, and idle threads would spin on the decoders' cores
def find_kinship(data: Data, config: DatasetConfig) -> Kinship | None:
    """Find the copies and the subjects, or return None if no key asks for them."""
    compares = config.group_duplicates == "auto" or config.overlap == "drop"
    if not (compares or config.group_pattern or config.group_column not in ("auto", None)):
        return None
    splits = data.splits
    is_read = compares or config.group_pattern == "auto"
    parts = [sketches_of(data, each) if is_read else np.zeros(len(each), SKETCH) for each in splits.values()]
    sketches = np.concatenate(parts)
    samples = Samples(data, splits, sketches)
    digests = np.concatenate([_digests(each) for each in splits.values()])
    if isinstance(data.train.paths, PathArray):  # a file's digest covers only a part
        digests ^= digests_of(each.tobytes() for each in sketches) * (digests > 0)
    is_flat = sketches["is_read"] & ~sketches["grey"].any((1, 2))
    copies = merge_groups(
        groups_of(np.where(is_flat, 0, digests)), copies_among(sketches, int(samples.classes.max()) + 1)
    )
    return Kinship(copies, find_subjects(samples, config), sketches)


def kept_apart(data: Data, kinship: Kinship, config: DatasetConfig) -> Data:
    """Group the rows that belong together, and leave out those that a later split shares."""
    sketches = _spread(data.train, kinship.sketches[: len(data.train)])
    data = replace(data, train=replace(data.train, sketches=sketches))
    subjects = groups_of(kinship.subject_names)
    groups = merge_groups(subjects, kinship.copies) if config.group_duplicates else subjects
    titles = [kinship.subjects.title] if kinship.subjects and kinship.subjects.title else []
    if (groups != subjects).any():
        titles.append("copies")
    if titles:
        data = _with_groups(data, groups, kinship.subject_names, " and ".join(titles))
    return data if config.overlap == "keep" else _without_overlap(data, kinship, subjects, config)


def copies_among(sketches: Sketches, classes: int) -> Indices:
    """Number each sketch by the first that is a copy or a crop of the same photo."""
    pairs = np.concatenate([near_copies(sketches, classes), crops(sketches, classes)])
    return connected(len(sketches), pairs.tolist())


def sketches_of(data: Data, split: Split) -> Sketches:
    """Sketch the chosen rows."""
    images, rows = split.images, split.rows
    if len(rows) > MOST_IMAGES:
        raise UserError(
            f"{len(rows):,} images are too many to search for copies and subjects (at most {MOST_IMAGES:,}). If the "
            "splits share none, set dataset.group_duplicates=false dataset.group_pattern=null dataset.overlap=keep."
        )
    if images.runs_user_code and not split.paths:
        from trainer.datasets.sources.torch_dataset import seeded

        with seeded(0):
            return sketch(images, rows)[rows]
    # A file is read itself, so that the split does not depend on how its pixels are cached, shrunk or augmented.
    images = FileImages(split.paths, 3) if images.runs_user_code else images
    images = next((files for files in data.files.values() if files.paths is split.paths), images)
    return sketch(images, rows)[rows]


def _digests(split: Split) -> Digests:
    digests = split.all_digests()
    return np.zeros(len(split), np.uint64) if digests is None else digests[split.rows]


def _spread(split: Split, values: Any, fill: Any = 0) -> Any:
    """Return the values of the chosen rows with an entry for every row."""
    spread = np.full(len(split.labels), fill, values.dtype)
    spread[split.rows] = values
    return spread


def _with_groups(data: Data, groups: Indices, subjects: Names, title: str) -> Data:
    """Give each split its part of the groups, and record what they are by."""
    splits, start = dict[str, Any](), 0
    for name, split in data.splits.items():
        part = slice(start, start + len(split))
        splits[name] = _grouped(split, groups[part], subjects[part])
        start += len(split)
    word = " and" if ", grouped by " in data.source else ", grouped by"
    return replace(data, source=f"{data.source}{word} {title}", details={**data.details, "grouped_by": title}, **splits)


def _grouped(split: Split, groups: Indices, subjects: Names) -> Split:
    if split.groups is not None and split.group_names is None:  # the caller's own
        given = np.unique(split.groups, return_inverse=True)[1][split.rows]
        groups = merge_groups(groups_of(groups + 1), groups_of(given + 1))  # as a key of 0 would stand alone
    return replace(
        split,
        groups=_spread(split, groups, -1),
        group_names=_spread(split, subjects, ""),
        group_digests=_spread(split, name_digests(subjects)),
    )


def _without_overlap(data: Data, kinship: Kinship, subjects: Indices, config: DatasetConfig) -> Data:
    """Leave out the training rows, and the validation rows, that have a copy or their subject in a later split."""
    sides = Samples(data, data.splits, kinship.sketches).sides
    later = [name for name in data.splits if name != "val" or config.fold is None]  # a fold takes its place
    while later[1:]:
        name, *later = later
        own, theirs = sides == name, np.isin(sides, later)
        by_copy, by_subject = (np.isin(each[own], each[theirs]) for each in (kinship.copies, subjects))
        shared = ["a copy"] if by_copy.any() else []
        if kinship.subjects and by_subject.any():
            title = kinship.subjects.title or data.details["columns"]["group"]
            shared.append(f"the same subject ({title})")
        if shared:
            data = _left_out(data, name, by_copy | by_subject, f"{' or '.join(shared)} in {' or '.join(later)}")
    return data


def _left_out(data: Data, name: str, overlap: Mask, reason: str) -> Data:
    """Take these rows out of a split with a warning, or stop if training would lose a class."""
    split, count = data.splits[name], int(overlap.sum())
    rest = replace(split, rows=split.rows[~overlap])
    problem = f"{count:,} of the {len(split):,} {'validation' if name == 'val' else 'training'} images have {reason}"
    data = replace(data, warnings=[*data.warnings, f"{problem}, and are left out (dataset.overlap=drop)."])
    if name == "val":  # without any, some training rows are held out
        return replace(data, val=rest or None, details={**data.details, "val_overlap": count})
    lost = np.setdiff1d(split.chosen_strata, rest.chosen_strata)
    if not rest or (len(lost) and rest.strata is None):
        of = f" of {listed(data.classes[label] for label in lost)}" if rest else ""
        raise UserError(
            f"{problem}, and without them none{of} would be left. Divide the data so that each lies in one split. "
            "If the model will only ever be used on these same ones, set dataset.overlap=keep."
        )
    return replace(data, train=rest, details={**data.details, "overlap": count})
