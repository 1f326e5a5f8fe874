"""The counts behind the precision-recall curves."""

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from trainer.objectives import Evaluation
from trainer.objectives.classification import Classification
from trainer.objectives.curves import STEPS
from trainer.objectives.multilabel import Multilabel


def curves_of(objective, outputs, labels):
    columns = {name: each.numpy() for name, each in objective.keep(outputs, labels).items()}
    return objective.curves(Evaluation(list(map(str, range(outputs.shape[1]))), np.arange(len(labels)), columns))


def assert_as_scikit_learn(curves, label, truth, probabilities):
    for step in range(STEPS + 1):
        (_, false), (_, true) = confusion_matrix(truth, probabilities.double() >= step / STEPS, labels=[0, 1])
        assert (curves.true[label, step], curves.false[label, step]) == (true, false)


@pytest.mark.parametrize("classes", [2, 3 * STEPS])
def test_a_class_stands_against_all_others_even_where_only_the_likeliest_are_kept(classes):
    outputs, labels = torch.randn(400, classes) * 3 * torch.rand(400, 1), torch.randint(2, (400,))
    outputs[0, 0], outputs[1] = 1000, 0  # certainty, and a tie
    assert_as_scikit_learn(curves_of(Classification(), outputs, labels), 0, labels == 0, outputs.softmax(1)[:, 0])


def test_unknown_labels_play_no_part():
    outputs, labels = torch.randn(200, 3) * 3, torch.tensor([0, 1, torch.nan])[torch.randint(3, (200, 3))]
    known = ~labels[:, 2].isnan()
    assert_as_scikit_learn(curves_of(Multilabel(), outputs, labels), 2, labels[known, 2], outputs.sigmoid()[known, 2])


def test_the_weakest_classes_come_first_and_absent_ones_have_no_curve():
    labels = torch.tensor([[1.0, 0, 1, 1], [0, 0, 0, 0]]).repeat(5, 1)
    curves = curves_of(
        Multilabel(), (2 * labels - 1) * torch.tensor([3, 3, -3, 0]) + torch.tensor([0, 0, 0, 1]), labels
    )
    assert sorted(curves.weakest(2)) == [2, 3] and curves.weakest(10)[2:] == [0]


def test_outputs_that_are_not_numbers_reach_only_the_threshold_0():
    curves = curves_of(Classification(), torch.full((3, 2), torch.nan), torch.tensor([0, 1, 1]))
    assert curves.true.sum(1).tolist() == [1, 2]
