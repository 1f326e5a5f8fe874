from dataclasses import replace

import numpy as np
import pytest

from trainer.config import compose, validate
from trainer.datasets import ArrayImages, Data, Split, load_data
from trainer.datasets.holdout import hold_out, hold_out_fold
from trainer.errors import UserError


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


def grouped(data, groups):
    return replace(data, train=replace(data.train, groups=np.asarray(groups)))


@pytest.mark.parametrize("seed", range(20))
def test_folds_hold_each_row_once_in_proportion(seed):
    random = np.random.default_rng(seed)
    sizes, folds = np.append(random.choice([0, 1, 2, 9, 50], 6), 7), int(random.integers(2, 8))
    parts = [hold_out_fold(data_with(sizes), fold, folds, seed) for fold in range(folds)]
    assert sorted(row for part in parts for row in part.val.rows) == list(range(sizes.sum()))
    assert np.ptp([len(part.val) for part in parts]) <= 1
    for part in parts:
        assert sorted([*part.train.rows, *part.val.rows]) == list(range(sizes.sum()))
        assert (abs(counts(part.val, len(sizes)) - sizes / folds) < 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_no_group_is_divided_and_every_class_still_trains(seed):
    whole = data_with([60, 30, 3])
    groups = np.random.default_rng(seed).integers(0, 15, 93) * 7
    share = hold_out(grouped(whole, groups), [0.2, 0.95][seed % 2], seed)
    parts = [hold_out_fold(grouped(whole, groups), fold, 3, seed) for fold in range(3)]
    for data in (share, *parts):
        assert len(data.val) and not set(groups[data.train.rows]) & set(groups[data.val.rows])
    assert counts(share.train, 3).all()
    assert sorted(row for part in parts for row in part.val.rows) == list(range(93))
    assert sum(counts(part.val, 3)[2] > 0 for part in parts) == len(set(groups[whole.train.labels == 2]))


def test_a_fold_depends_on_the_split_seed_and_not_on_the_seed():
    def rows(*overrides):
        config = compose(["dataset.train_size=100", "dataset.test_size=10", "dataset.folds=4", *overrides])
        return load_data(validate(config).dataset).val.rows.tolist()

    assert len(rows("dataset.fold=0")) == 25
    assert rows("dataset.fold=0") == rows("dataset.fold=0", "seed=1") != rows("dataset.fold=0", "dataset.split_seed=1")


def test_folds_say_what_they_leave_out():
    whole = data_with([1, 9])
    unused, lost = hold_out_fold(replace(whole, val=whole.train), 0, 2, 0).warnings
    assert "10 validation images are not used" in unused and "no training image of: 0" in lost


def test_impossible_folds_are_refused():
    with pytest.raises(UserError, match="from 0 to 4"):
        hold_out_fold(data_with([9, 9]), 5, 5, 0)
    with pytest.raises(UserError, match="only 2 training groups"):
        hold_out_fold(grouped(data_with([3, 3]), [0, 1] * 3), 0, 5, 0)
