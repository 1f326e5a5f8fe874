import numpy as np
import pytest
import torch

from trainer.labelling.chooser import DISCARDED, OPEN, SKIPPED, UNREAD, next_screen


def blobs(count, classes, spread, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(0, classes, count)
    features = np.eye(classes, 16)[truth] + random.normal(0, spread, (count, 16))
    return torch.from_numpy(features).float(), truth


def screen_of(features, labels, count=30):
    return next_screen(features, np.arange(len(labels)), labels, count)


def test_the_first_screen_spans_the_heap_with_like_photos_side_by_side():
    features, truth = blobs(600, 6, 0.03)
    places, suggested, _ = zip(*screen_of(features, np.full(600, OPEN)).photos, strict=True)
    assert len(set(places)) == 30 and set(suggested) == {OPEN}
    assert len(set(truth[list(places)])) == 6 and np.count_nonzero(np.diff(truth[list(places)])) == 5


def test_the_estimate_follows_the_heap_and_not_the_hard_photos_that_were_chosen():
    estimated, actual, on_chosen = [], [], []
    for seed in range(5):
        features, truth = blobs(2000, 4, 0.4, seed)
        labels = np.repeat([OPEN, UNREAD], 1000)
        for _ in range(10):
            places, said, _ = map(np.array, zip(*screen_of(features, labels).photos, strict=True))
            assert (labels[places] == OPEN).all()
            labels[places] = truth[places]
        on_chosen.append(np.mean(said == truth[places]))
        # The photos that are left are the easy ones, so the head is tried on a thousand new ones.
        rest = screen_of(features, np.select([labels == OPEN, labels == UNREAD], [UNREAD, OPEN], labels), 1000)
        estimated.append(rest.estimate.accuracy)
        actual.append(np.mean([said == truth[at] for at, said, _ in rest.photos]))
        assert 54 <= rest.estimate.samples < 120
    assert np.mean(estimated) == pytest.approx(np.mean(actual), abs=0.05)
    assert np.mean(on_chosen) < np.mean(actual) - 0.05


def test_labels_that_cannot_be_learnt_get_no_credit_for_having_been_seen():
    features, _ = blobs(300, 2, 1.0)
    estimate = screen_of(features, np.random.default_rng(1).integers(0, 2, 300)).estimate
    assert estimate.samples == 300 and estimate.low < 0.5 < estimate.high


def test_the_sample_ends_at_an_unread_photo_and_skipping_lowers_its_interval():
    features, truth = blobs(100, 2, 0.05)
    labels = np.where(np.arange(100) == 60, UNREAD, truth)
    discarding, skipping = (screen_of(features, np.r_[[each] * 20, labels[20:]]) for each in (DISCARDED, SKIPPED))
    assert (discarding.estimate.samples, discarding.photos) == (40, [])
    assert skipping.estimate.low < 0.6 < 0.9 < discarding.estimate.low


@pytest.mark.parametrize("labels", [[OPEN], [0], [0, 0, OPEN], [0, 2, OPEN, OPEN], [SKIPPED], [UNREAD, OPEN]])
def test_a_handful_of_identical_photos_is_all_shown(labels):
    shown = screen_of(torch.ones(len(labels), 8), labels := np.array(labels)).photos
    assert sorted(at for at, _, _ in shown) == np.flatnonzero(labels == OPEN).tolist()
    assert all(said in (OPEN, *labels) and 0 <= confidence <= 1 for _, said, confidence in shown)
