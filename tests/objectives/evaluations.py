"""Evaluations of a classifier, from made-up answers or from a model."""

import numpy as np
from torch import nn

from trainer.engine.evaluation import Evaluator
from trainer.objectives import Evaluation
from trainer.objectives.classification import Classification
from trainer.objectives.criterion import Criterion


def made_up(classes, labels, predicted):
    labels, predicted = np.array(labels), np.array(predicted)
    columns = {
        "labels": labels,
        "predicted": predicted,
        "confidence": np.ones(len(labels)),
        "label_rank": labels != predicted,
    }
    evaluation = Evaluation(classes, np.arange(len(labels)), columns)
    evaluation.scores.update(Classification().score(evaluation), loss=1.0)
    return evaluation


def evaluated(model, loader, strategy):
    """For ten classes."""
    criterion = Criterion(nn.CrossEntropyLoss(), "loss", Classification())
    evaluator = Evaluator(criterion.objective, criterion, [], list("0123456789"), strategy)
    return evaluator.evaluate(model, loader)
