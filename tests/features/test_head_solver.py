import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, PredefinedSplit, cross_val_predict
from torch import nn

import trainer
from trainer.datasets.base import ArrayImages, Split
from trainer.features import head_solver
from trainer.features.head_solver import DIRECTION_SCALE, HeadSolver
from trainer.models.kernel_head import FourierHead
from trainer.objectives import build_objective
from trainer.objectives.criterion import build_criterion

REGRESSION, MULTILABEL = "objective=regression", "objective=multilabel"
GOLDEN = [-0.3694, 0.6684, 0.2209, 0.0781, 0.2115, 0.65]


def clusters(samples, width, signal):
    labels = torch.arange(samples) % 3
    features = torch.randn(samples, width) + signal * torch.randn(3, width)[labels]
    return (features - features.mean(0)) / features.std(0, correction=0), labels


def solver(labels, *overrides, groups=None, views=1, loss=None):
    config = trainer.config.validate(trainer.compose(list(overrides)))
    objective, count = build_objective(config.objective), len(labels)
    objective.fitted = objective.prepare(labels)
    counts = labels.bincount().tolist() if labels.ndim == 1 else [1] * labels.shape[1]
    images = ArrayImages(np.arange(count, dtype=np.uint16).view(np.uint8).reshape(count, 2, 1, 1))
    strata = None if labels.ndim == 1 else np.zeros(count, np.int64)
    split, ids = Split(images, labels.numpy(), np.arange(count), groups, strata), np.tile(np.arange(count), views)
    criterion = build_criterion(config.loss, counts, loss, objective)
    return HeadSolver(config, criterion, split, ids, labels[ids], lambda _: None)


