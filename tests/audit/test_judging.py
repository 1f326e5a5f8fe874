from collections import Counter
from itertools import product

import numpy as np
import pytest
import timm
import torch
from sklearn.kernel_ridge import KernelRidge
from torch import nn

from trainer.audit import held_out
from trainer.audit.heat import heat_map, traced
from trainer.audit.held_out import HeldOut, to_directions
from trainer.audit.labels import judge_classes, judge_numbers, judge_tags, verdicts_of
from trainer.audit.outliers import strangeness


def clusters(counts, spread=0.7):
    labels = np.repeat(np.arange(len(counts)), counts)
    return to_directions(torch.randn(len(counts), 40)[labels] + spread * torch.randn(len(labels), 40)), labels


def judged(judge, directions, labels, outputs):
    verdicts = verdicts_of(judge, HeldOut(directions, np.arange(len(labels))), labels, outputs, lambda _: None)
    return map(torch.Tensor.numpy, verdicts)


def test_the_closed_form_equals_fitting_without_each_group(monkeypatch):
    monkeypatch.setattr(held_out, "PENALTIES", (0.3,))
    (directions, _), targets = clusters([10, 10]), torch.randn(20, 2)
    groups = np.array([0, 0, 0, *range(3, 19), 5])
    weights = torch.rand(20) + 0.01
    kernel, mean = (directions @ directions.T - 1).exp().numpy(), weights @ targets / weights.sum()
    found = HeldOut(directions, groups).predict(targets, weights) - mean
    for group in np.unique(groups):
        others = groups != group
        model = KernelRidge(alpha=0.3, kernel="precomputed").fit(
            kernel[others][:, others], (targets - mean)[others], weights[others]
        )
        np.testing.assert_allclose(found[~others], model.predict(kernel[~others][:, others]), atol=5e-3)


@pytest.mark.parametrize("counts", [[100, 100], [60] * 5, [300, 300, 6, 2]])
def test_changed_labels_are_doubted_and_sound_ones_are_not_however_rare_their_class(counts):
    directions, true = clusters(counts)
    given = true.copy()
    given[:5], given[counts[0] : counts[0] + 5] = 1, 0
    doubt, suggested, is_sure = judged(judge_classes, directions, given, len(counts))
    assert ((doubt > 0.5) == (given != true)).all() and (is_sure == (given != true)).all()
    assert (suggested == true)[given != true].all()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "seeds"), [(15, 16), (60, 6)])
def test_sure_suggestions_seldom_change_the_true_label_of_a_hard_image(size, seeds):
    mended, broken, doubted = Counter(), Counter(), 0
    for seed, rate in product(range(seeds), (0, 0.15)):
        torch.manual_seed(seed)
        true, centres = np.arange(4 * size) % 4, torch.randn(4, 40)
        likeness = 0.65 * torch.rand(len(true), 1) ** 4  # to the next class, which one image in 16 resembles more
        features = centres[true].lerp(centres[(true + 1) % 4], likeness) + 1.2 * torch.randn(len(true), 40)
        given = np.where(torch.rand(len(true)) < rate, (true + torch.randint(1, 4, true.shape).numpy()) % 4, true)
        doubt, suggested, is_sure = judged(judge_classes, to_directions(features), given, 4)
        mended[rate] += (is_sure & (suggested == true)).sum()
        broken[rate] += (is_sure & (given == true)).sum()
        doubted += ((doubt > 0.5) & (given == true)).sum()
    assert broken[0] < 0.003 * seeds * len(true) and mended[0.15] > 10 * broken[0.15]
    assert doubted > 2 * broken.total()  # so the hard images did look wrong


def test_a_class_that_is_never_recognized_keeps_its_images():
    directions, true = clusters([200, 200])
    given = true.copy()
    given[:6] = 2  # in all that the features show, they are like the first class
    given[6:26] = 1
    _, _, is_sure = judged(judge_classes, directions, given, 3)
    assert np.flatnonzero(is_sure).tolist() == list(range(6, 26))


