"""Recognizes the copies and the subjects of a model's training images in other data."""

import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.config.schema import DatasetConfig
from trainer.datasets.base import Data, Digests, Indices, Split, digests_of, name_digests
from trainer.datasets.holdout import Mask
from trainer.datasets.images.likeness import ALIKE, Looks, groups_of
from trainer.datasets.images.sketches import Sketches
from trainer.datasets.leaks import copies_among, sketches_of
from trainer.datasets.subjects import Names, Samples, candidates, path_candidates, prefixed

MOST_ID_COLUMNS = 8
_PADDING = re.compile(r"(?<!\d)0+(?=\d)")


class KnownImages(NamedTuple):
    """The images that some weights were trained on, with a row for each."""

    sketches: Sketches
    strata: Indices
    subjects: Digests  # of their names, or 0
    # A subject with a single image cannot be told from a running number until more of it come. These may name it.
    paths: NDArray[np.bytes_]  # or empty
    ids: Digests  # of the cells in the columns that hardly repeat

    @classmethod
    def of(cls, data: Data) -> "KnownImages | None":
        """Describe the training rows, if they were searched for copies."""
        train = data.train
        if train.sketches is None:
            return None
        sketches = train.sketches[train.rows]
        subjects = np.zeros(len(train), np.uint64) if train.group_digests is None else train.group_digests[train.rows]
        if train.group_names is not None:  # a reopened run has only the digests
            subjects = name_digests(_unpadded(train.group_names[train.rows]))
        samples, ids = Samples(data, {"train": train}, sketches), np.zeros((len(train), MOST_ID_COLUMNS), np.uint64)
        for at, digests in enumerate(islice(filter(_hardly_repeats, _columns(samples)), MOST_ID_COLUMNS)):
            ids[:, at] = digests
        paths = np.char.encode(samples.paths or [""] * len(train), errors="replace")
        return cls(sketches, train.chosen_strata, subjects, paths, ids)

    def recognize(self, data: Data, split: Split, config: DatasetConfig) -> Mask:
        """Return a mask of the split's rows that are copies of these images, or share a subject with them."""
        samples = Samples(data, {"train": split}, sketches_of(data, split))
        sketches, count = np.concatenate([self.sketches, samples.sketches]), len(self.sketches)
        seen = copies_among(sketches, len(data.classes))[count:] < count
        looks = Looks(sketches, np.zeros(len(sketches), np.int64), np.append(self.strata, [-1] * len(split)))
        subjects = groups_of(self.subjects)
        for known, new, errors in self._names(samples, config):
            rows, order = np.flatnonzero(np.isin(new, known) & (new > 0) & ~seen), np.argsort(known)
            pairs = np.column_stack([count + rows, order[known.searchsorted(new[rows], sorter=order)]])
            if not errors or looks.likeness(subjects, pairs, errors).max() > ALIKE:
                seen[rows] = True
        if split.groups is None:
            return seen
        return np.isin(groups := split.groups[split.rows], groups[seen])

    def _names(self, samples: Samples, config: DatasetConfig) -> Iterator[tuple[Digests, Digests, int]]:
        """Yield what may name a subject here and in `samples`, and by how many standard errors looks must agree."""
        for each in candidates(samples, config) if self.subjects.any() else ():
            for names in (each.names, prefixed(samples.class_names, each.names)):
                for scoped in (names, prefixed(samples.sides, names)):
                    yield self.subjects, name_digests(scoped), 1 if each.override else 0
                    if ((unpadded := _unpadded(scoped)) != scoped).any():
                        yield self.subjects, name_digests(unpadded), 1 if each.override else 0
        if self.subjects.all() or config.group_pattern != "auto":
            return
        for new, known in product(_columns(samples), map(_singles, filter(np.any, self.ids.T))):
            yield known, new, 4
        for each in path_candidates([*np.char.decode(self.paths).tolist(), *samples.paths]) if samples.paths else ():
            known, new = np.split(name_digests(each.names), [len(self.paths)])
            yield _singles(known), new, 4


def _unpadded(names: Names) -> Names:
    """Remove the zeros before numbers, so that a table's P1 is the p0001 of a file name."""
    return np.array([_PADDING.sub("", name) for name in names], object)


def _columns(samples: Samples) -> Iterator[Digests]:
    for heading in samples.splits["train"].columns:
        yield name_digests(samples.cells(heading))


def _hardly_repeats(names: Digests) -> bool:
    return bool(2 * np.count_nonzero(_singles(names)) > len(names))


def _singles(names: Digests) -> Digests:
    """Put 0 in place of the names that occur more than once."""
    _, places, counts = np.unique(names, return_inverse=True, return_counts=True)
    return names * (counts[places] == 1)


def joined(first: KnownImages | None, second: KnownImages | None) -> KnownImages | None:
    """Return the images of both, each once."""
    if not (first and second):
        return first or second
    second = second._replace(strata=second.strata + first.strata.max() + 1)  # its classes may be others
    both = KnownImages._make(map(np.concatenate, zip(first, second, strict=True)))
    _, rows = np.unique(digests_of(each.tobytes() for each in both.sketches) ^ both.subjects, return_index=True)
    return KnownImages._make(column[rows] for column in both)
