"""What an audit finds in the data, and the corrections that would follow from each finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse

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
LEAST_DOUBT, LEAST_STRANGENESS = 0.01, 0.1  # of a suspect


@dataclass(frozen=True)
class Suspect:
    issue: str
    score: float
    images: tuple[int, ...]  # those that accepting it relabels or removes; of copies, the best first
    kept: tuple[int, ...] = ()  # the copies that would stay
    suggested: str = ""  # a label
    is_sure: bool = True  # so that it needs no review


Suspects = dict[str, list[Suspect]]  # by issue, the surest first


def find_suspects(catalogue: Catalogue, features: Tensor, judge: Judge | None, *, test_labels: bool) -> Suspects:
    """Find wrong labels, leaks, duplicates and outliers. This overwrites `features`."""
    matches = find_copies(catalogue.read, len(catalogue), in_threads=not catalogue.runs_user_code)
    groups = matches.groups(len(catalogue))
    doubts = strangeness(features, groups)
    found = [Suspect(OUTLIER, float(doubts[at]), (at,)) for at in np.flatnonzero(doubts >= LEAST_STRANGENESS).tolist()]
    judged = len(catalogue) - (0 if test_labels else int(catalogue.is_in(catalogue.scored).sum()))
    if judge and judged > 1:
        classes, labelling = catalogue.data.classes, catalogue.labelling
        with progress_bar("Judging the labels", 1 + PASSES) as advance:
            held_out = HeldOut(to_directions(features[:judged]), groups[:judged])
            advance(1)
            doubt, suggested, is_sure = verdicts_of(judge, held_out, catalogue.labels[:judged], len(classes), advance)
        for at in np.flatnonzero(doubt >= LEAST_DOUBT).tolist():
            label = labelling.written(suggested[at].numpy(), classes)
            found.append(Suspect(LABEL, min(1.0, float(doubt[at])), (at,), (), label, bool(is_sure[at])))
    doubted = {each.images[0]: each.score for each in found if each.issue == LABEL}
    found += _copies(catalogue, matches, groups, doubted)
    found.sort(key=lambda each: -each.score)
    return {issue: [each for each in found if each.issue == issue] for issue in ISSUES}


def _copies(catalogue: Catalogue, matches: Matches, groups: Indices, doubted: dict[int, float]) -> Iterator[Suspect]:
    """Yield the leaks and duplicates. The scored split keeps its copies of a leak, and otherwise the best stays."""
    likeness = np.zeros(len(groups), np.float32)
    for side in (matches.copies, matches.originals):
        np.maximum.at(likeness, side, matches.likeness)
    members = defaultdict(list)
    for image in np.flatnonzero(likeness).tolist():
        members[groups[image]].append(image)
    for images in members.values():
        is_leak = len(set(map(catalogue.split, images))) > 1
        doubts = doubted if len(set(map(catalogue.label, images))) > 1 else {}
        # Between equals, a leak's later split keeps its copy, so that its scores stay comparable.
        ranked = sorted(images, reverse=is_leak)
        ranked.sort(key=lambda image: (doubts.get(image, 0), -catalogue.read(image).size))
        kept = (is_leak and tuple(filter(catalogue.is_scored, ranked))) or (ranked[0],)
        others = tuple(image for image in ranked if image not in kept)
        yield Suspect(LEAK if is_leak else DUPLICATE, float(likeness[images].min()), others, kept)


def open_and_settled(
    suspects: Suspects, catalogue: Catalogue, earlier: Iterable[Correction]
) -> tuple[Suspects, Suspects]:
    """Divide the suspects into those that the user has yet to rule on, and the others."""
    decided = {
        (place, issue)
        for each in earlier
        for issue in ([LABEL] if each.action == RELABEL else [each.issue] if each.issue else ISSUES)
        if each.action in (RELABEL, KEEP)
        for place in catalogue.names.find(each.path)
    }

    def is_settled(suspect: Suspect) -> bool:
        images, issues = suspect.images + suspect.kept, [suspect.issue]
        if suspect.kept and "test" not in map(catalogue.split, images):
            issues = [LEAK, DUPLICATE]  # which of the two depends on what was held out for validation
        ruled_on = sum(any((catalogue.place(image), issue) in decided for issue in issues) for image in images)
        return ruled_on >= len(suspect.images)

    return (
        {issue: list(filterfalse(is_settled, found)) for issue, found in suspects.items()},
        {issue: list(filter(is_settled, found)) for issue, found in suspects.items()},
    )


def suggestions(suspects: Suspects, catalogue: Catalogue) -> Iterator[Correction]:
    """Yield the sure corrections. Only a person may change the scored split, or remove an unusual image."""
    for each in (*suspects[LABEL], *suspects[LEAK], *suspects[DUPLICATE]):
        if each.is_sure and catalogue.scored not in map(catalogue.split, each.images):
            action = RELABEL if each.issue == LABEL else REMOVE
            yield from (catalogue.correction(image, action, each.suggested, each.issue) for image in each.images)


def table_rows(suspects: Suspects, catalogue: Catalogue) -> Iterator[tuple[int, Suspect, str]]:
    """Yield each image that suspects.csv lists, with its suggestion: for a copy, the image that it matches."""
    for each in (each for found in suspects.values() for each in found):
        suggested = catalogue.path(each.kept[0]) if each.kept else each.suggested
        yield from ((image, each, suggested) for image in each.images)
        if each.issue == LEAK:
            yield from ((image, each, catalogue.path(each.images[0])) for image in each.kept)
