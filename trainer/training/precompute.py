"""What a run may do between building its model and its first step: compute features, and solve the head."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from trainer.datasets.base import Digests
from trainer.engine.checkpoints import Checkpoint
from trainer.engine.evaluation import Evaluator
from trainer.engine.milestones import Milestones
from trainer.engine.run import Run
from trainer.engine.timing import Lap, waits
from trainer.errors import UserError
from trainer.features.feature_pass import FeaturePass
from trainer.features.head import HeadFitter
from trainer.features.head_solver import MOST_PENALTY
from trainer.features.learner import SplitLearner
from trainer.features.loader import FeatureLoader
from trainer.features.packed import wants_int8
from trainer.loading.build import Consumer
from trainer.loading.loader import Loaders
from trainer.training.build_loaders import make_loader_in_order
from trainer.training.choosing import read_sample


class Precomputation:
    """Computes a run's features and solves its head, where it asks for those. Every rank calls each method."""

    def __init__(
        self,
        run: Run,
        loaders: Loaders,
        chosen: dict[str, Any],
        checkpoint: Checkpoint | None,
        taught: Digests | None,
    ) -> None:
        """Refuse what cannot work, and take the steps out of a run that needs none."""
        self._run, self._loaders, self._checkpoint = run, loaders, checkpoint
        solves = run.config.train.head_penalty
        self._head = HeadFitter(run.config, run.data, run.learner, loaders.train, taught) if solves else None
        if isinstance(solves, float) and solves > MOST_PENALTY and not checkpoint:
            raise UserError(
                f"train.head_penalty={solves:g} is so strong that the head would learn nothing. "
                f"Set it to auto, or to {MOST_PENALTY:,.0f} at most."
            )
        if self._head and self._head.is_all_that_trains:
            run.timeline.total_steps = 0
        fresh = {"chosen": chosen, "features": None, "cross_validation": None}
        # For the summary and the checkpoints.
        self.facts: dict[str, Any] = {key: (checkpoint or {}).get(key, value) for key, value in fresh.items()}
        self.familiarity = (checkpoint or {}).get("familiarity")  # for the checkpoints alone
        self.laps: list[Lap] = []

    def precompute(
        self, consumer: Consumer, evaluator: Evaluator, began: float, after_batch: Callable[[], None]
    ) -> Loaders:
        """Do the work, and return the loaders to go on with. The run's time limit counts from `began`."""
        run, loaders = self._run, self._loaders
        in_order = partial(make_loader_in_order, run.config, run.data.train, len(run.data.classes), consumer)
        if isinstance(learner := run.learner, SplitLearner):
            sample = partial(read_sample, run.config, run.data.train, len(run.data.classes), consumer)
            features = FeaturePass(
                run.config, run.data, learner, loaders, in_order, sample, consumer.channels_last, after_batch
            )
            loaders = self._compute_features(features, began)
        if self._head and not self._checkpoint:
            started, loader = time.perf_counter(), in_order()
            if isinstance(loaders.train, FeatureLoader):
                loader = FeatureLoader(loader, loaders.train.features)
            penalty, run.progress.epoch_tally, held_out, self.familiarity = self._head.fit(loader, evaluator)
            if held_out:  # which has each image in all its views
                self.facts["cross_validation"] = {**held_out.finite_scores, "samples": len(set(held_out.ids.tolist()))}
            if run.config.train.head_penalty == "auto":
                self.facts["chosen"] |= {"train.head_penalty": penalty}
            self.laps.append(("head", time.perf_counter() - started))
        return loaders

    def _compute_features(self, features: FeaturePass, began: float) -> Loaders:
        limit, started, deadline = self._run.config.train.time_limit, time.perf_counter(), math.inf
        if self._checkpoint:  # which decides, as features round differently from the whole model
            before = self.facts["features"] or {}
            names, int8 = before.get("splits", []), before.get("int8", False)
        else:
            int8 = wants_int8(self._run.config.train, len(self._run.data.train))
            names = features.suitable_splits(self._run.timeline.total_steps)
            if limit and not self._head:
                deadline = began + limit
        loaders, self.facts["features"] = features.run(names, deadline, int8=int8)
        waited = sum(waits(features.laps))
        self.laps += [("feature_wait", waited), ("features", time.perf_counter() - started - waited)]
        return loaders

    def validate(self, milestones: Milestones) -> None:
        """Validate a solved head as epoch 0, which training must then beat."""
        if self._head and not milestones.progress.losses:
            if features := self.facts["features"]:
                self._run.log({f"throughput/{name}": value for name, value in features["throughput"].items()})
            milestones.validate_start(calibrate=not self.facts["cross_validation"])
