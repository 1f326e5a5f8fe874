"""The user's own metrics: torchmetrics objects, or functions of the predictions and the labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config import Component
from trainer.config.checking import check
from trainer.config.targets import build_comparison
from trainer.errors import UserError, did_you_mean
from trainer.objectives.base import LOSS, Objective, Score
from trainer.reporting.text import listed

RESERVED = ("samples", "trained_on", "classes", "run", "weights", "split", "source")  # beside the scores in a report


class Metric:
    """One of the user's metrics. It sees a whole split in the order of its ids, so ranks cannot change its value."""

    def __init__(self, name: str, config: Component, num_classes: int, objective: Objective) -> None:
        self.name, self.key, self._objective = name, f"metrics.{name}", objective
        counts = ["num_classes"] if objective.labelling.are_classes else ["num_classes", "num_labels", "num_outputs"]
        offered = dict.fromkeys(counts, num_classes)
        self._metric = build_comparison(config.without("higher_is_better"), self.key, **offered)
        stated = config.arguments.get("higher_is_better", getattr(self._metric, "higher_is_better", None))
        self.score = Score(name, None if stated is None else check(stated, bool, f"{self.key}.higher_is_better"))
        self._takes_one_column = False
        for part in self._metric.modules() if isinstance(self._metric, nn.Module) else ():
            part.distributed_available_fn = lambda: False  # type: ignore[assignment]

    def check(self, predictions: Tensor, labels: Tensor, classes: Sequence[str]) -> list[str]:
        """Try the metric, and return the names of its values. A binary one gets the second class's probability."""
        try:
            return list(self(predictions, labels, classes))
        except UserError:
            if len(classes) != 2 or labels.ndim > 1:
                raise
        self._takes_one_column = True
        return list(self(predictions, labels, classes))

    def __call__(self, predictions: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, float]:
        metric, predictions = self._metric, predictions[:, 1] if self._takes_one_column else predictions
        labels = self._objective.for_metrics(labels)
        try:
            if not hasattr(metric, "compute"):
                return _flattened(self.name, metric(predictions, labels), classes)
            metric.reset()
            metric.update(predictions, labels)
            return _flattened(self.name, metric.compute(), classes)
        except Exception as error:
            shapes = f"predictions of shape {tuple(predictions.shape)} and labels of shape {tuple(labels.shape)}"
            raise UserError(f"{self.key} fails on {shapes}: {error}") from error


def _flattened(name: str, value: Any, classes: Sequence[str]) -> dict[str, float]:
    """Return a metric's value as numbers by tag, such as `auroc/cat`."""
    if not isinstance(value, Mapping):
        array = np.asarray(torch.as_tensor(value, dtype=torch.float64)) if not isinstance(value, tuple) else None
        if array is None or (array.size > 1 and array.shape != (len(classes),)):
            raise ValueError("it must give a number, one for each class, or a dict of those")
        if array.size == 1:
            return {name: array.item()}
        value = dict(zip(classes, array, strict=True))
    return {
        tag: each for key, part in value.items() for tag, each in _flattened(f"{name}/{key}", part, classes).items()
    }


def build_metrics(configs: Mapping[str, Component | None], objective: Objective, num_classes: int) -> list[Metric]:
    for name in configs:
        if name in (*objective.scores, *objective.summary(None), "loss", *RESERVED) or "/" in name:
            raise UserError(f"metrics.{name}: that name is taken. Choose another, such as metrics.my_{name}.")
    return [Metric(name, config, num_classes, objective) for name, config in configs.items() if config]


def known_scores(objective: Objective, metrics: Sequence[Metric]) -> dict[str, Score]:
    return {**objective.scores, "loss": LOSS, **{metric.name: metric.score for metric in metrics}}


def monitored(name: str, scores: Mapping[str, Score]) -> Score:
    """Return the score that `train.monitor` names. `auroc/cat`, a metric's value, goes the way that `auroc` does."""
    if not (score := scores.get(owner := name.partition("/")[0])):
        raise UserError(
            f"train.monitor={name}: must be one of {listed(scores, 20)}.{did_you_mean(name, scores)} "
            "Your own are added under metrics."
        )
    if score.higher_is_better is None:
        raise UserError(
            f"train.monitor={name}: that metric does not say which way is better. "
            f"Add +metrics.{owner}.higher_is_better=true, or false."
        )
    return score
