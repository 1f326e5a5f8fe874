from dataclasses import replace

import numpy as np
import pytest

from trainer.datasets import ArrayImages, Data, Split
from trainer.datasets.holdout import hold_out


def data_with(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    images = ArrayImages(np.zeros((len(labels), 1, 1, 1), np.uint8))
    return Data([str(label) for label in range(len(sizes))], Split.whole(images, labels))


def counts(split, classes):
    return np.bincount(split.labels[split.rows], minlength=classes)


@pytest.mark.parametrize("seed", range(40))
def test_any_class_sizes_are_split_in_proportion(seed):
    random = np.random.default_rng(seed)
    sizes = np.append(random.choice([0, 1, 2, 3, 9, 50, 301], random.integers(1, 12)), 2)
    fraction = random.choice([0.001, 0.1, 0.25, 0.5, 0.99])
    whole = data_with(sizes)
    data = hold_out(whole, fraction, seed)
    assert data.val.images is data.train.images is whole.train.images
    assert sorted([*data.train.rows, *data.val.rows]) == list(range(sizes.sum()))
    assert len(data.val) > 0
    assert (counts(data.train, len(sizes))[sizes > 0] > 0).all()
    assert (abs(counts(data.val, len(sizes)) - sizes * fraction) <= 1).all()


def test_many_small_classes_still_give_the_share():
    assert len(hold_out(data_with([3] * 100), 0.1, 0).val) == 30


def test_a_rare_class_is_rounded_into_validation():
    assert counts(hold_out(data_with([97, 3]), 0.1, 0).val, 2).tolist() == [9, 1]


def test_only_chosen_rows_are_split():
    whole = data_with([20, 20])
    data = hold_out(replace(whole, train=replace(whole.train, rows=np.arange(10, 30))), 0.5, 0)
    assert sorted([*data.train.rows, *data.val.rows]) == list(range(10, 30))


def test_zero_and_an_existing_validation_split_hold_nothing_out():
    whole = data_with([10, 10])
    assert hold_out(whole, 0, 0).val is None
    data = hold_out(replace(whole, val=whole.train), 0.5, 0)
    assert len(data.train) == len(data.val) == 20


def test_single_samples_stay_in_training_with_a_warning():
    data = hold_out(data_with([1, 1, 1]), 0.5, 0)
    assert (len(data.train), data.val, len(data.warnings)) == (3, None, 1)
