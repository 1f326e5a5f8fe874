"""train.head_penalty: solves a model's last layer before the first step."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain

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
from trainer.errors import RunError, UserError
from trainer.features.feature_pass import count_views, has_fixed_views
from trainer.features.head_solver import CHUNK, STEPS, HeadSolver
from trainer.features.loader import FeatureLoader
from trainer.loading.build import Consumer
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader
from trainer.models.build import logits_of
from trainer.models.kernel_head import FourierHead
from trainer.objectives import Evaluation
from trainer.reporting.log import log
from trainer.reporting.text import counted
from trainer.strategies.replica import Replica
from trainer.training.build_loaders import make_loader_in_order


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
        loader = FeatureLoader(source, train.features) if isinstance(train, FeatureLoader) else source
        bar = progress_bar("Solving the head", count_views(loader) * len(loader) + STEPS)
        with bar if learner.strategy.is_main else nullcontext(lambda _: None) as advance:
            with closing(loader):
                ids, inputs = self._inputs(loader, layer, advance)
            labels = torch.from_numpy(split.labels[ids]).to(consumer.device)
            if isinstance(layer, FourierHead):
                layer.standardize_like(inputs)
            solver = HeadSolver(self.config, learner.criterion, split, ids, labels, advance)
            solution = learner.strategy.from_main(lambda: solver.solve(layer, inputs))
        with torch.no_grad():
            layer.weight.copy_(solution.weight)
            layer.bias.copy_(solution.bias)
            if learner.average:
                learner.average.module.load_state_dict(learner.model.state_dict())
            outputs = torch.cat([layer(rows.to(consumer.device)) for rows in inputs.split(CHUNK)])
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
    def _inputs(self, loader: Loader, layer: nn.Linear, advance: Callable[[int], None]) -> tuple[Indices, Tensor]:
        """Return the id of each view of an image and what the layer is given for it, in one order for any ranks."""
        forward, calls = Replica(self.learner.taking_features(self.learner.model), self.learner.strategy.precision), []

        def given(batch: Batch) -> Tensor:
            with layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output))):
                logits = logits_of(forward.eval()(batch.inputs))
            if not calls or not torch.equal(calls[-1][1].float().nan_to_num(), logits.nan_to_num()):
                self._refuse("needs a model whose logits come straight from its last Linear layer. Choose another")
            advance(1)
            return calls.pop()[0].float().cpu()

        batches = ((view, batch) for view in range(count_views(loader)) for batch in loader.read(view))
        own = [(batch.ids, np.full_like(batch.ids, view), given(batch)) for view, batch in batches if len(batch.ids)]
        ids, views, inputs = zip(*chain.from_iterable(self.learner.strategy.gather(own)), strict=True)
        if not all(each.isfinite().all() for each in inputs):
            raise RunError("The model gives NaN or infinite features. Check the images, or try train.precision=fp32.")
        order = np.lexsort((np.concatenate(ids), np.concatenate(views)))
        return np.concatenate(ids)[order], torch.cat(inputs)[order]

    def _candidates(self) -> list[nn.Linear]:
        layers = (each for each in self.learner.model.modules() if isinstance(each, nn.Linear))
        fitting = (each for each in layers if each.out_features == len(self.data.classes) and each.bias is not None)
        return [each for each in fitting if each.weight.requires_grad]

    def _refuse(self, why: str) -> None:
        raise UserError(f"train.head_penalty solves the last layer outright, which {why}, or set it to null.")
