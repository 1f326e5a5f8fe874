import pytest
import torch
from torch.nn import functional

import trainer
from tests.models.own_parts import checkpoint, fit_sides, sides_run
from tests.strategies.processes import posix_only, run
from trainer.config import validate
from trainer.errors import UserError
from trainer.loading.finishing import Batch
from trainer.objectives.classification import Classification
from trainer.objectives.criterion import build_criterion

OWN = "loss._target_=tests.models.own_parts."
COUNTS = [6, 3, 1]
LOGITS = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0] * 6 + [1] * 3 + [2])


def loss_of(*overrides, counts=COUNTS):
    criterion = build_criterion(validate(trainer.compose(overrides)).loss, counts, None, Classification())
    criterion.check(Batch(None, LABELS, None), LOGITS)
    return criterion.bare


def test_label_smoothing_is_torchs():
    expected = functional.cross_entropy(LOGITS, LABELS, label_smoothing=0.2)
    assert loss_of("loss.label_smoothing=0.2")(LOGITS, LABELS) == expected


def test_balanced_weights_give_the_mean_of_the_classes_losses():
    by_class = [functional.cross_entropy(LOGITS[index == LABELS], LABELS[index == LABELS]) for index in range(3)]
    torch.testing.assert_close(loss_of("loss.class_weights=balanced")(LOGITS, LABELS), sum(by_class) / 3)


def test_a_class_without_training_images_leaves_the_loss_finite():
    assert loss_of("loss.class_weights=balanced", counts=[6, 3, 0])(LOGITS, LABELS).isfinite()


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_soft_labels_weigh_as_the_hard_ones_that_they_mix(smoothing):
    loss = loss_of("loss.class_weights=[1,0,5]", f"loss.label_smoothing={smoothing}")
    others = LABELS.flip(0)
    soft = 0.7 * functional.one_hot(LABELS) + 0.3 * functional.one_hot(others)
    torch.testing.assert_close(loss(LOGITS, soft), 0.7 * loss(LOGITS, LABELS) + 0.3 * loss(LOGITS, others))


@posix_only
@pytest.mark.slow
def test_weighted_training_is_the_same_on_two_ranks_with_accumulation(tmp_path):
    common = ("model=mlp", "model.hidden=[]", "optimizer.lr=0.001", "train.epochs=1", "train.precision=fp32")
    fit_sides(tmp_path / "plain", *common)
    fit_sides(tmp_path / "one", *common, "loss.class_weights=balanced")
    divided = ("strategy=ddp", "loader.batch_size=8", "train.accumulate=2")
    run(2, sides_run(tmp_path / "two", *common, "loss.class_weights=balanced", *divided))
    plain, one, two = (checkpoint(tmp_path / name)["model"] for name in ("plain", "one", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-6)
    assert (one["1.weight"] - plain["1.weight"]).abs().max() > 1e-4


@pytest.mark.parametrize("target", ["Scaled", "scaled"])
def test_a_users_class_or_function_gets_its_arguments(target):
    loss = loss_of("loss=custom", OWN + target, "+loss.factor=3")
    assert loss(LOGITS, LABELS) == 3 * functional.cross_entropy(LOGITS, LABELS)


def test_a_users_function_gets_the_class_counts():
    expected = functional.cross_entropy(LOGITS + torch.tensor(COUNTS).log(), LABELS)
    assert loss_of("loss=custom", OWN + "adjusted")(LOGITS, LABELS) == expected


def test_a_users_loss_is_the_one_that_trains(tmp_path):
    summary = fit_sides(tmp_path, "loss=custom", OWN + "Scaled", "+loss.factor=0", "train.epochs=1")
    assert summary["test"]["loss"] == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss.class_weights=[1,2]"], "each of the 3 classes"),
        (["loss.class_weights=[0,0,0]"], "not all of them 0"),
        (["loss.class_weights=[1,-1,1]"], "at least 0"),
        (["loss.class_weights=balance"], "Did you mean balanced"),
        (["loss=custom", OWN + "unreduced"], "must return one number"),
        (["loss=custom", "loss._target_=torch.nn.BCEWithLogitsLoss"], "fails on logits"),
        (["loss=custom", "loss._target_=torch.nn.PReLU"], "fails on logits"),
    ],
)
def test_a_wrong_loss_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        loss_of(*overrides)
