"""Solves a last layer: in closed form where least squares can stand in for the loss, or else by L-BFGS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config import Config
from trainer.datasets import Split
from trainer.datasets.base import Indices
from trainer.datasets.holdout import deal_folds
from trainer.features.components import Components, Solution
from trainer.features.lbfgs import CURVATURE, solve_iteratively
from trainer.features.ridge import LARGEST_GROUP, as_class_logits, as_label_logits, solve_ridge, with_class_shares_kept
from trainer.models.kernel_head import FourierHead, standardization
from trainer.objectives.classification import Classification
from trainer.objectives.criterion import Criterion
from trainer.objectives.multilabel import Multilabel
from trainer.objectives.regression import Regression

PENALTIES = (1e5, 3e4, 1e4, 3e3, 1e3, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
UNTESTED_PENALTY, MOST_PENALTY = 10.0, 1e6  # when nothing can be held out, and that a user may ask for
STEPS = len(PENALTIES) + 2  # of progress, at most
FOLDS, MOST_CROSS_VALIDATED = 5, 10_000
CHUNK = 32  # samples, whose random features stay in the CPU's caches
DIRECTION_SCALE = 0.03  # makes a direction about as long as standardized features, so that like penalties suit both
WILD = 3  # times the Huber loss's delta: an error that least squares would follow too far
# The losses for which least squares can stand in, with their objectives.
SQUARED = {
    (Classification, "trainer.models.losses.cross_entropy"),
    (Multilabel, "trainer.models.losses.binary_cross_entropy"),
    (Regression, "trainer.models.losses.huber"),
    (Regression, "torch.nn.MSELoss"),
}


@dataclass(frozen=True)
class HeadSolver:
    """Solves one layer for samples that are each one view of a training image.

    All but the loss and L-BFGS runs on the host, which has `eigh`.
    """

    config: Config
    criterion: Criterion
    split: Split
    ids: Indices  # of each sample
    labels: Tensor  # of each sample, on the loss's device
    advance: Callable[[int], None]

    def solve(self, layer: nn.Linear, inputs: Tensor) -> Solution:
        if isinstance(layer, FourierHead):
            expanded = (layer.expand(rows.to(self.labels.device)).cpu() for rows in inputs.split(CHUNK))
            components = Components(torch.cat(list(expanded)), DIRECTION_SCALE)
        else:
            components = Components(inputs, standardization(inputs)[1])
        self.advance(1)
        if isinstance(layer, FourierHead) and (solution := self._in_closed_form(components, layer.out_features)):
            return solution
        folds = self._folds(MOST_CROSS_VALIDATED)
        penalties, folds = self._penalties(folds), folds.to(self.labels.device)
        return solve_iteratively(components, layer.out_features, self._loss, folds, penalties, self.advance)

    def _in_closed_form(self, components: Components, width: int) -> Solution | None:
        """Solve by ridge regression, or return None for a loss, labels or groups that it cannot take."""
        objective, labels = self.criterion.objective, self.labels.cpu()
        groups = self.ids if self.split.groups is None else self.split.groups[self.ids]
        if (type(objective), self.criterion.name) not in SQUARED or labels.isnan().any():
            return None
        if np.unique(groups, return_counts=True)[1].max() > LARGEST_GROUP:
            return None
        folds = self._folds(len(self.split))

        def ridge(targets: Tensor, curvature: float) -> Solution:
            held_out, penalties = (folds >= 0).nonzero()[:, 0], self._penalties(folds)
            return solve_ridge(components, targets.float(), groups, held_out, penalties, curvature, self.advance)

        if isinstance(objective, Multilabel):
            return as_label_logits(ridge(labels, CURVATURE), self._loss)
        if isinstance(objective, Regression):
            _, targets = objective.for_loss(torch.zeros(labels.shape), labels)
            solution, delta = ridge(targets, 1.0), self.config.loss.arguments.get("delta", np.inf)
            return None if ((solution.outputs - targets[solution.held_out]).abs() > WILD * delta).any() else solution
        # Weighing a class multiplies its odds. As weights of the samples it would do little, since all can be fitted.
        class_weights = getattr(self.criterion.bare, "weights", torch.ones(width)).cpu()
        one_hot = torch.zeros((len(labels), width)).scatter_(1, labels[:, None], 1)
        solution = with_class_shares_kept(ridge(one_hot, CURVATURE), one_hot, groups)
        return as_class_logits(solution, self._loss, class_weights.clamp(min=1e-30).log())

    def _loss(self, outputs: Tensor, positions: Tensor) -> Tensor:
        device = self.labels.device
        return self.criterion.loss(outputs.to(device), self.labels[positions.to(device)]).to(outputs.device)

    def _penalties(self, folds: Tensor) -> Sequence[float]:
        if isinstance(given := self.config.train.head_penalty, float):
            return [given]
        return PENALTIES if (folds >= 0).any() else [UNTESTED_PENALTY]

    def _folds(self, most: int) -> Tensor:
        """Return each sample's fold, as `solve_iteratively` takes them, with `most` images in cross-validation."""
        split = self.split
        dealt = deal_folds(split, FOLDS, self.config.dataset.split_seed, stable=True)
        if split.strata is None:  # a class that is in one fold alone cannot be judged without it
            strata = split.chosen_strata
            dealt[np.bincount(np.unique(np.column_stack([strata, dealt]), axis=0)[:, 0])[strata] < 2] = -1
        dealt[np.random.default_rng(0).permutation(len(dealt))[most:]] = -2
        folds = np.full(len(split.labels), -2)
        folds[split.rows] = dealt if len(np.unique(dealt[dealt >= 0])) > 1 else -1
        return torch.from_numpy(folds[self.ids])
