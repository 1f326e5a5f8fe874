"""index.html. It shows the surest of each kind of finding, so its size does not grow with the data."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainer.audit.advice import Advice, retraining
from trainer.audit.examine import Audit
from trainer.audit.mistakes import WORST, Review, in_turn
from trainer.audit.pictures import thumbnail, under_heat
from trainer.audit.suspects import DUPLICATE, LABEL, LEAK, OUTLIER, Suspect, Suspects
from trainer.datasets.corrections import HEADING, KEEP, RELABEL, REMOVE
from trainer.datasets.images.threads import map_rows
from trainer.objectives.classification.confidence import calibration_error, is_unsure
from trainer.objectives.classification.results import ClassResults
from trainer.reporting.pages import render_page

MOST_CARDS = {LABEL: 240, LEAK: 60, DUPLICATE: 60, OUTLIER: 48}
COPIES_SHOWN = 12  # of those that go; the page removes none that it does not show
BLANK = "\ue000"  # stands in a row for the label that the user chooses
MOST_CLASSES, MOST_IN_CELLS, MOST_IN_A_CELL = 20, 240, 24
BINS = 10


class _Gallery:
    """Numbers the page's pictures, so that each is held once however often it is shown."""

    def __init__(self, audit: Audit) -> None:
        self._catalogue, self._numbers = audit.catalogue, dict[int, int]()
        mistakes = audit.review.mistakes if audit.review else []
        self._heats = {each.image: under_heat(each.seen, each.heat) for each in mistakes if each.heat is not None}

    def __call__(self, image: int) -> dict[str, Any]:
        catalogue, path = self._catalogue, self._catalogue.path(image)
        return {
            "picture": self._numbers.setdefault(image, len(self._numbers)),
            "name": catalogue.name(image),
            "link": Path(path).as_uri() if catalogue.names.folder and Path(path).is_file() else None,
            "split": catalogue.split(image),
            "label": catalogue.label(image),
            "heat": thumbnail(self._heats[image]) if image in self._heats else None,
        }

    def pictures(self) -> list[str]:
        def draw(image: int) -> str:
            return thumbnail(self._catalogue.read(image))

        images = list(self._numbers)
        return list(map(draw, images) if self._catalogue.runs_user_code else map_rows(draw, images, rows_per_task=4))


def page(audit: Audit, advice: Sequence[Advice]) -> str:
    gallery, catalogue, subject = _Gallery(audit), audit.catalogue, audit.subject

    def cards_of(suspects: Suspects) -> dict[str, list[dict[str, Any]]]:
        return {
            issue: [_card(each, audit, gallery) for each in found[: MOST_CARDS[issue]]]
            for issue, found in suspects.items()
        }

    cards, settled = cards_of(audit.suspects), cards_of(audit.settled)
    findings = {card["id"]: card for each in (*cards.values(), *settled.values()) for card in each}
    model = audit.review and _model(audit.review, audit, gallery)
    earlier = "".join(each.line for each in audit.earlier)
    return render_page(
        __file__,
        source=catalogue.data.source or subject.config.dataset.name,
        run=subject.config.run,
        sizes={name: len(split) for name, split in catalogue.data.splits.items()},
        warnings=audit.warnings,
        features=audit.features,
        advice=advice,
        cards=cards,
        settled=settled,
        totals={issue: len(found) for issue, found in audit.suspects.items()},
        settled_totals={issue: len(found) for issue, found in audit.settled.items()},
        model=model,
        for_script={
            "id": _digest(earlier, catalogue.names.folder),
            "start": HEADING + earlier,
            "findings": findings,
            "blank": BLANK,
            "classes": catalogue.data.classes if catalogue.labelling.are_classes else None,
            "command": retraining(audit, "dataset.corrections=").removesuffix("dataset.corrections=").rstrip(),
            "is_windows": os.name == "nt",
            "thresholds": model and model["confidence"] and model["confidence"]["thresholds"],
            "pictures": gallery.pictures(),
        },
    )


def _digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(values).encode())


