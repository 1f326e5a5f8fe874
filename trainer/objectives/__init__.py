"""What is learnt. An objective owns all that depends on the form of the labels."""

from trainer.config import Component, Config, build
from trainer.datasets.labels import Labelling
from trainer.errors import UserError
from trainer.objectives.base import Evaluation, Objective, Score
from trainer.objectives.suitability import refuse_unsuited

__all__ = ["Evaluation", "Labelling", "Objective", "Score", "build_objective", "checked_objective"]


def build_objective(config: Component) -> Objective:
    if not isinstance(objective := build(config, "objective"), Objective):
        raise UserError(f"objective._target_={config.target} must give a trainer.objectives.Objective.")
    return objective


def checked_objective(config: Config) -> Objective:
    """The objective of a run that is about to train, unless its loss or another key cannot suit it."""
    objective = build_objective(config.objective)
    refuse_unsuited(objective, config, None)
    return objective
