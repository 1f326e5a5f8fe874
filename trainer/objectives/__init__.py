"""What is learnt. An objective owns all that depends on the form of the labels."""

from trainer.config import Component, build
from trainer.datasets.labels import Labelling
from trainer.errors import UserError
from trainer.objectives.base import Evaluation, Objective, Score

__all__ = ["Evaluation", "Labelling", "Objective", "Score", "build_objective"]


def build_objective(config: Component) -> Objective:
    if not isinstance(objective := build(config, "objective"), Objective):
        raise UserError(f"objective._target_={config.target} must give a trainer.objectives.Objective.")
    return objective
