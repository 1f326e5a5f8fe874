"""What a run may do between building its model and its first step: compute features, and solve the head."""

import time
from collections.abc import Callable
from typing import Any

from trainer.datasets.base import Digests
from trainer.engine.checkpoints import Checkpoint
from trainer.engine.evaluation import Evaluator
from trainer.engine.milestones import Milestones
from trainer.engine.run import Run
from trainer.engine.timing import Lap
from trainer.errors import UserError
from trainer.features.feature_pass import FeaturePass
from trainer.features.head import Head
from trainer.features.head_solver import MOST_PENALTY
from trainer.loading.build import Consumer
from trainer.loading.loader import Loaders


class Groundwork:
    """Every rank calls each method."""

    def __init__(
        self,
        run: Run,
        loaders: Loaders,
        chosen: dict[str, Any],
        checkpoint: Checkpoint | None,
        taught: Digests | None,
    ) -> None:
        """Refuses what cannot work, and takes the steps out of a run that needs none."""
        self._run, self._loaders, self._checkpoint = run, loaders, checkpoint
        solves = run.config.train.head_penalty
        self._head = Head(run.config, run.data, run.learner, loaders.train, taught) if solves else None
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
        self.laps: list[Lap] = []

    def lay(self, consumer: Consumer, evaluator: Evaluator, began: float, after_batch: Callable[[], None]) -> Loaders:
        run, loaders = self._run, self._loaders
        if division := run.learner.division:
            features = FeaturePass(run.config, run.data, run.learner, division, consumer, after_batch)
            loaders, self.facts["features"] = features.run(loaders, run.timeline.total_steps, self._checkpoint, began)
            self.laps += features.laps
        if self._head and not self._checkpoint:
            started = time.perf_counter()
            penalty, run.progress.epoch_tally, held_out = self._head.fit(loaders.train, consumer, evaluator)
            if held_out:  # which has each image in all its views
                self.facts["cross_validation"] = {**held_out.finite_scores, "samples": len(set(held_out.ids.tolist()))}
            if run.config.train.head_penalty == "auto":
                self.facts["chosen"] |= {"train.head_penalty": penalty}
            self.laps.append(("head", time.perf_counter() - started))
        return loaders

    def validate(self, milestones: Milestones) -> None:
        """A solved head is epoch 0, which training must then beat."""
        if self._head and not milestones.progress.losses:
            if features := self.facts["features"]:
                self._run.log({f"throughput/{name}": value for name, value in features["throughput"].items()})
            milestones.validate_start(calibrate=not self.facts["cross_validation"])
