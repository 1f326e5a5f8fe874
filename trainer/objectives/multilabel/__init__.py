"""Any number of labels for each image."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from trainer.config import checked
from trainer.datasets.base import Images
from trainer.datasets.targets.lists import LabelList
from trainer.datasets.targets.tags import Meaning, TagLabelling
from trainer.objectives.base import NOTHING_LEARNED, Evaluation, Objective, Score, finite, kept_columns
from trainer.objectives.curves import Curves, reaching
from trainer.objectives.mistakes import largest_errors, mistakes_picture
from trainer.objectives.multilabel.scores import Array, average_precision, known_columns, ratio, threshold_for
from trainer.reporting.scores import shipped
from trainer.reporting.text import listed

SURELY_ABSENT = -100.0  # a logit that costs nothing against a label of 0
MOST_ROWS = 20
SHARES = {"average_precision": "Average precision", "precision": "Precision", "recall": "Recall", "f1": "F1"}


@checked
class Multilabel(Objective):
    scores: ClassVar[Mapping[str, Score]] = shipped("mean_average_precision", "micro_f1", "macro_f1", "exact_match")
    loss_kind = "multilabel"

    def __init__(
        self,
        separator: Annotated[str, Field(min_length=1)] | None = "auto",
        blank: Meaning = "auto",
        minus_one: Meaning = "auto",
        absent_as_zero: bool = False,
    ) -> None:
        self._absent_as_zero = absent_as_zero
        self.labelling = TagLabelling(separator, blank, minus_one)

    @property
    def headline(self) -> str:
        return "exact_match"

    def headline_sum(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (((outputs >= 0) == (labels >= 0.5)) | labels.isnan()).all(1).sum()

    def prepare(self, labels: Tensor) -> dict[str, Any]:
        return {"shares": ratio((labels == 1).sum(0).numpy(), (~labels.isnan()).sum(0).numpy()).tolist()}

    def for_loss(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        unknown = labels.isnan()
        return outputs.masked_fill(unknown, SURELY_ABSENT), labels.masked_fill(unknown, 0)

    def for_metrics(self, labels: Tensor) -> Tensor:
        return labels.nan_to_num(-1).long()

    def calibrate(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        columns = known_columns(labels.cpu().numpy(), self.predictions(outputs).cpu().numpy())
        return {"thresholds": [threshold_for(*each) for each in columns]}

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def keep(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        kept = super().keep(outputs, labels)
        thresholds = outputs.new_tensor(self._thresholds(outputs.shape[1]))
        return kept | {"said": kept["predictions"] >= thresholds}

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        labels, said = evaluation.columns["labels"], evaluation.columns["said"]
        by_label, known = self._by_label(evaluation), ~np.isnan(labels)
        counted = (known if self._absent_as_zero else labels == 1).any(0)
        if not known.any():
            return dict.fromkeys(self.scores, np.nan)
        hits, mentions = (said & (labels == 1)).sum(), (said & known).sum() + (labels == 1).sum()
        return {
            "mean_average_precision": ratio(by_label["average_precision"][counted].sum(), counted.sum()),
            "micro_f1": ratio(2 * hits, mentions),
            "macro_f1": ratio(by_label["f1"][counted].sum(), counted.sum()),
            "exact_match": ((said == labels) | ~known).all(1)[known.any(1)].mean(),
        }

    def answers(self, predictions: Tensor, classes: Sequence[str], probabilities: bool = False) -> dict[str, list[Any]]:
        """Return each image's labels, with the confidence of the least sure of its decisions."""
        values = predictions.numpy()
        said = values >= self._thresholds(len(classes)).astype(values.dtype)
        columns: dict[str, list[Any]] = {
            "label": _names(said, classes),
            "confidence": np.where(said, values, 1 - values).min(1).tolist(),
        }
        if probabilities:
            columns["probability"] = [dict(zip(classes, row, strict=True)) for row in values.tolist()]
        return columns

    def rows(self, evaluation: Evaluation) -> dict[str, list[Any]]:
        (labels, values), classes = kept_columns(evaluation), evaluation.classes
        answers = self.answers(torch.from_numpy(values), classes)
        columns = {"label": _names(labels == 1, classes), "predicted": answers.pop("label"), **answers}
        if np.isnan(labels).any():
            columns["unknown"] = _names(np.isnan(labels), classes)
        return columns | {f"probability_{name}": list(each) for name, each in zip(classes, values.T, strict=True)}

    def errors(self, evaluation: Evaluation) -> Array:
        labels = evaluation.columns["labels"]
        return np.ma.array(evaluation.columns["said"] != labels, mask=np.isnan(labels))

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        if evaluation is None:
            return {"per_label": None}
        by_label = self._by_label(evaluation)
        return {
            "per_label": {
                name: {key: int(each[at]) if key == "samples" else finite(each[at]) for key, each in by_label.items()}
                for at, name in enumerate(evaluation.classes)
            }
        }

    def summary_rows(self, splits: Sequence[dict[str, Any]]) -> tuple[list[list[str]], list[list[str]]]:
        names, heading = _shown(splits[-1]["per_label"], "Average precision by label")
        rows = [
            [f"  {name}", *(_share(each["per_label"][name], "average_precision") for each in splits)] for name in names
        ]
        return super().summary_rows(splits)[0], [[heading, *[""] * len(splits)], *rows]

    def cautions(self, evaluation: Evaluation) -> list[str]:
        by_label, labels, cautions = self._by_label(evaluation), evaluation.columns["labels"], []
        known = (~np.isnan(labels)).sum(0)
        if absent := _names(np.array([(by_label["samples"] == 0) & (known > 0)]), evaluation.classes)[0]:
            cautions.append(f"No image that was scored has {listed(absent)}. Add some, or raise dataset.val_fraction.")
        chance = ratio(by_label["samples"], known).sum()
        if by_label["average_precision"].sum() <= chance and ((labels == 0).any(0) & (labels == 1).any(0)).any():
            cautions.append(f"{NOTHING_LEARNED}: one answer for every image has as high a mean average precision.")
        return cautions

    def report(self, evaluation: Evaluation) -> dict[str, Any]:
        return self.summary(evaluation)

    def report_tables(self, report: dict[str, Any]) -> list[list[list[str]]]:
        names, heading = _shown(report["per_label"], "Label")
        rows = [[heading, *SHARES.values(), "Threshold", "Samples"]]
        for name in names:
            each = report["per_label"][name]
            rows.append(
                [name, *(_share(each, key) for key in SHARES), f"{each['threshold']:.3f}", f"{each['samples']:,}"]
            )
        return [*super().report_tables(report), rows]

    def pictures(self, evaluation: Evaluation, images: Images) -> dict[str, Image.Image]:
        labels, values = kept_columns(evaluation)
        misses = np.nan_to_num(np.abs(values - labels) * (evaluation.columns["said"] != labels))

        def describe(row: int, names: Sequence[str]) -> tuple[str, str]:
            at = int(misses[row].argmax())
            return f"{'has' if labels[row, at] else 'lacks'} {names[at]}", f"said {values[row, at]:.0%}"

        grid = mistakes_picture(largest_errors(misses), evaluation.ids, images, evaluation.classes, describe)
        return {"confident_mistakes": grid} if grid else {}

    def curves(self, evaluation: Evaluation) -> Curves:
        labels, values = kept_columns(evaluation)
        true, false = (
            reaching(each.nonzero()[1], values[each], labels.shape[1]) for each in (labels == 1, labels == 0)
        )
        return Curves(true, false)

    def _thresholds(self, count: int) -> Array:
        return np.array(self.fitted.get("thresholds", [0.5] * count))

    def _by_label(self, evaluation: Evaluation) -> dict[str, Array]:
        labels, values = kept_columns(evaluation)
        said = evaluation.columns["said"] & ~np.isnan(labels)
        hits, positives = (said & (labels == 1)).sum(0), (labels == 1).sum(0)
        return {
            "average_precision": np.array([average_precision(*each) for each in known_columns(labels, values)]),
            "precision": ratio(hits, said.sum(0)),
            "recall": ratio(hits, positives),
            "f1": ratio(2 * hits, said.sum(0) + positives),
            "threshold": self._thresholds(labels.shape[1]),
            "samples": positives,
        }


def _names(chosen: Array, classes: Sequence[str]) -> list[Any]:
    return [LabelList(classes[at] for at in np.flatnonzero(row).tolist()) for row in chosen]


def _share(label: dict[str, Any], key: str) -> str:
    return f"{label[key]:.1%}" if label["samples"] and label[key] is not None else "-"


def _shown(per_label: dict[str, Any], heading: str) -> tuple[list[str], str]:
    if len(per_label) <= MOST_ROWS:
        return list(per_label), heading
    present = [name for name, each in per_label.items() if each["samples"]]
    return sorted(present, key=lambda name: per_label[name]["average_precision"] or 0)[:MOST_ROWS], "The weakest labels"