def _card(suspect: Suspect, audit: Audit, gallery: _Gallery) -> dict[str, Any]:
    """Return what a suspect's card shows, with the rows of corrections that the page's script chooses from."""
    catalogue, members = audit.catalogue, suspect.kept + suspect.images
    shown = suspect.kept[:COPIES_SHOWN] + suspect.images[:COPIES_SHOWN]

    def row(image: int, action: str, label: str = "") -> str:
        return catalogue.correction(image, action, label, suspect.issue).line

    images = [
        gallery(image)
        | {
            "heat": None,
            "size": suspect.kept and catalogue.read(image).shape,
            "is_scored": catalogue.is_scored(image),
            "removed": row(image, REMOVE),
            "relabelled": row(image, RELABEL, BLANK),
        }
        for image in shown
    ]
    rejected, labels_differ = "".join(row(image, KEEP) for image in members), len({*map(catalogue.label, members)}) > 1
    return {
        "id": _digest(rejected, suspect.suggested),  # so a decision outlasts another audit that finds the same
        "issue": suspect.issue,
        "score": suspect.score,
        "suggested": suspect.suggested,
        "images": images,
        "more": len(members) - len(shown),
        "labels_differ": labels_differ,
        "needs_a_look": labels_differ and images[0]["is_scored"],  # it stays even if its label is the wrong one
        "rejected": rejected,
    }


def _model(review: Review, audit: Audit, gallery: _Gallery) -> dict[str, Any]:
    scores, results = audit.subject.objective.scores, review.results
    return {
        "split": review.split,
        "samples": review.evaluation.samples,
        "scores": {score.title: score.shown(review.evaluation.scores[name]) for name, score in scores.items()},
        "mistakes": [gallery(each.image) | {"answers": each.answers} for each in review.mistakes[:WORST]],
        "confusion": results and _confusion(results, review, gallery),
        "confidence": results and _confidence(results),
    }


def _confusion(results: ClassResults, review: Review, gallery: _Gallery) -> dict[str, Any]:
    """Return the confusion matrix. Of many classes, it has those of the commonest mistakes."""
    confused = chain((each for mistake in results.mistakes for each in mistake[:2]), range(results.num_classes))
    classes = sorted(islice(dict.fromkeys(confused), MOST_CLASSES))
    cells: dict[tuple[int, int], list[int]] = defaultdict(list)
    # The surest mistakes and the least sure hits come first.
    for at in np.argsort(np.where(results.is_right, 1, -1) * results.confidence, kind="stable").tolist():
        if (label := int(results.labels[at])) in classes and (said := int(results.predicted[at])) in classes:
            cells[label, said].append(at)
    inside = np.fromiter(chain.from_iterable(each[:MOST_IN_A_CELL] for each in cells.values()), np.int64)
    turns = in_turn(results.labels[inside] * results.num_classes + results.predicted[inside])
    shown = set(inside[turns[: max(MOST_IN_CELLS, len(cells))]].tolist())
    totals = results.class_counts
    return {
        "classes": {label: review.evaluation.classes[label] for label in classes},
        "left_out": results.num_classes - len(classes),
        "cells": {
            cell: {
                "count": len(samples),
                "share": len(samples) / totals[cell[0]],
                "images": [
                    gallery(int(review.images[at])) | {"confidence": float(results.confidence[at])}
                    for at in samples
                    if at in shown
                ],
            }
            for cell, samples in cells.items()
        },
    }


def _confidence(results: ClassResults) -> dict[str, Any]:
    confidence, is_right = np.nan_to_num(results.confidence), results.is_right
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    kept = {float(each): is_right[~is_unsure(confidence, each)] for each in np.linspace(0, 0.99, 100)}
    return {
        "error": calibration_error(results),
        "bins": [
            (float(confidence[inside].mean()), float(is_right[inside].mean()), int(inside.sum()))
            for inside in (bins == each for each in np.unique(bins))
        ],
        "thresholds": [
            (threshold, len(each) / results.samples, float(each.mean()) if len(each) else None)
            for threshold, each in kept.items()
        ],
    }