def solve(features, labels, *overrides, count=256, **others):
    """The solved head, which is a plain Linear for a `count` of None, and the solution."""
    width, outputs = features.shape[1], int(labels.max()) + 1 if labels.ndim == 1 else labels.shape[1]
    head = nn.Linear(width, outputs) if count is None else FourierHead(width, width // 2, count, outputs)
    if count is not None:
        head.standardize_like(features)
    found = solver(labels, *overrides, **others).solve(head, features)
    head.load_state_dict({"weight": found.weight, "bias": found.bias}, strict=False)
    return head.requires_grad_(False), found


@pytest.mark.parametrize("shape", [(150, 20), (45, 200)])
def test_a_linear_layer_and_its_held_out_outputs_are_scikit_learns(shape):
    features, labels = clusters(*shape, signal=0.3)
    head, found = solve(3 * features + 7, labels, "train.head_penalty=10", count=None)
    oracle, scaled = LogisticRegression(C=0.1, tol=1e-8, max_iter=1000), features.numpy() / 1.05
    own = head(3 * features + 7).softmax(1)
    np.testing.assert_allclose(own, oracle.fit(scaled, labels).predict_proba(scaled), atol=5e-3)
    folds = PredefinedSplit(solver(labels)._folds(len(labels)).numpy())
    held_out = cross_val_predict(oracle, scaled, labels, cv=folds, method="predict_proba")
    np.testing.assert_allclose(found.outputs.softmax(1), held_out, atol=5e-3)


@pytest.mark.parametrize(("samples", "count"), [(30, 256), (500, 8), (30, 0)])
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.slow
def test_the_closed_form_is_ridge_regression_refitted_without_each_group(samples, count, is_grouped):
    features, targets = torch.randn(2 * samples, 12), torch.randn(samples, 2)
    targets = (targets - targets.mean(0)) / targets.std(0, correction=0)
    groups = np.random.default_rng(0).integers(9, size=samples) if is_grouped or samples > 100 else None
    overrides = REGRESSION, "loss=l2", "train.head_penalty=30"
    head, found = solve(features, targets, *overrides, count=count, groups=groups, views=2)
    oracle, rows, both = Ridge(alpha=30), head.expand(features).double() / DIRECTION_SCALE, targets.repeat(2, 1)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose(head(features), oracle.fit(rows, both).predict(rows), atol=5e-3)
    together = np.tile(np.arange(samples) if groups is None else groups, 2)
    held_out = cross_val_predict(oracle, rows.numpy(), both.numpy(), groups=together, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(found.outputs, held_out, atol=5e-3)


def test_the_random_features_approach_the_kernel_and_never_change():
    head, features = FourierHead(256, 64, 16_384, 1), torch.randn(20, 256) + 2 * torch.randn(2, 256).repeat(10, 1)
    cosines = torch.cosine_similarity(features[:, None], features, dim=2)
    torch.testing.assert_close(
        head.expand(features) @ head.expand(features).T, cosines + cosines.cosh(), atol=0.1, rtol=0
    )
    # Stored weights rely on these, as no file holds the projection.
    assert FourierHead(8, 4, 6, 1).expand(torch.arange(8.0)[None])[0, 8:].tolist() == pytest.approx(GOLDEN, abs=1e-4)


@pytest.mark.parametrize("count", [None, 256])
def test_noise_gets_a_strong_penalty_and_a_clear_signal_a_weak_one(count):
    assert solve(*clusters(150, 50, 0), count=count)[1].penalty >= 100
    assert solve(*clusters(150, 50, 1), count=count)[1].penalty <= (30 if count else 1)


@pytest.mark.parametrize("count", [None, 256])
def test_features_that_never_vary_give_the_shares_of_the_classes(count):
    head, _ = solve(torch.ones(200, 4), torch.tensor([0] * 150 + [1] * 50), count=count)
    assert head(torch.ones(1, 4)).softmax(1)[0].tolist() == pytest.approx([0.75, 0.25], abs=0.02)


def test_class_weights_help_a_rare_class_and_smoothing_lowers_the_confidence():
    features, labels = clusters(900, 30, 0.5)
    kept = (labels > 0) | (torch.arange(900) < 30)

    def probabilities(*overrides):
        return solve(features[kept], labels[kept], *overrides)[0](features[~kept]).softmax(1)

    plain, balanced = probabilities(), probabilities("loss.class_weights=balanced")
    assert (balanced.argmax(1) == 0).float().mean() > (plain.argmax(1) == 0).float().mean() + 0.1
    assert (probabilities("loss.class_weights=[0,1,1]").argmax(1) > 0).all()
    assert probabilities("loss.label_smoothing=0.3").amax(1).mean() < plain.amax(1).mean() - 0.05


def test_labels_get_probabilities_that_match_their_shares():
    features = torch.randn(2600, 10)
    labels = (features[:, :2] + 0.5 * torch.randn(2600, 2) > torch.tensor([0, 1.8])).float()
    said = solve(features[:600], labels[:600], MULTILABEL)[0](features[600:]).sigmoid()
    torch.testing.assert_close(said.mean(0), labels[600:].mean(0), atol=0.04, rtol=0)
    assert nn.functional.binary_cross_entropy(said, labels[600:]) < 0.27


def test_a_loss_of_the_users_is_the_one_that_is_minimized():
    def pinball(outputs, targets):
        return torch.maximum(0.9 * (targets - outputs), 0.1 * (outputs - targets)).mean()

    features, targets = torch.randn(300, 4), torch.randn(300, 1)
    head, _ = solve(features, targets, REGRESSION, count=8, loss=pinball)
    assert ((targets - targets.mean()) / targets.std() < head(features)).float().mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("spoilt", [float("nan"), 60.0])
def test_unknown_and_wild_numbers_do_not_mislead(spoilt):
    features = torch.randn(300, 40)
    targets = features[:, :1].clone()
    targets[:4] = spoilt
    head, _ = solve(features, targets, REGRESSION, "loss.delta=0.1", count=0)
    assert torch.corrcoef(torch.stack([head(features)[:, 0], features[:, 0]]))[0, 1] > 0.97


def test_a_group_too_large_for_the_closed_form_is_still_held_out_whole(monkeypatch):
    monkeypatch.setattr(head_solver, "LARGEST_GROUP", 4)
    features, labels = clusters(60, 20, 0)
    _, found = solve(features.repeat(5, 1), labels.repeat(5), groups=np.tile(np.arange(60), 5))
    assert len(found.held_out) == 300 and (found.outputs.argmax(1) == labels.repeat(5)).float().mean() < 0.6
