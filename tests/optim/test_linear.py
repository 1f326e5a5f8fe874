import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from trainer.models.kernel_head import KernelHead
from trainer.optim.linear import KERNEL_VARIANCE, solve


def problem(samples, width, signal):
    labels = torch.arange(samples) % 3
    features = torch.randn(samples, width) + signal * torch.randn(3, width)[labels]
    features = (features - features.mean(0)) / features.std(0, correction=0)
    return features, labels, lambda outputs, positions: torch.nn.functional.cross_entropy(outputs, labels[positions])


@pytest.mark.parametrize("shape", [(150, 20), (45, 200)])
def test_weights_and_held_out_outputs_are_scikit_learns(shape):
    features, labels, loss = problem(*shape, signal=0.3)
    folds = torch.arange(len(labels)) // 3 % 5
    found = solve(3 * features + 7, 3, loss, folds, 10.0)
    oracle, scaled = LogisticRegression(C=0.1, tol=1e-8, max_iter=1000), features.numpy() / 1.05
    own = ((3 * features + 7) @ found.weight.T + found.bias).softmax(1)
    np.testing.assert_allclose(own, oracle.fit(scaled, labels).predict_proba(scaled), atol=5e-3)
    held_out = cross_val_predict(oracle, scaled, labels, cv=PredefinedSplit(folds.numpy()), method="predict_proba")
    np.testing.assert_allclose(found.outputs.softmax(1), held_out, atol=5e-3)


def test_noise_gets_a_strong_penalty_and_a_clear_signal_a_weak_one():
    folds = torch.arange(150) // 3 % 5
    (noise, _, noise_loss), (clear, _, clear_loss) = problem(150, 50, 0), problem(150, 50, 1)
    assert solve(noise, 3, noise_loss, folds, None).penalty >= 100
    assert solve(clear, 3, clear_loss, folds, None).penalty <= 1


def test_features_that_never_vary_give_the_shares_of_the_classes():
    labels = torch.tensor([0] * 15 + [1] * 5)
    found = solve(
        torch.ones(20, 4),
        2,
        lambda out, at: torch.nn.functional.cross_entropy(out, labels[at]),
        torch.arange(20) % 5,
        None,
    )
    assert (found.weight.sum(1) + found.bias).softmax(0).tolist() == pytest.approx([0.75, 0.25], abs=0.01)


def test_on_a_kernel_head_it_is_kernel_ridge_regression():
    features, new = torch.randn(60, 30), torch.randn(10, 30)
    targets = features[:, :1].square()
    head = KernelHead(30, 60, 1)
    kernel = head.place(features)

    def loss(outputs, positions):
        return (outputs - targets[positions]).square().mean() / 2

    found = solve(head.similarities(features), 1, loss, torch.full((60,), -1), 0.1 * KERNEL_VARIANCE, kernel)
    head.load_state_dict({"weight": found.weight, "bias": found.bias}, strict=False)
    # A large constant in the kernel stands for the free bias.
    oracle = KernelRidge(alpha=0.1, kernel="precomputed").fit(kernel.double().numpy() + 1e4, targets.numpy())
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        own = head(new)
    np.testing.assert_allclose(own, oracle.predict(head.similarities(new).double().numpy() + 1e4), atol=5e-3)
