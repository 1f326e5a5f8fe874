"""What an audit finds in the data, and the corrections that would follow from each finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from trainer.audit.catalogue import Catalogue
from trainer.audit.held_out import HeldOut, to_directions
from trainer.audit.labels import PASSES, Judge, verdicts_of
from trainer.audit.outliers import strangeness
from trainer.console import progress_bar
from trainer.datasets.base import Indices
from trainer.datasets.corrections import KEEP, RELABEL, REMOVE, Correction
from trainer.datasets.images.copies import Matches, find_copies

ISSUES = LABEL, LEAK, DUPLICATE, OUTLIER = "label", "leak", "duplicate", "outlier"
LIKELY = 0.5
LEAST_LISTED = {LABEL: 0.01, OUTLIER: 0.1}


@dataclass(frozen=True)
class Suspect:
    issue: str
    score: float
    images: tuple[int, ...]  # those that accepting it relabels or removes
    kept: tuple[int, ...] = ()  # the copies that would stay
    suggested: str = ""  # a label

    @property
    def action(self) -> str:
        return RELABEL if self.issue == LABEL else REMOVE

    def corrections(self, catalogue: Catalogue, action: str) -> list[Correction]:
        label = self.suggested if action == RELABEL else ""
        return [Correction(catalogue.name(image), action, label, self.issue) for image in self.images]


Suspects = dict[str, list[Suspect]]  # by issue, the surest first


def find_suspects(catalogue: Catalogue, features: Tensor, judge: Judge | None, *, test_labels: bool) -> Suspects:
    """Find wrong labels, leaks, duplicates and outliers. This overwrites `features`."""
    matches = find_copies(catalogue.read, len(catalogue), in_threads=not catalogue.runs_user_code)
    groups = matches.groups(len(catalogue))
    doubts = strangeness(features, groups)
    found = [
        Suspect(OUTLIER, float(doubts[at]), (at,)) for at in np.flatnonzero(doubts >= LEAST_LISTED[OUTLIER]).tolist()
    ]
    judged = len(catalogue) - (0 if test_labels else int(catalogue.is_in("test").sum()))
    if judge and judged > 1:
        classes, labelling = catalogue.data.classes, catalogue.labelling
        with progress_bar("Judging the labels", 1 + PASSES) as advance:
            held_out = HeldOut(to_directions(features[:judged]), groups[:judged])
            advance(1)
            verdicts = verdicts_of(judge, held_out, catalogue.labels[:judged], len(classes), advance)
        for at in np.flatnonzero(verdicts.doubt >= LEAST_LISTED[LABEL]).tolist():
            suggested = labelling.written(verdicts.suggested[at], classes)
            found.append(Suspect(LABEL, min(1.0, float(verdicts.doubt[at])), (at,), suggested=suggested))
    doubted = {each.images[0] for each in found if each.issue == LABEL and each.score >= LIKELY}
    found += _copies(catalogue, matches, groups, doubted)
    found.sort(key=lambda each: -each.score)
    return {issue: [each for each in found if each.issue == issue] for issue in ISSUES}


def _copies(catalogue: Catalogue, matches: Matches, groups: Indices, doubted: set[int]) -> Iterator[Suspect]:
    """Yield the leaks and duplicates. Of a leak the last split keeps its images, so its scores stay comparable."""
    likeness = np.zeros(len(groups), np.float32)
    for side in (matches.copies, matches.originals):
        np.maximum.at(likeness, side, matches.likeness)
    members = defaultdict(list)
    for image in np.flatnonzero(likeness).tolist():
        members[groups[image]].append(image)
    for images in members.values():
        last, score = catalogue.split(images[-1]), float(likeness[images].min())
        if earlier := tuple(image for image in images if catalogue.split(image) != last):
            yield Suspect(LEAK, score, earlier, tuple(images[len(earlier) :]))
        else:
            best = max(images, key=lambda image: (image not in doubted, catalogue.read(image).size, -image))
            yield Suspect(DUPLICATE, score, tuple(image for image in images if image != best), (best,))


def undecided(suspects: Suspects, catalogue: Catalogue, earlier: Iterable[Correction]) -> Suspects:
    """Return the suspects that the user has not already ruled on."""
    decided = {
        (place, issue)
        for each in earlier
        for issue in ([LABEL] if each.action == RELABEL else [each.issue] if each.issue else ISSUES)
        if each.action in (RELABEL, KEEP)
        for place in catalogue.names.find(each.path)
    }
    return {
        issue: [each for each in found if any((catalogue.place(image), issue) not in decided for image in each.images)]
        for issue, found in suspects.items()
    }


def suggestions(suspects: Suspects, catalogue: Catalogue) -> Iterator[Correction]:
    """Yield the likely corrections. Only a person may change the test split, or remove an unusual image."""
    for each in (*suspects[LABEL], *suspects[LEAK], *suspects[DUPLICATE]):
        if each.score >= LIKELY and catalogue.split(each.images[0]) != "test":
            yield from each.corrections(catalogue, each.action)


def table_rows(suspects: Suspects, catalogue: Catalogue) -> Iterator[tuple[int, Suspect, str]]:
    """Yield each image that suspects.csv lists, with its suggestion: for a copy, the image that it matches."""
    for each in (each for found in suspects.values() for each in found):
        suggested = catalogue.path(each.kept[0]) if each.kept else each.suggested
        yield from ((image, each, suggested) for image in each.images)
        if each.issue == LEAK:
            yield from ((image, each, catalogue.path(each.images[0])) for image in each.kept)
