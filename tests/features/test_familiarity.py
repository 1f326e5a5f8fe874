import numpy as np
import pytest
import torch

from trainer.features.familiarity import REJECTED, Familiarity, fit_familiarity
from trainer.objectives.classification import Classification
from trainer.objectives.regression import Regression

WIDTH = 400


def draw(count, seed, kind=0):
    """Embeddings that vary mostly along six directions, which depend on their kind."""
    directions = torch.randn((6, WIDTH), generator=torch.Generator().manual_seed(1000 + kind))
    random = torch.Generator().manual_seed(seed)
    return torch.randn((count, 6), generator=random) @ directions + 2 * torch.randn((count, WIDTH), generator=random)


def fit(embeddings, groups=None, logits=None, objective=None):
    count = len(embeddings)
    groups, logits = np.arange(count) if groups is None else groups, torch.zeros(count, 1) if logits is None else logits
    return fit_familiarity(embeddings, groups, torch.arange(count), logits, objective or Regression())


def kept(state, embeddings, logit=0.0):
    rows = torch.cat([torch.full((len(embeddings), 1), logit), embeddings], 1)
    return float((Familiarity(state)(rows)[:, -1] >= REJECTED).float().mean())


@pytest.mark.parametrize(("count", "copies"), [(60, 1), (600, 1), (100, 6)])
@pytest.mark.slow
def test_the_threshold_holds_for_new_images(count, copies):
    groups = np.tile(np.arange(count), copies)
    states = [fit(draw(count, seed)[groups], groups) for seed in range(6)]
    assert 0.94 < np.mean([kept(state, draw(2000, 99 + seed)) for seed, state in enumerate(states)]) < 0.99
    assert max(kept(state, draw(100, 99, kind=1)) for state in states) < 0.05


def test_only_a_classifiers_low_logits_count():
    logits = torch.randn((300, 1), generator=torch.Generator().manual_seed(0))
    assert kept(fit(draw(300, 0), logits=logits, objective=Classification()), draw(100, 1), -9.0) == 0
    assert kept(fit(draw(300, 0), logits=logits), draw(100, 1), -9.0) > 0.85


@pytest.mark.parametrize("copies", [1, 2, 10])
def test_an_image_unlike_the_others_is_not_kept_in_the_axes(copies):
    odd = 3 * draw(1, 0, kind=1)
    state = fit(torch.cat([draw(100, 0), odd.expand(copies, -1)]), np.arange(100 + copies).clip(max=100))
    direction = torch.nn.functional.normalize((odd - state["mean"]) / state["deviation"])
    assert state["axes"].shape[1] <= 6 and (direction @ state["axes"]).square().sum() < 0.3


def test_too_few_images_or_subjects_store_nothing():
    assert fit(draw(19, 0)) is None and fit(draw(90, 0), np.arange(90) % 3) is None


def test_fitting_neither_uses_nor_moves_the_global_generator():
    first = fit(draw(100, 0))
    before = torch.manual_seed(5).get_state()
    assert torch.equal(fit(draw(100, 0))["axes"], first["axes"]) and torch.equal(torch.get_rng_state(), before)
