"""index.html. It shows the surest of each kind of finding, so its size does not grow with the data."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xxhash

from trainer.audit.advice import Advice, retraining
from trainer.audit.examine import Audit
from trainer.audit.mistakes import Review
from trainer.audit.pictures import thumbnail, under_heat
from trainer.audit.suspects import DUPLICATE, LABEL, LEAK, OUTLIER, Suspect
from trainer.console import printable
from trainer.datasets.corrections import HEADING, KEEP, REMOVE
from trainer.datasets.images.threads import map_rows
from trainer.objectives.classification.confidence import calibration_error, is_unsure
from trainer.objectives.classification.results import ClassResults

MOST_CARDS = {LABEL: 240, LEAK: 60, DUPLICATE: 60, OUTLIER: 48}
COPIES_SHOWN = 2  # of those that go, beside the one that stays
MOST_CLASSES, MOST_IN_CELLS, MOST_IN_A_CELL = 20, 240, 24
BINS = 10


class _Gallery:
    """Numbers the page's pictures, so that each is held once however often it is shown."""

    def __init__(self, audit: Audit) -> None:
        self._catalogue, self._numbers = audit.catalogue, dict[int, int]()

    def __call__(self, image: int) -> dict[str, Any]:
        catalogue, path = self._catalogue, self._catalogue.path(image)
        return {
            "picture": self._numbers.setdefault(image, len(self._numbers)),
            "name": catalogue.name(image),
            "link": Path(path).as_uri() if catalogue.names.folder and Path(path).is_file() else None,
            "split": catalogue.split(image),
            "label": catalogue.label(image),
        }

    def pictures(self) -> list[str]:
        def draw(image: int) -> str:
            return thumbnail(self._catalogue.read(image))

        images = list(self._numbers)
        return list(map(draw, images) if self._catalogue.runs_user_code else map_rows(draw, images, rows_per_task=4))


def page(audit: Audit, advice: Sequence[Advice]) -> str:
    gallery, catalogue, subject = _Gallery(audit), audit.catalogue, audit.subject
    cards = {
        issue: [_card(each, audit, gallery) for each in found[: MOST_CARDS[issue]]]
        for issue, found in audit.suspects.items()
    }
    model = audit.review and _model(audit.review, audit, gallery)
    earlier = "".join(each.line for each in audit.earlier)
    choices = ascii([earlier, catalogue.names.folder, [card["choices"] for each in cards.values() for card in each]])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("index.html").render(
        source=catalogue.data.source or subject.config.dataset.name,
        run=subject.config.run,
        sizes={name: len(split) for name, split in catalogue.data.splits.items()},
        warnings=audit.warnings,
        features=audit.features,
        advice=advice,
        cards=cards,
        totals={issue: len(found) for issue, found in audit.suspects.items()},
        model=model,
        retraining=retraining(audit, "dataset.corrections=corrections.csv"),
        for_script={
            "id": xxhash.xxh3_64_hexdigest(choices.encode()),
            "start": HEADING + earlier,
            "pictures": gallery.pictures(),
        },
    )


def _card(suspect: Suspect, audit: Audit, gallery: _Gallery) -> dict[str, Any]:
    actions = {"accept": suspect.action, "reject": KEEP}
    if suspect.issue == LABEL:
        actions["remove"] = REMOVE
    shown, kept = suspect.images[:COPIES_SHOWN], suspect.kept[:1]
    return {
        "suspect": suspect,
        "images": list(map(gallery, shown)),
        "kept": list(map(gallery, kept)),
        "more": len(suspect.images) - len(shown),
        "labels_differ": len(set(map(audit.catalogue.label, suspect.images + suspect.kept))) > 1,
        # The file's rows are written here, so that the page's script only joins them.
        "choices": {
            choice: "".join(each.line for each in suspect.corrections(audit.catalogue, action))
            for choice, action in actions.items()
        },
    }


def _model(review: Review, audit: Audit, gallery: _Gallery) -> dict[str, Any]:
    scores, results = audit.subject.objective.scores, review.results
    return {
        "split": review.split,
        "samples": review.evaluation.samples,
        "scores": {score.title: score.shown(review.evaluation.scores[name]) for name, score in scores.items()},
        "mistakes": [
            gallery(each.image)
            | {
                "answers": each.answers,
                "heat": None if each.heat is None else thumbnail(under_heat(each.seen, each.heat)),
            }
            for each in review.mistakes
        ],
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
    in_turn = chain.from_iterable(islice(zip_longest(*cells.values()), MOST_IN_A_CELL))
    shown = set(islice((at for at in in_turn if at is not None), max(MOST_IN_CELLS, len(cells))))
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
        "share_kept": [(threshold, len(each) / results.samples) for threshold, each in kept.items()],
        "accuracy": [(threshold, float(each.mean())) for threshold, each in kept.items() if len(each)],
    }
