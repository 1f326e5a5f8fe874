"""One or more numbers for each image. The model gives them standardised, and all else is in the user's units."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainer.config import checked
from trainer.datasets.base import Images
from trainer.datasets.targets.numbers import DecimalMark, NumberLabelling
from trainer.objectives.base import NOTHING_LEARNED, Evaluation, Objective, Score, finite, kept_columns
from trainer.objectives.mistakes import largest_errors, mistakes_picture
from trainer.objectives.regression.plot import predicted_against_true
from trainer.reporting.scores import shipped

Array = NDArray[Any]
MOST_ROWS = 20
TAKEN_COLUMNS = ("path", "embedding")


@checked
class Regression(Objective):
    scores: ClassVar[Mapping[str, Score]] = shipped("mae", "rmse", "r2")
    loss_kind = "regression"
    unsuited: ClassVar[Mapping[str, str]] = {"loader.balanced": "it evens out classes, and numbers have none"}

    def __init__(self, decimal: DecimalMark = "auto") -> None:
        self.labelling = NumberLabelling(decimal)

    def prepare(self, labels: Tensor) -> dict[str, Any]:
        values = np.ma.masked_invalid(labels.double().numpy())
        return {
            "mean": values.mean(0).filled(0).tolist(),
            "std": [each or 1.0 for each in values.std(0).filled(0).tolist()],
        }

    def calibrated(self, outputs: Tensor) -> Tensor:
        mean, std = self._scale(outputs)
        return outputs * std + mean

    def for_loss(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        (mean, std), unknown = self._scale(labels), labels.isnan()
        return outputs.masked_fill(unknown, 0), ((labels - mean) / std).masked_fill(unknown, 0).to(outputs.dtype)

    def headline_sum(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (self.calibrated(outputs) - labels).abs().nanmean(1).nansum()

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        return self._scores(*kept_columns(evaluation))

    def answers(self, predictions: Tensor, classes: Sequence[str]) -> dict[str, list[Any]]:
        titles = [f"predicted_{name}" if name in TAKEN_COLUMNS else name for name in classes]
        return {title: list(each) for title, each in zip(titles, predictions.numpy().T, strict=True)}

    def rows(self, evaluation: Evaluation) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for at, name in enumerate(evaluation.classes):
            suffix = f"_{name}" if len(evaluation.classes) > 1 else ""
            columns[f"label{suffix}"] = ["" if np.isnan(each) else each for each in evaluation.columns["labels"][:, at]]
            columns[f"predicted{suffix}"] = list(evaluation.columns["predictions"][:, at])
        return columns

    def errors(self, evaluation: Evaluation) -> Array:
        labels, predictions = kept_columns(evaluation)
        return np.ma.array(np.abs(predictions - labels.astype(np.float64)), mask=np.isnan(labels))

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        if evaluation is None:
            return dict.fromkeys(("mean_baseline", "per_target"))
        labels, predictions = kept_columns(evaluation)
        means = np.broadcast_to(self.fitted.get("mean", 0.0), labels.shape)

        def scores(said: Array, targets: slice) -> dict[str, Any]:
            return {name: finite(each) for name, each in self._scores(labels[:, targets], said[:, targets]).items()}

        per_target = {
            name: scores(predictions, slice(at, at + 1))
            | {"mean_baseline": scores(means, slice(at, at + 1)), "samples": int((~np.isnan(labels[:, at])).sum())}
            for at, name in enumerate(evaluation.classes)
        }
        return {"mean_baseline": scores(means, slice(None)), "per_target": per_target}

    def summary_rows(self, splits: Sequence[dict[str, Any]]) -> tuple[list[list[str]], list[list[str]]]:
        def beside_baseline(title: str, parts: Sequence[dict[str, Any]], name: str) -> list[list[str]]:
            shown = self.scores[name].shown
            baseline = ["  predicting the mean", *(shown(each["mean_baseline"][name]) for each in parts)]
            return [[title, *(shown(each[name]) for each in parts)], baseline]

        above = [row for name, score in Regression.scores.items() for row in beside_baseline(score.title, splits, name)]
        below = []
        for name in _shown_targets(splits[0]):
            below += beside_baseline(f"MAE of {name}", [each["per_target"][name] for each in splits], "mae")
        return above, below

    def cautions(self, evaluation: Evaluation) -> list[str]:
        model, baseline = evaluation.scores["mae"], self.summary(evaluation)["mean_baseline"]["mae"]
        if not baseline or model < baseline:
            return []
        return [
            f"{NOTHING_LEARNED}: always answering with the training mean is off by "
            f"{baseline:.4g} on average, and the model by {model:.4g}."
        ]

    def report(self, evaluation: Evaluation) -> dict[str, Any]:
        return self.summary(evaluation)

    def report_tables(self, report: dict[str, Any]) -> list[list[list[str]]]:
        rows = [["Target", *(score.title for score in Regression.scores.values())]]
        for name in _shown_targets(report):
            each = report["per_target"][name]
            for title, values in ((name, each), ("  predicting the mean", each["mean_baseline"])):
                rows.append([title, *(score.shown(values[key]) for key, score in Regression.scores.items())])
        return [self.summary_rows([report])[0], rows]

    def pictures(self, evaluation: Evaluation, images: Images) -> dict[str, Image.Image]:
        labels, predictions = kept_columns(evaluation)
        errors = np.nan_to_num(np.abs(predictions - labels) / self.fitted.get("std", 1.0))  # so that units do not count

        def describe(row: int, names: Sequence[str]) -> tuple[str, str]:
            at = int(errors[row].argmax())
            return f"is {labels[row, at]:.5g} ({names[at]})", f"said {predictions[row, at]:.5g}"

        plot = predicted_against_true(labels, predictions, evaluation.classes)
        grid = mistakes_picture(largest_errors(errors), evaluation.ids, images, evaluation.classes, describe)
        return {"predicted_against_true": plot, **({"largest_errors": grid} if grid else {})}

    def _scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        # Only CUDA is done with a temporary when such a copy returns. MPS reads it later: pytorch/pytorch#189690.
        mean, std = (
            torch.tensor(self.fitted.get(key, default), dtype=torch.float32).to(like.device, non_blocking=like.is_cuda)
            for key, default in (("mean", 0.0), ("std", 1.0))
        )
        return mean, std

    @staticmethod
    def _scores(labels: Array, predictions: Array) -> dict[str, float]:
        """Return the scores, each as the mean over the targets that have a known value."""
        by_target = []
        for column, said in zip(labels.T.astype(np.float64), predictions.T, strict=True):
            if (known := ~np.isnan(column)).any():
                errors, spread = said[known] - column[known], column[known].var() if np.ptp(column[known]) else 0
                squared = np.mean(errors**2)
                r2 = 1 - squared / spread if spread else float(squared == 0)  # as scikit-learn has it for a constant
                by_target.append([np.abs(errors).mean(), np.sqrt(squared), r2 if len(errors) > 1 else np.nan])
        return dict(zip(Regression.scores, np.mean(by_target or [[np.nan] * 3], 0), strict=True))


def _shown_targets(split: dict[str, Any]) -> list[str]:
    """Return the targets that get rows of their own. A lone one would only repeat the overall scores."""
    names = list(split["per_target"])
    return names[:MOST_ROWS] if len(names) > 1 else []
