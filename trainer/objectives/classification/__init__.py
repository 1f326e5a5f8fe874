"""One class for each image."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainer.datasets.base import Images
from trainer.datasets.labels import CLASSES
from trainer.objectives.base import Evaluation, Objective, Score
from trainer.objectives.classification import pictures, tables
from trainer.objectives.classification.results import ClassResults


class Classification(Objective):
    labelling = CLASSES
    scores: ClassVar[Mapping[str, Score]] = {
        "accuracy": Score("Accuracy", format=".2%"),
        "balanced_accuracy": Score("Balanced accuracy", format=".2%"),
        "macro_f1": Score("Macro-F1", format=".2%"),
    }

    def headline_sum(self, outputs: Tensor, labels: Tensor) -> Tensor | float:
        classes = labels if labels.ndim == 1 else labels.argmax(1)  # a mixed sample counts as its larger part
        if outputs.is_cpu:  # where NumPy takes a third of the time, which a small model's step notices
            return int(np.count_nonzero(outputs.float().numpy().argmax(1) == classes.numpy()))
        return (outputs.argmax(1) == classes).sum()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def keep(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        own = outputs.gather(1, labels[:, None])
        earlier = torch.arange(outputs.shape[1], device=outputs.device) < labels[:, None]
        return {
            "labels": labels,
            "predicted": outputs.argmax(1),
            "confidence": outputs.softmax(1).amax(1),
            "label_rank": torch.where(earlier, ~(outputs < own), ~(outputs <= own)).sum(
                1
            ),  # ties go as in argmax; NaN is last
        }

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        results = ClassResults.of(evaluation)
        return {name: getattr(results, name) for name in Classification.scores}

    def answers(self, predictions: Tensor, classes: Sequence[str]) -> dict[str, list[Any]]:
        confidences, labels = predictions.max(1)
        return {"label": [classes[label] for label in labels.tolist()], "confidence": confidences.tolist()}

    def rows(self, evaluation: Evaluation) -> dict[str, list[Any]]:
        results, names = ClassResults.of(evaluation), np.array(evaluation.classes, object)
        labels, predicted = names[results.labels].tolist(), names[results.predicted].tolist()
        return {"label": labels, "predicted": predicted, "confidence": results.confidence.tolist()}

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        if evaluation is None:
            return dict.fromkeys(("accuracy_interval", "majority_baseline", "per_class_accuracy", "per_class_samples"))
        return tables.summary_of(ClassResults.of(evaluation), evaluation.classes)

    def summary_rows(self, splits: Sequence[dict[str, Any]]) -> tuple[list[list[str]], list[list[str]]]:
        return tables.headline_rows(splits), tables.class_rows(splits)

    def cautions(self, evaluation: Evaluation) -> list[str]:
        results = ClassResults.of(evaluation)
        if results.accuracy > results.majority_baseline or results.majority_baseline == 1:
            return []
        return [
            "Training has not converged on anything useful: always answering with the commonest class scores "
            f"{results.majority_baseline:.1%}, and the model {results.accuracy:.1%}. "
            "Raise train.epochs, try another optimizer.lr, or check the labels."
        ]

    def report(self, evaluation: Evaluation) -> dict[str, Any]:
        return tables.report_of(ClassResults.of(evaluation), evaluation.classes)

    def report_tables(self, report: dict[str, Any]) -> list[list[list[str]]]:
        return tables.report_tables(report)

    def pictures(self, evaluation: Evaluation, images: Images) -> dict[str, Image.Image]:
        results, classes = ClassResults.of(evaluation), evaluation.classes
        chart, grid = pictures.confusion_chart(results, classes), pictures.mistakes_grid(results, images, classes)
        return {"confusion_matrix": chart, **({"confident_mistakes": grid} if grid else {})}
