"""An objective of your own: predict a number for each image, here how bright it is.

python examples/own_objective.py train.epochs=2
"""

import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
from torch import nn

import trainer
from trainer.objectives import Labelling, Objective, Score


class Numbers(Labelling):
    def plain(self, values, split):
        return [float(value) for value in values]

    def numbered(self, labels, names, warnings):
        """A name for the model's one output, and each split's labels in the shape of that output."""
        return ["value"], {split: np.array(values, np.float32)[:, None] for split, values in labels.items()}


class Regression(Objective):
    labelling = Numbers()
    scores: ClassVar = {"mae": Score("Mean error", higher_is_better=False)}

    def headline_sum(self, outputs, labels):
        return (outputs - labels).abs().sum()

    def score(self, evaluation):
        return {"mae": np.abs(evaluation.columns["predictions"] - evaluation.columns["labels"]).mean()}

    def answers(self, predictions, classes):
        return {"value": predictions[:, 0].tolist()}


def noisy_squares(count, seed):
    random = np.random.default_rng(seed)
    brightness = random.uniform(0, 1, count)
    images = 200 * brightness[:, None, None, None] + random.uniform(0, 55, (count, 16, 16, 3))
    return images.astype(np.uint8), brightness


SETTINGS = [
    *("dataset=given", "model=lenet", "loader.batch_size=32"),
    "objective._target_=own_objective.Regression",
    f"working_dir='{Path(__file__).parent}'",  # where that module is found, also when the run is loaded later
    "train.monitor=mae",
]


def main(overrides):
    config = trainer.compose([*SETTINGS, *overrides])
    return trainer.fit(config, train=noisy_squares(200, seed=0), test=noisy_squares(50, seed=1), loss=nn.MSELoss())


if __name__ == "__main__":
    main(sys.argv[1:])
