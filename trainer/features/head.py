"""train.head_penalty: solves a model's last layer before the first step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config import Config
from trainer.console import progress_bar
from trainer.datasets import Data
from trainer.datasets.base import Digests, Indices
from trainer.engine.evaluation import Evaluator
from trainer.engine.learner import Learner
from trainer.engine.progress import Tally
from trainer.errors import UserError
from trainer.features.components import Solution
from trainer.features.familiarity import State, fit_familiarity
from trainer.features.feature_pass import has_fixed_views
from trainer.features.head_solver import CHUNK, STEPS, HeadSolver
from trainer.features.last_layer import record_calls
from trainer.features.table import batch_by_batch, compute_table, count_views, refuse_non_finite
from trainer.loading.loader import Loader
from trainer.models.kernel_head import FourierHead
from trainer.objectives import Evaluation
from trainer.reporting.log import log
from trainer.reporting.text import counted
from trainer.strategies.replica import Replica


@dataclass(frozen=True)
class HeadFitter:
    """Solves a run's last layer on the training images. Every rank calls each method."""

    config: Config
    data: Data
    learner: Learner
    loader: Loader  # of the training images
    taught: Digests | None  # the images that the layers before it were trained on

    def __post_init__(self) -> None:
        criterion = self.learner.criterion
        has_parameters = bool(list(criterion.module.parameters()))
        if self.loader.order.with_partner:
            self._refuse("cannot learn from mixed images. Leave MixUp and CutMix out")
        if self.config.loader.balanced:
            self._refuse("sees each image once. Use loss.class_weights=balanced in place of loader.balanced")
        if self.config.distill.teacher or criterion.extras or has_parameters:
            self._refuse("needs a loss of the logits and the labels alone. Choose another, and no distill.teacher")
        if not self._candidates():
            self._refuse("needs a model that ends in a Linear layer that trains. Choose another")

    @property
    def is_all_that_trains(self) -> bool:
        """Whether steps could add nothing, as only the head trains and the views are fixed."""
        trained = {each for each in self.learner.model.parameters() if each.requires_grad}
        return trained == set(self._candidates()[-1].parameters()) and has_fixed_views(self.config, self.loader)

    def fit(self, loader: Loader, evaluator: Evaluator) -> tuple[float, Tally, Evaluation | None, State | None]:
        """Set the head's weights, and return the penalty, the training and out-of-fold results, and what is familiar.

        `loader` gives each training image once in a pass.
        """
        learner, split, layer = self.learner, self.data.train, self._candidates()[-1]
        ids, device = np.tile(np.sort(split.rows), count_views(loader)), learner.strategy.device
        labels = torch.from_numpy(split.labels[ids]).to(device)
        with progress_bar("Solving the head", count_views(loader) * len(loader) + STEPS) as advance:
            inputs = self._inputs(loader, layer, lambda _: advance(1))
            if isinstance(layer, FourierHead):
                layer.standardize_like(inputs)
            solver = HeadSolver(self.config, learner.criterion, split, ids, labels, advance)
            solution = learner.strategy.from_main(lambda: solver.solve(layer, inputs))
        with torch.no_grad():
            layer.weight.copy_(solution.weight)
            layer.bias.copy_(solution.bias)
            if learner.average:
                learner.average.module.load_state_dict(learner.model.state_dict())
            outputs = torch.cat([layer(rows.to(device)) for rows in inputs.split(CHUNK)])
            score = float(evaluator.objective.headline_sum(outputs, labels))
            tally = Tally(float(learner.criterion.loss(outputs, labels)) * len(ids), score, len(ids))
        held_out, familiarity = self._out_of_fold(solution, ids, evaluator), None
        if held_out and self.is_all_that_trains:
            groups = ids if split.groups is None else split.groups[ids]
            familiarity = fit_familiarity(inputs, groups, solution.held_out, solution.outputs, evaluator.objective)
        return solution.penalty, tally, held_out, familiarity

    def _out_of_fold(self, solution: Solution, ids: Indices, evaluator: Evaluator) -> Evaluation | None:
        """Calibrate the objective on the held-out outputs and score them, unless there are none to be believed."""
        split, objective, ids = self.data.train, evaluator.objective, ids[solution.held_out.numpy()]
        if not len(ids):
            return None
        if count := split.among(self.taught).sum():
            log.info(
                f"The weights of train.init_from were trained on {counted(count, 'training image')}, which would "
                "flatter the folds. They choose only the penalty."
            )
            return None
        labels = torch.from_numpy(split.labels[ids])
        if self.config.train.calibrate:
            evaluator.calibrate(solution.outputs, labels)
        kept = objective.keep(objective.calibrated(solution.outputs), labels)
        evaluation = Evaluation(self.data.classes, ids, {name: column.numpy() for name, column in kept.items()})
        evaluation.scores.update({name: float(value) for name, value in objective.score(evaluation).items()})
        return evaluation.within(split)

    def _inputs(self, loader: Loader, layer: nn.Linear, advance: Callable[[int], None]) -> Tensor:
        """Return what the layer is given for each view of each image."""
        learner = self.learner
        forward = Replica(learner.taking_features(learner.model), learner.strategy.precision).eval()

        def given(inputs: Tensor) -> Tensor:
            logits, calls = record_calls(forward, inputs, [layer])
            if not calls or not torch.equal(calls[-1].output.float().nan_to_num(), logits.nan_to_num()):
                self._refuse("needs a model whose logits come straight from its last Linear layer. Choose another")
            return calls[-1].embeddings

        table = compute_table([loader], batch_by_batch(given), learner.strategy, advance)
        refuse_non_finite(table)
        return table

    def _candidates(self) -> list[nn.Linear]:
        layers = (each for each in self.learner.model.modules() if isinstance(each, nn.Linear))
        fitting = (each for each in layers if each.out_features == len(self.data.classes) and each.bias is not None)
        return [each for each in fitting if each.weight.requires_grad]

    def _refuse(self, why: str) -> None:
        raise UserError(f"train.head_penalty solves the last layer outright, which {why}, or set it to null.")
