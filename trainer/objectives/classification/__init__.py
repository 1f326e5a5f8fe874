"""One class for each image."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainer.datasets.base import Images
from trainer.datasets.targets.classes import CLASSES
from trainer.objectives.base import NOTHING_LEARNED, Evaluation, Objective, Score
from trainer.objectives.classification import pictures, tables
from trainer.objectives.classification.confidence import calibration_error, fit_temperature, is_unsure
from trainer.objectives.classification.results import ClassResults
from trainer.objectives.curves import STEPS, Curves, reaching
from trainer.reporting.scores import shipped


class Classification(Objective):
    labelling = CLASSES
    scores: ClassVar[Mapping[str, Score]] = shipped("accuracy", "balanced_accuracy", "macro_f1")

    def headline_sum(self, outputs: Tensor, labels: Tensor) -> Tensor | float:
        classes = labels if labels.ndim == 1 else labels.argmax(1)  # a mixed sample counts as its larger part
        if outputs.is_cpu:  # where NumPy takes a third of the time, which a small model's step notices
            return int(np.count_nonzero(outputs.float().numpy().argmax(1) == classes.numpy()))
        return (outputs.argmax(1) == classes).sum()

    def calibrate(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        return {"temperature": fit_temperature(outputs.detach().float().cpu().numpy(), labels.cpu().numpy())}

    def calibrated(self, outputs: Tensor) -> Tensor:
        return outputs / self.fitted["temperature"] if "temperature" in self.fitted else outputs

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def keep(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        own = outputs.gather(1, labels[:, None])
        earlier = torch.arange(outputs.shape[1], device=outputs.device) < labels[:, None]
        ahead = torch.where(earlier, ~(outputs < own), ~(outputs <= own))  # ties go as in argmax; NaN is last
        # No more classes than this can reach 1 / STEPS, so the curves are exact without the others.
        top = outputs.softmax(1).topk(min(STEPS, outputs.shape[1]), sorted=False)
        return {
            "labels": labels,
            "predicted": outputs.argmax(1),
            "confidence": top.values.amax(1),
            "label_rank": ahead.sum(1),
            "top_classes": top.indices.int(),
            "top_probabilities": top.values,
        }

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        results = ClassResults.of(evaluation)
        return {name: getattr(results, name) for name in Classification.scores}

    def answers(
        self,
        predictions: Tensor,
        classes: Sequence[str],
        top_k: int = 1,
        probabilities: bool = False,
        unsure_below: float | None = None,
    ) -> dict[str, list[Any]]:
        # Ties go as in argmax, which topk does not promise.
        ranked = predictions.sort(dim=1, descending=True, stable=True) if top_k > 1 else predictions.max(1, True)
        columns: dict[str, list[Any]] = {}
        for rank in range(min(top_k, len(classes))):
            suffix = f"_{rank + 1}" if rank else ""
            columns[f"label{suffix}"] = [classes[label] for label in ranked.indices[:, rank].tolist()]
            columns[f"confidence{suffix}"] = ranked.values[:, rank].tolist()
        if unsure_below is not None:
            unsure, likeliest = is_unsure(ranked.values[:, 0].numpy(), unsure_below).tolist(), columns["label"]
            word = _word_for_unsure(classes)
            columns["label"] = [word if doubts else label for doubts, label in zip(unsure, likeliest, strict=True)]
            columns |= {"unsure": unsure, "likeliest": likeliest}
        if probabilities:
            columns["probability"] = [dict(zip(classes, row, strict=True)) for row in predictions.tolist()]
        return columns

    def rows(self, evaluation: Evaluation, unsure_below: float | None = None) -> dict[str, list[Any]]:
        results, names = ClassResults.of(evaluation), np.array(evaluation.classes, object)
        labels, predicted = names[results.labels].tolist(), names[results.predicted].tolist()
        unsure = {} if unsure_below is None else {"unsure": is_unsure(results.confidence, unsure_below).tolist()}
        return {"label": labels, "predicted": predicted, "confidence": results.confidence.tolist(), **unsure}

    def errors(self, evaluation: Evaluation) -> NDArray[Any]:
        results = ClassResults.of(evaluation)
        return results.predicted != results.labels

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        if evaluation is None:
            return dict.fromkeys(tables.SUMMARY_FIELDS)
        return tables.summary_of(ClassResults.of(evaluation)) | _calibration_error(evaluation)

    def summary_rows(self, splits: Sequence[dict[str, Any]]) -> tuple[list[list[str]], list[list[str]]]:
        return tables.headline_rows(splits), [*tables.confidence_rows(splits), *tables.class_rows(splits)]

    def cautions(self, evaluation: Evaluation) -> list[str]:
        results = ClassResults.of(evaluation)
        if results.accuracy > results.majority_baseline or results.majority_baseline == 1:
            return []
        return [
            f"{NOTHING_LEARNED}: always answering with the commonest class scores "
            f"{results.majority_baseline:.1%}, and the model {results.accuracy:.1%}."
        ]

    def report(self, evaluation: Evaluation, unsure_below: float | None = None) -> dict[str, Any]:
        report = tables.report_of(ClassResults.of(evaluation), unsure_below) | _calibration_error(evaluation)
        return {**report, "temperature": self.fitted.get("temperature")}

    def report_tables(self, report: dict[str, Any]) -> list[list[list[str]]]:
        return tables.report_tables(report)

    def pictures(self, evaluation: Evaluation, images: Images) -> dict[str, Image.Image]:
        results = ClassResults.of(evaluation)
        chart, grid = pictures.confusion_chart(results), pictures.mistakes_grid(results, images)
        return {"confusion_matrix": chart, **({"confident_mistakes": grid} if grid else {})}

    def curves(self, evaluation: Evaluation) -> Curves:
        results, top = ClassResults.of(evaluation), evaluation.columns["top_classes"]
        values, is_label = evaluation.columns["top_probabilities"], top == results.labels[:, None]
        true, false = (reaching(top[each], values[each], results.num_classes) for each in (is_label, ~is_label))
        # Kept or not, all reach 0.
        true[:, 0], false[:, 0] = results.class_counts, results.samples - results.class_counts
        return Curves(true, false)


def _calibration_error(evaluation: Evaluation) -> dict[str, float]:
    return {"calibration_error": calibration_error(ClassResults.of(evaluation.cross_fitted or evaluation))}


def _word_for_unsure(classes: Sequence[str]) -> str:
    word, taken = "unsure", {name.casefold() for name in classes}  # spreadsheets compare without regard to case
    while word in taken:
        word = f"({word})"
    return word
