"""Scores a model on a split, counting each sample once however many ranks share the work."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainer.config.schema import Views
from trainer.datasets import Split
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.loading.order import Chunk
from trainer.models.build import logits_of
from trainer.models.tta import with_views
from trainer.objectives import Evaluation, Objective
from trainer.objectives.criterion import Criterion
from trainer.objectives.metrics import Metric
from trainer.strategies.single import Strategy

# The columns that the user's metrics are computed from.
FOR_METRICS = ("metrics: predictions", "metrics: labels")
# Those that stand in for all others until the objective is calibrated.
RAW = ("raw: outputs", "raw: labels")
MOST_CALIBRATED = 1 << 26  # samples × classes, as their outputs are held at once
TRIAL_SAMPLES = 64
FOLDS = 5

Columns = dict[str, NDArray[Any]]
Keep = Callable[[Tensor, Tensor], dict[str, Tensor]]


@dataclass(frozen=True)
class Evaluator:
    objective: Objective
    criterion: Criterion
    metrics: Sequence[Metric]
    classes: list[str]
    strategy: Strategy
    tta: Views = "none"

    @torch.no_grad()
    def evaluate(
        self,
        model: nn.Module,
        loader: Loader,
        after_batch: Callable[[], object] = lambda: None,
        *,
        calibrate: bool = False,
        keep_raw: bool = False,
    ) -> Evaluation:
        """Score the model on epoch 0 of the loader, so that even a random transform scores the same weights the same.

        With `calibrate`, the objective is calibrated on these samples before they are scored. `keep_raw` says that
        this was done before. Either prepares for `cross_fit`.
        """
        self.strategy.share(model.buffers())
        fits = self.objective.calibrates and loader.samples * len(self.classes) <= MOST_CALIBRATED
        keep_raw = fits and (calibrate or keep_raw)
        own = self._own_share(model, loader, after_batch, _raw if keep_raw else self._kept)
        loss_sums, shares = zip(*self.strategy.gather(own), strict=True)
        columns, raw = _joined(shares), None
        if keep_raw:
            raw = torch.from_numpy(columns.pop(RAW[0])), torch.from_numpy(columns.pop(RAW[1]))
            if calibrate:
                self.calibrate(*raw)
            columns |= {name: column.numpy() for name, column in self._kept(*raw).items()}
        return replace(self._scored(columns, sum(loss_sums) / loader.samples), raw=raw)

    def calibrate(self, outputs: Tensor, labels: Tensor) -> None:
        found = self.strategy.from_main(lambda: self.objective.calibrate(outputs, labels))
        self.objective.fitted = {**self.objective.fitted, **found}

    def cross_fit(self, evaluation: Evaluation, split: Split) -> Evaluation:
        """Add the evaluation in which each fold of the samples is calibrated on the others, if they fitted any."""
        evaluation = evaluation.within(split)
        if not evaluation.raw or evaluation.samples < 2:
            return evaluation
        (outputs, labels), ids, fitted = evaluation.raw, evaluation.ids, self.objective.fitted
        groups = split.groups[ids] if split.groups is not None and np.ptp(split.groups[ids]) else ids
        folds, shares = np.unique(groups, return_inverse=True)[1] % FOLDS, []
        for fold in np.unique(folds):
            held = folds == fold
            self.calibrate(outputs[~held], labels[~held])
            kept = self._kept(outputs[held], labels[held])
            shares.append({"ids": ids[held], **{name: column.numpy() for name, column in kept.items()}})
            self.objective.fitted = fitted
        return replace(evaluation, cross_fitted=self._scored(_joined(shares), evaluation.scores["loss"]).within(split))

    def check_metrics(self, split: Split) -> list[str]:
        """Try the metrics on made-up outputs for some of the labels, and return the names of all scores."""
        labels = torch.from_numpy(split.labels[split.rows[:: -(-len(split) // TRIAL_SAMPLES)]])
        outputs = torch.linspace(-1, 1, len(labels) * len(self.classes)).view(len(labels), -1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the classes that so few labels leave out
            found = [each.check(self.objective.predictions(outputs), labels, self.classes) for each in self.metrics]
        return [*self.objective.scores, "loss", *(name for names in found for name in names)]

    def _scored(self, columns: Columns, loss: float) -> Evaluation:
        for_metrics = [torch.from_numpy(columns.pop(name)) for name in FOR_METRICS if self.metrics]
        evaluation = Evaluation(self.classes, columns.pop("ids"), columns)
        scores = {name: float(value) for name, value in self.objective.score(evaluation).items()}  # not NumPy's
        evaluation.scores.update(scores, loss=loss)
        for metric in self.metrics:
            evaluation.scores.update(metric(for_metrics[0], for_metrics[1], self.classes))
        return evaluation

    def _own_share(
        self, model: nn.Module, loader: Loader, after_batch: Callable[[], object], keep: Keep
    ) -> tuple[float, Columns]:
        """Return the summed loss over this rank's samples, and the columns that `keep` gives for them."""
        forward = self.strategy.for_evaluation(model, whole=self.criterion.wants_output)
        self.criterion.module.eval()
        ids = loader.order.select(Chunk(0, range(len(loader)))).rows
        loss_sum, done = torch.zeros((), device=self.strategy.device), 0
        columns: dict[str, Tensor] = {}
        for batch in loader.read(0):
            if count := len(batch.ids):
                loss, logits = self._score_batch(forward, batch)
                kept = keep(logits, batch.labels)
                loss_sum += loss * count
                # Made whole at once, as small tensors between large ones would keep the heap from shrinking.
                columns = columns or {name: each.new_empty((len(ids), *each.shape[1:])) for name, each in kept.items()}
                for name, values in kept.items():
                    columns[name][done : done + count] = values
                done += count
            after_batch()
        return float(loss_sum), {"ids": ids, **{name: column.cpu().numpy() for name, column in columns.items()}}

    def _score_batch(self, forward: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        output = forward(batch.inputs) if self.criterion.wants_output or self.tta == "none" else None
        logits = logits_of(output) if self.tta == "none" else with_views(forward, self.tta)(batch.images)
        return self.criterion(logits, batch, output), logits

    def _kept(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        outputs = self.objective.calibrated(logits)
        kept = self.objective.keep(outputs, labels)
        if self.metrics:
            kept |= zip(FOR_METRICS, (self.objective.predictions(outputs), labels), strict=True)
        return kept


def _joined(shares: Sequence[Columns]) -> Columns:
    """Join the ranks' columns in the order of their ids. A rank without samples has only `ids`."""
    joined = {name: np.concatenate([share[name] for share in shares if name in share]) for name in shares[0]}
    ascending = np.argsort(joined["ids"], kind="stable")
    return {name: column[ascending] for name, column in joined.items()}


def _raw(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    return dict(zip(RAW, (logits, labels), strict=True))
