"""The learner of a model whose backbone is frozen."""

from typing import Any

from torch import nn

from trainer.engine.learner import Learner
from trainer.features.model_split import ModelSplit


class SplitLearner(Learner):
    """A learner that takes batches of the backbone's features as well as of images."""

    def __init__(self, model_split: ModelSplit, *parts: Any) -> None:
        self.model_split = model_split
        super().__init__(*parts)

    def taking_features(self, model: nn.Module) -> nn.Module:
        return self.model_split.with_shortcut(model)
