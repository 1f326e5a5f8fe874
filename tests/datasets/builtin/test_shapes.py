import subprocess
import sys

import numpy as np
import pytest

from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.builtin.shapes import load_shapes
from trainer.errors import UserError

TINY = ["dataset.train_size=100", "dataset.test_size=30"]


def load(*overrides):
    return load_data(validate(compose([*TINY, *overrides])).dataset)


def test_the_default_dataset_has_balanced_splits_of_colour_images():
    data = load()
    assert (len(data.classes), len(data.train), len(data.val), len(data.test)) == (10, 90, 10, 30)
    assert sorted(data.val.labels[data.val.rows]) == list(range(10))
    pixels = data.train.images.pixels
    assert (pixels.shape, pixels.dtype) == ((100, 32, 32, 3), np.uint8)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert len({image.tobytes() for image in (*pixels, *data.test.images.pixels)}) == 130


def test_seed_root_and_download_change_nothing(tmp_path):
    first, second = load(), load("seed=7", f"dataset.root={tmp_path / 'absent'}", "dataset.download=false")
    assert first.train.images.fingerprint() == second.train.images.fingerprint()
    assert first.val.rows.tolist() == second.val.rows.tolist() != load("dataset.split_seed=1").val.rows.tolist()
    assert not any(tmp_path.iterdir())


def test_sizes_of_zero():
    assert load("dataset.test_size=0").test is None
    with pytest.raises(UserError, match="train_size"):
        load("dataset.train_size=0")


def test_a_flip_keeps_the_class():
    pixels = load_shapes(4000, 0).train.images.pixels.astype(np.float32)
    contrast = abs(pixels - pixels.mean(axis=(1, 2), keepdims=True)).mean(axis=3)
    typical = contrast.reshape(-1, 10, 32, 32).mean(axis=0)
    assert abs(typical - typical[:, :, ::-1]).max() < 6 < abs(typical - typical[:, ::-1]).max()


def test_mean_colour_does_not_give_the_class_away():
    data = load_shapes(1500, 1000)
    train, test = (split.images.pixels.mean(axis=(1, 2)) for split in (data.train, data.test))
    nearest = np.square(test[:, None] - train).sum(axis=2).argmin(axis=1)
    assert (data.train.labels[nearest] == data.test.labels).mean() < 0.14


def test_a_target_that_returns_something_else_is_refused():
    with pytest.raises(UserError, match="data is a dict"):
        load("dataset._target_=builtins.dict")


@pytest.mark.slow
def test_no_dataset_imports_torch():
    names = ("builtin.shapes", "builtin.cifar", "builtin.mnist", "sources.parquet")
    modules = ", ".join(f"trainer.datasets.{name}" for name in names)
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
