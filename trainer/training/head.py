"""train.head_penalty: solves a model's last layer before the first step."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config import Config
from trainer.datasets import Data, Split
from trainer.datasets.base import Digests, Indices
from trainer.datasets.holdout import deal_folds
from trainer.engine.evaluation import Evaluator
from trainer.engine.learner import Learner
from trainer.engine.progress import Tally
from trainer.errors import RunError, UserError
from trainer.loading.build import Consumer
from trainer.loading.cached import FeatureLoader
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.models.build import logits_of
from trainer.models.kernel_head import KernelHead
from trainer.objectives import Evaluation
from trainer.optim.linear import Solution, solve
from trainer.reporting.log import log
from trainer.reporting.text import counted
from trainer.strategies.replica import Replica
from trainer.training.build_loaders import make_loader_in_order
from trainer.training.features import count_views, has_fixed_views

FOLDS = 5
MOST_CROSS_VALIDATED = 10_000


@dataclass(frozen=True)
class Head:
    """Every rank calls each method."""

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
        """And so, on views that are fixed, steps could add nothing."""
        trained = {each for each in self.learner.model.parameters() if each.requires_grad}
        return trained == set(self._candidates()[-1].parameters()) and has_fixed_views(self.config, self.loader)

    def fit(self, train: Loader, consumer: Consumer, evaluator: Evaluator) -> tuple[float, Tally, Evaluation | None]:
        """The penalty, the training results and the out-of-fold ones, on which the objective is calibrated."""
        learner, split, layer = self.learner, self.data.train, self._candidates()[-1]
        source = make_loader_in_order(self.config, split, len(self.data.classes), consumer)
        with closing(FeatureLoader(source, train.features) if isinstance(train, FeatureLoader) else source) as loader:
            shares = [pair for share in learner.strategy.gather(self._inputs(loader, layer)) for pair in share]
        ids, views = (np.concatenate([share[column] for share in shares]) for column in (0, 1))
        order = np.lexsort((ids, views))  # the same for any ranks
        ids, inputs = ids[order], torch.cat([share[2] for share in shares])[order].to(consumer.device)
        if not inputs.isfinite().all():
            raise RunError("The model gives NaN or infinite features. Check the images, or try train.precision=fp32.")
        labels = torch.from_numpy(split.labels[ids]).to(consumer.device)

        def loss(outputs: Tensor, positions: Tensor) -> Tensor:
            return learner.criterion.loss(outputs, labels[positions])

        def solved() -> Solution:
            folds = torch.from_numpy(_folds(split, self.config)[ids]).to(consumer.device)
            penalty = None if self.config.train.head_penalty == "auto" else self.config.train.head_penalty
            return solve(seen, layer.out_features, loss, folds, penalty, kernel)

        seen, kernel = inputs, None
        if isinstance(layer, KernelHead):
            kernel, seen = layer.place(inputs), layer.similarities(inputs)
        solution = learner.strategy.from_main(solved)
        with torch.no_grad():
            layer.weight.copy_(solution.weight)
            layer.bias.copy_(solution.bias)
            if learner.average:
                learner.average.module.load_state_dict(learner.model.state_dict())
            outputs = layer(inputs)
            score = float(evaluator.objective.headline_sum(outputs, labels))
            tally = Tally(float(learner.criterion.loss(outputs, labels)) * len(ids), score, len(ids))
        if not len(held_out := solution.held_out.numpy()):
            return solution.penalty, tally, None
        if count := split.among(self.taught).sum():
            log.info(
                f"The weights of train.init_from were trained on {counted(count, 'training image')}, which would "
                "flatter the folds. They choose only the penalty."
            )
            return solution.penalty, tally, None
        if self.config.train.calibrate:
            evaluator.calibrate(solution.outputs, labels.cpu()[held_out])
        objective, classes = evaluator.objective, self.data.classes
        kept = objective.keep(objective.calibrated(solution.outputs), labels.cpu()[held_out])
        evaluation = Evaluation(classes, ids[held_out], {name: column.numpy() for name, column in kept.items()})
        evaluation.scores.update({name: float(value) for name, value in objective.score(evaluation).items()})
        return solution.penalty, tally, evaluation

    @torch.no_grad()
    def _inputs(self, loader: Loader, layer: nn.Linear) -> list[tuple[Indices, Indices, Tensor]]:
        """For each of this rank's batches: its ids, its view, and what the layer is given."""
        forward, calls = Replica(self.learner.taking_features(self.learner.model), self.learner.strategy.precision), []

        def given(batch: Batch) -> Tensor:
            with layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output))):
                logits = logits_of(forward.eval()(batch.inputs))
            if not calls or not torch.equal(calls[-1][1].float().nan_to_num(), logits.nan_to_num()):
                self._refuse("needs a model whose logits come straight from its last Linear layer. Choose another")
            return calls.pop()[0].float().cpu()

        batches = ((view, batch) for view in range(count_views(loader)) for batch in loader.read(view))
        return [(batch.ids, np.full_like(batch.ids, view), given(batch)) for view, batch in batches if len(batch.ids)]

    def _candidates(self) -> list[nn.Linear]:
        layers = (each for each in self.learner.model.modules() if isinstance(each, nn.Linear))
        fitting = (each for each in layers if each.out_features == len(self.data.classes) and each.bias is not None)
        return [each for each in fitting if each.weight.requires_grad]

    def _refuse(self, why: str) -> None:
        raise UserError(f"train.head_penalty solves the last layer outright, which {why}, or set it to null.")


def _folds(split: Split, config: Config) -> Indices:
    """For each row of the split's images, as `solve` takes them."""
    dealt = deal_folds(split, FOLDS, config.dataset.split_seed, stable=True)
    if split.strata is None:  # a class that is in one fold alone cannot be judged without it
        strata = split.chosen_strata
        dealt[np.bincount(np.unique(np.column_stack([strata, dealt]), axis=0)[:, 0])[strata] < 2] = -1
    dealt[np.random.default_rng(0).permutation(len(dealt))[MOST_CROSS_VALIDATED:]] = -2
    folds = np.full(len(split.labels), -2)
    folds[split.rows] = dealt if len(np.unique(dealt[dealt >= 0])) > 1 else -1
    return folds
