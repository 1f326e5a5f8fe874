"""What a run's model gets wrong on one split, and why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.audit.heat import heat_map, traced
from trainer.datasets import Split
from trainer.datasets.base import Indices
from trainer.inference.forward import prepared
from trainer.inference.graph_parts import Graph
from trainer.inference.opening import Trained
from trainer.models.build import logits_of
from trainer.models.tta import with_views
from trainer.objectives import Evaluation
from trainer.objectives.classification import Classification
from trainer.objectives.classification.results import ClassResults

WORST = 18
EXPLAINED = 72  # with those that stand for the cells of the confusion matrix


@dataclass(frozen=True)
class Mistake:
    image: int  # in the catalogue
    answers: list[tuple[str, str]]  # what the model said, under headings
    seen: Tensor  # its input
    heat: Tensor | None


@dataclass(frozen=True)
class Review:
    split: str
    evaluation: Evaluation
    images: Indices  # the catalogue's number for each of its samples
    results: ClassResults | None  # if the labels are classes
    mistakes: list[Mistake]  # the worst first


def review(trained: Trained, name: str, split: Split, evaluation: Evaluation, images: Indices) -> Review:
    results = ClassResults.of(evaluation) if isinstance(trained.objective, Classification) else None
    errors = _errors(trained, evaluation)
    gravity = np.nan_to_num(results.confidence * ~results.is_right) if results else np.abs(errors).max(1, initial=0)
    wrong = np.argsort(-gravity, kind="stable")[: np.count_nonzero(gravity > 0)]
    worst = wrong[:WORST].tolist()
    if results:
        cells = results.labels[wrong] * results.num_classes + results.predicted[wrong]
        worst = list(dict.fromkeys(worst + wrong[in_turn(cells)].tolist()))[:EXPLAINED]
    rows = trained.objective.rows(evaluation) if worst and not results else {}
    mistakes, is_traceable = [], not isinstance(trained.model, Graph)
    with trained.on_one_device() as strategy:
        inputs = prepared(trained, split.images, None, evaluation.ids[worst].tolist())
        for at, (_, seen) in zip(worst, inputs, strict=True):
            image = seen.to(strategy.device)
            outputs, layers = traced(trained.model, image) if is_traceable else (None, [])
            if results:
                said, label = int(results.predicted[at]), int(results.labels[at])
                direction = {said: 1.0, label: -1.0}
                answers = _ranked(trained, image, outputs, said, float(results.confidence[at]))
            else:
                output = int(np.abs(errors[at]).argmax())
                direction = {output: float(np.sign(errors[at, output]))}
                answers = _predicted(rows, at)
            heat = None
            if outputs is not None and layers:
                score = torch.stack([outputs[at] * sign for at, sign in direction.items()]).sum()
                heat = heat_map(score, layers, (seen.shape[1], seen.shape[2]))
            mistakes.append(Mistake(int(images[at]), answers, seen, heat))
    return Review(name, evaluation, images, results, mistakes)


def in_turn(kinds: Indices) -> Indices:
    """Return positions: of the first of each kind, then of the second of each, and so on."""
    order = np.argsort(kinds, kind="stable")
    turns = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return order[np.lexsort((order, turns))]


def _errors(trained: Trained, evaluation: Evaluation) -> NDArray[Any]:
    """Return samples × outputs, for labels with a number for each output. A right or unknown answer has 0."""
    labels, said = (evaluation.columns.get(name) for name in ("labels", "predictions"))
    if labels is None or said is None or labels.shape != said.shape or said.ndim != 2:
        return np.zeros((evaluation.samples, 0))
    fitted = trained.objective.fitted
    errors = np.nan_to_num((said - labels) / fitted.get("std", 1))
    if trained.objective.loss_kind == "multilabel":
        errors *= (said >= fitted.get("thresholds", 0.5)) != (labels >= 0.5)
    return errors


def _predicted(rows: dict[str, list[Any]], at: int) -> list[tuple[str, str]]:
    said = {title.removeprefix("predicted"): rows[title][at] for title in rows if title.startswith("predicted")}
    return [
        (f"Said {name[1:]}", f"{value:.4g}" if isinstance(value, float | np.floating) else str(value) or "no label")
        for name, value in said.items()
    ]


@torch.no_grad()
def _ranked(
    trained: Trained, image: Tensor, outputs: Tensor | None, said: int, confidence: float
) -> list[tuple[str, str]]:
    if outputs is None or trained.config.tta != "none":
        outputs = logits_of(with_views(trained.model, trained.config.tta)(image[None]))[0]
    chances = trained.objective.predictions(trained.objective.calibrated(outputs[None].float()))[0].clone()
    chances[said] = -1
    second, classes = int(chances.argmax()), trained.classes
    return [("Said", f"{classes[said]}, {confidence:.1%}"), ("Runner-up", f"{classes[second]}, {chances[second]:.1%}")]