def test_only_the_wrong_tags_are_changed_unreviewed():
    directions, classes = clusters([60] * 4)
    true = np.stack([classes % 2, classes // 2, np.arange(240) % 3 == 2], 1).astype(np.float32)  # the last never shows
    given = true.copy()
    given[[0, 70], 0], given[130, 1] = 1 - true[[0, 70], 0], 0
    _, suggested, is_sure = judged(judge_tags, directions, given, 3)
    assert np.flatnonzero(is_sure).tolist() == [0, 70, 130] and (suggested == true)[is_sure].all()


@pytest.mark.parametrize("skew", [1, 2])
def test_the_long_tail_of_true_numbers_is_not_replaced_unreviewed(skew):
    directions, classes = clusters([100] * 4)
    prices = np.exp(classes / 4 + skew * torch.randn(400).numpy())[:, None].astype(np.float32)
    doubt, _, is_sure = judged(judge_numbers, directions, prices, 1)
    assert doubt.max() > 0.99 and not is_sure.any()


def test_features_that_say_nothing_raise_no_sure_suspects():
    labels = np.arange(400) % 4
    doubt, _, is_sure = judged(judge_classes, to_directions(torch.randn(400, 40)), labels, 4)
    assert doubt.max() < 0.5 and not is_sure.any()


def test_a_stray_is_not_hidden_by_its_own_copies():
    directions, _ = clusters([100, 100, 30], spread=0.4)
    directions[200:], groups = directions[200], np.minimum(np.arange(230), 200)
    doubts = strangeness(directions, groups)
    assert doubts[200:].min() > 0.5 and doubts[200:].min() > doubts[:200].max()


@pytest.mark.parametrize("name", ["convolutional", "test_vit"])
@pytest.mark.slow
def test_the_heat_is_where_the_evidence_is(name):
    def marked(count):
        images, labels = torch.randn(count, 3, 64, 64) / 4, torch.arange(count) % 2
        places = torch.randint(0, 4, (count, 2))
        for image, label, (row, column) in zip(images, labels, places * 16, strict=True):
            image[label, row : row + 16, column : column + 16] += 2
        return images, labels, places

    def hits(seed):
        torch.manual_seed(seed)
        if name == "convolutional":
            layers = nn.Conv2d(3, 8, 16, 16), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
            model, rate = nn.Sequential(*layers, nn.Linear(8, 2)), 2e-3
        else:
            model, rate = timm.create_model(name, num_classes=2, img_size=64, depth=2), 5e-4
        optimizer = torch.optim.Adam(model.parameters(), rate)
        for _ in range(40):
            images, labels, _ = marked(16)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        model.eval().requires_grad_(False)
        for image, label, (row, column) in zip(*marked(10), strict=True):
            outputs, seen = traced(model, image)
            yield heat_map(outputs[label] - outputs[1 - label], seen, (64, 64))[row, column] == 1

    # Of 60, where chance gives one in 16. One tiny transformer alone finds from 2 to 10 of its ten.
    assert sum(sum(hits(seed)) for seed in range(6)) >= (36 if name == "convolutional" else 24)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "grid"),
    [
        ("resnet18", (96, 160), (3, 5)),
        ("test_convnext", (96, 96), (3, 3)),
        ("test_efficientnet", (96, 96), (3, 3)),
        ("swin_tiny_patch4_window7_224", (224, 224), (7, 7)),
        ("test_vit", (160, 160), (10, 10)),
    ],
)
def test_the_map_has_the_layout_of_the_image(name, size, grid):
    outputs, seen = traced(timm.create_model(name, num_classes=2).eval(), torch.randn(3, *size))
    assert heat_map(outputs[0], seen, size).shape == grid


def test_a_model_without_a_layout_has_no_map():
    outputs, seen = traced(nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), torch.randn(3, 8, 8))
    assert heat_map(outputs[0], seen, (8, 8)) is None
