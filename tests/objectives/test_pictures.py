import numpy as np
import pytest
import torch
from torch import nn

from tests import running
from tests.objectives.evaluations import evaluated
from trainer.datasets import ArrayImages
from trainer.objectives import Evaluation, mistakes
from trainer.objectives.classification import pictures
from trainer.objectives.classification.results import ClassResults
from trainer.objectives.multilabel import Multilabel
from trainer.objectives.regression import Regression
from trainer.reporting import drawing
from trainer.strategies.single import Strategy


def evaluation_of(labels, predicted, confidence=None, classes=3, rows=None):
    labels, predicted = np.array(labels), np.array(predicted)
    confidence = np.array(confidence or [0.5] * len(labels), np.float32)
    rows = np.arange(len(labels)) if rows is None else np.array(rows)
    names = [chr(ord("a") + label) for label in range(classes)]
    return ClassResults(names, rows, labels, predicted, confidence, (labels != predicted).astype(np.int64))


def tile_colour(grid, column, side=drawing.TILE):
    middle = drawing.GAP + side // 2
    return grid.getpixel((middle + column * (side + drawing.GAP), middle))


def test_training_images_get_their_own_colours_back():
    mean, std = np.float32([0.5, 0.4, 0.3]), np.float32([0.2, 0.3, 0.4])
    images = (np.full((2, 8, 8, 3), [200, 100, 50], np.float32) / 255 - mean) / std
    assert tile_colour(drawing.training_grid(images, ["a", "b"], mean, std), 1) == (200, 100, 50)


@pytest.mark.parametrize("shape", [(5, 5, 1), (5, 5, 2), (5, 5, 4), (1, 900, 3), (300, 2, 7)])
def test_any_shape_and_scale_can_be_drawn(shape):
    images = np.stack([np.full(shape, -40, np.float32), np.full(shape, 900, np.float32)])
    grid = drawing.training_grid(images, ["", "two\nlines"], np.float32([0, 0, 0]), np.float32(1))
    assert np.asarray(grid)[drawing.GAP : drawing.GAP + drawing.TILE].min() == 0


def test_mistakes_come_surest_first_with_their_own_images():
    images = ArrayImages(np.arange(0, 100, 10, dtype=np.uint8).reshape(10, 1, 1, 1))
    evaluation = evaluation_of([0, 1, 2, 0], [1, 1, 0, 2], [0.5, 0.99, 0.9, 0.7], rows=[2, 4, 6, 8])
    grid = pictures.mistakes_grid(evaluation, images)
    assert [tile_colour(grid, column, mistakes.TILE)[0] for column in range(3)] == [60, 80, 20]
    assert grid.info["legend"][1:3] == [("1", "image 6", "is c", "90% a"), ("2", "image 8", "is a", "70% c")]
    assert pictures.mistakes_grid(evaluation_of([0, 1], [0, 1]), images) is None


def legend(objective, name, labels, predictions):
    columns = {
        "labels": np.float32(labels),
        "predictions": np.float32(predictions),
        "said": np.float32(predictions) >= 0.5,
    }
    images = ArrayImages(np.zeros((9, 2, 2, 1), np.uint8), "{}.png".format)
    picture = objective.pictures(Evaluation(["a", "\U0010fffd"], np.array([3, 5, 8]), columns), images)[name]
    return [row[1:] for row in picture.info["legend"][1:]]


def test_the_worst_label_of_each_image_is_named_with_its_file():
    rows = legend(Multilabel(), "confident_mistakes", [[1, 0], [0, np.nan], [1, 0]], [[0.3, 0], [0, 1], [0.4, 0.9]])
    assert rows == [("8.png", "lacks \U0010fffd", "said 90%"), ("3.png", "has a", "said 30%")]


def test_errors_in_numbers_are_ranked_by_the_spread_of_their_target():
    objective = Regression()
    objective.fitted = {"std": [100, 1]}
    rows = legend(objective, "largest_errors", [[50, 1], [np.nan, 1], [0, 1]], [[0, 1], [7, 1], [10, 3]])
    assert rows == [("8.png", "is 1 (\U0010fffd)", "said 3"), ("3.png", "is 50 (a)", "said 0")]


def test_a_file_name_is_drawn_from_its_end_with_the_letters_that_can_be():
    assert drawing.drawable_end("1. ", "a\U0010fffd\n.png", 160) == "1. a?\\n.png"
    line = drawing.drawable_end("1. ", "/folder" * 50 + "/cat.png", 160)
    assert line.startswith("1. ...") and line.endswith("folder/cat.png") and drawing.text_mask(line, 999).width <= 160


def test_true_classes_are_the_rows_of_the_confusion_matrix():
    evaluation = evaluation_of([0, 0, 1], [1, 1, 1], classes=2)
    assert evaluation.confusion.tolist() == pictures.most_confused(evaluation)[1].tolist() == [[0, 2], [0, 1]]
    chart = pictures.confusion_chart(evaluation)
    near, far = (chart.width - drawing.GAP - cells * pictures.CELL + 1 for cells in (2, 1))
    assert chart.getpixel((far, near)) == tuple(pictures.DEEP_BLUE)
    assert chart.getpixel((near, far)) == (255, 255, 255)


def test_of_many_classes_the_most_confused_are_shown():
    evaluation = evaluation_of([*range(20_000), 777], [*range(20_000), 19_999], classes=20_000)
    shown, counts = pictures.most_confused(evaluation)
    assert (len(shown), shown[-2:].tolist(), counts[-2:, -2:].tolist()) == (30, [777, 19_999], [[1, 1], [0, 1]])


def test_a_name_that_no_font_can_draw_becomes_its_number():
    assert [drawing.drawable_name(["cat", "\U0010fffd"], label) for label in (0, 1)] == ["cat", "#1"]


def test_the_labels_rank_agrees_with_the_prediction_even_in_a_tie():
    class Constant(nn.Module):
        def forward(self, images):
            return torch.tensor([1.0, 5, 5, 0, 0, 0, 0, 0, 0, 3]).expand(len(images), -1)

    with running.loaders() as loaders:
        strategy = Strategy("cpu", torch.device("cpu"), "fp32")
        evaluation = ClassResults.of(evaluated(Constant(), loaders.test, strategy))
    assert evaluation.label_rank.tolist() == np.array([3, 0, 1, 4, 5, 6, 7, 8, 9, 2])[evaluation.labels].tolist()
    assert (evaluation.label_rank == 0).mean() == evaluation.accuracy
