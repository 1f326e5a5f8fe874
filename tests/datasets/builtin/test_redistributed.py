import numpy as np
import pytest

from tests.datasets.published_files import (
    assert_holds,
    load,
    parquet_bytes,
    parquet_files,
    png_bytes,
    samples,
    write_class_folders,
    write_files,
)
from trainer.datasets.builtin.cifar import CIFAR10, CIFAR100
from trainer.datasets.builtin.mnist import FASHION_MNIST, MNIST
from trainer.datasets.images.decode import Decoding
from trainer.errors import UserError

COLOUR, GREY = samples((32, 32, 3)), samples((28, 28, 1))
FILES = parquet_files(COLOUR, CIFAR10.classes)
TRAIN = "train-00000-of-00001.parquet"


@pytest.mark.parametrize("folder", ["", "plain_text", "cifar10", "cifar10/plain_text"])
def test_parquet_files(tmp_path, folder):
    write_files(tmp_path / folder, FILES)
    data = load("cifar10", tmp_path)
    assert_holds(data, COLOUR)
    assert (data.classes, len(data.warnings)) == (CIFAR10.classes, 1)


def test_parquet_is_decoded_once_until_it_changes(tmp_path, monkeypatch):
    load("cifar10", write_files(tmp_path, FILES))
    decoded, decode = [], Decoding.decode
    monkeypatch.setattr(Decoding, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    assert_holds(load("cifar10", tmp_path), COLOUR)
    assert len(decoded) == 2  # the first image of each split, for its size
    other = samples((32, 32, 3), seed=5)
    assert_holds(load("cifar10", write_files(tmp_path, parquet_files(other, CIFAR10.classes))), other)


def test_parquet_without_a_usable_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(write_files(tmp_path, FILES) / TRAIN))
    assert_holds(load("cifar10", tmp_path), COLOUR)


def test_shards_are_joined_and_a_missing_one_is_noticed(tmp_path):
    (write_files(tmp_path, FILES) / TRAIN).unlink()
    pixels, labels = COLOUR["train"]
    for number, part in enumerate((slice(13), slice(13, None))):
        with pytest.raises(UserError, match=r"train-\*\.parquet"):
            load("cifar10", tmp_path)
        shard = parquet_bytes(map(png_bytes, pixels[part]), labels[part], None)
        write_files(tmp_path, {f"train-0000{number}-of-00002.parquet": shard})
    assert_holds(load("cifar10", tmp_path), COLOUR)


def test_hugging_faces_spellings_of_class_names(tmp_path):
    splits = samples((32, 32, 3), classes=100)
    names = [name.replace("crab", "cra") for name in CIFAR100.classes]
    write_files(tmp_path / "cifar100", parquet_files(splits, names, "fine_label"))
    write_files(tmp_path / "fashion_mnist", parquet_files(GREY, ["T - shirt / top", *FASHION_MNIST.classes[1:]]))
    assert_holds(load("cifar100", tmp_path), splits)
    assert_holds(load("fashion_mnist", tmp_path), GREY)


@pytest.mark.parametrize(
    ("name", "splits", "classes"),
    [
        ("mnist", GREY, FASHION_MNIST.classes),
        ("fashion_mnist", GREY, MNIST.classes),
        ("cifar10", GREY, MNIST.classes),
        ("cifar100", COLOUR, CIFAR10.classes),
    ],
)
@pytest.mark.parametrize("layout", ["parquet", "folders"])
@pytest.mark.slow
def test_another_data_set_is_not_taken_for_this_one(tmp_path, layout, name, splits, classes):
    if layout == "parquet":
        write_files(tmp_path, parquet_files(splits, classes))
    else:
        write_class_folders(tmp_path, splits, [name.replace("/", "_") for name in classes])
    with pytest.raises(UserError, match=r"is not in .*\n.*(class|pixels|column)"):
        load(name, tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1",
        FILES[TRAIN][:-50],
        parquet_bytes([b"no picture"], [0], CIFAR10.classes),
        parquet_bytes([png_bytes(COLOUR["train"][0][0]), None], [0, 1], CIFAR10.classes),
        parquet_bytes([png_bytes(COLOUR["train"][0][0])], [-1], CIFAR10.classes),
    ],
    ids=["empty", "pointer", "cut", "bad image", "no image", "no label"],
)
def test_a_bad_parquet_file_is_named(tmp_path, content):
    with pytest.raises(UserError, match=f"Cannot read .*{TRAIN}"):
        load("cifar10", write_files(tmp_path, FILES | {TRAIN: content}))


@pytest.mark.parametrize(
    ("name", "splits", "folders"),
    [
        ("cifar10", COLOUR, CIFAR10.classes),
        ("mnist", GREY, [f"{digit} - digit" for digit in range(10)]),
        ("fashion_mnist", GREY, [name.lower().replace("/", "_") for name in FASHION_MNIST.classes]),
        ("fashion_mnist", GREY, MNIST.classes),
        ("cifar100", samples((32, 32, 3), classes=100), [str(label) for label in range(100)]),
    ],
)
@pytest.mark.slow
def test_class_folders_get_the_official_labels(tmp_path, name, splits, folders):
    write_class_folders(tmp_path / name, splits, folders)
    data = load(name, tmp_path)
    assert len(data.warnings) == 1
    for split, (pixels, labels) in ((data.train, splits["train"]), (data.test, splits["test"])):
        found = dict(zip(map(np.ndarray.tobytes, split.images.pixels), split.labels, strict=True))
        assert found == dict(zip(map(np.ndarray.tobytes, pixels), labels, strict=True))
        assert split.images.pixels.flags.writeable
