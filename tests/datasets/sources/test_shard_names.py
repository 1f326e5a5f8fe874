"""Files that are several data sets are not read as one, by `dataset=shards` or by `dataset=parquet`."""

import shlex

import pytest
from omegaconf import OmegaConf

from tests.datasets.sources.parquet_sets import load as load_parquet
from tests.datasets.sources.shards.making import load, write_shard
from trainer.config import compose, validate
from trainer.config.migration import upgrade_config
from trainer.config.tree import unresolved
from trainer.datasets import load_data
from trainer.datasets.assembly import assemble
from trainer.datasets.sources import parquet
from trainer.datasets.sources.shards import load as shards
from trainer.errors import UserError

WHOLE = "dataset.val_fraction=0"


def write(folder, names):
    for number, name in enumerate(names):
        write_shard(folder / f"{name}.parquet", [2 * number, 2 * number + 1], [0, 1])


def readings(refusal):
    return [shlex.split(line)[1].removeprefix("dataset.root=") for line in str(refusal.value).splitlines()[1:]]


@pytest.mark.parametrize(
    ("pattern", "first", "second"),
    [
        ("**/train*.parquet", ["a/train-00000-of-00001"], ["b/train-00000-of-00002", "b/train-00001-of-00002"]),
        ("*/*/*.parquet", ["v1/train/0000", "v1/test/0000"], ["v2/train/0000", "v2/train/0001"]),
        ("", ["en-train-00000-of-00001", "en-test-00000-of-00001"], ["fr-train-00000-of-00001"]),
        ("", ["2019-train-00000-of-00001"], ["2020-train-00000-of-00001"]),
        ("", ["cifar10-train", "cifar10-test"], ["cifar100-train"]),
        ("", ["train-0", "train-1"], ["train-small-0"]),
        ("", ["train-00000-of-00001"], ["train-00000-of-00002", "train-00001-of-00002"]),
        ("", [f"train-00000-of-00001-{'a' * 16}"], [f"train-00000-of-00001-{'b' * 16}"]),
    ],
)
@pytest.mark.slow
def test_several_configs_are_refused_with_a_reading_for_each(tmp_path, pattern, first, second):
    write(tmp_path, first + second)
    with pytest.raises(UserError, match=r"look like 2 data sets.*dataset\.merge_configs=true") as refusal:
        load(tmp_path / pattern)
    sizes = [sum(map(len, load(root, WHOLE).splits.values())) for root in readings(refusal)]
    assert sizes == [2 * len(first), 2 * len(second)]
    merged = load(tmp_path / pattern, WHOLE, "dataset.merge_configs=true")
    assert sum(map(len, merged.splits.values())) == sum(sizes)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("", ["train-00000-of-00002-0123456789abcdef", "train-00001-of-00002-fedcba9876543210"]),
        (
            "",
            [
                "part-00000-0a1b2c3d-1111-4222-8333-0123456789ab-c000",
                "part-00001-ffffffff-1111-4222-8333-0123456789ab-c000",
            ],
        ),
        ("", ["train9", "train10"]),
        ("", ["0001_train", "0002_train"]),
        ("", ["imagenet1k-train-0-0", "imagenet1k-train-1-7"]),
        ("", ["cats", "dogs"]),
        ("{en,fr}/train.parquet", ["en/train", "fr/train"]),
    ],
)
@pytest.mark.slow
def test_one_series_and_files_that_are_spelt_out_are_read(tmp_path, pattern, names):
    write(tmp_path, names)
    assert len(load(tmp_path / pattern, WHOLE).train) == 4


@pytest.mark.parametrize("source", ["shards", "parquet"])
@pytest.mark.slow
def test_a_stored_config_without_the_key_keeps_its_rows(tmp_path, source):
    write(tmp_path, ["en-train", "fr-train"])
    with pytest.raises(UserError, match="look like 2 data sets"):
        (load if source == "shards" else load_parquet)(tmp_path)
    stored = compose([f"dataset={source}", f"dataset.root={tmp_path}", WHOLE, "~dataset.merge_configs"])
    stored = OmegaConf.create(upgrade_config(unresolved(stored) | {"record": None}))
    assert len(load_data(validate(stored).dataset).train) == 4


@pytest.mark.parametrize("read", [parquet.load_parquet, shards.load_shards])
@pytest.mark.slow
def test_recorded_files_are_read_whatever_has_been_added(tmp_path, read):
    write(tmp_path, ["data/train-0", "data/val-0"])
    assemble(first := read(tmp_path))
    files = {split: list(checksums) for split, checksums in first.shards.items()}
    assert files == {"train": ["data/train-0.parquet"], "val": ["data/val-0.parquet"]}
    write(tmp_path, ["data/train-1", "other/test-0"])
    data = assemble(again := read(tmp_path, files=files))
    assert again.shards == first.shards and [len(split) for split in data.splits.values()] == [2, 2]
    (tmp_path / "data/val-0.parquet").unlink()
    with pytest.raises(UserError, match=r"val-0\.parquet"):
        read(tmp_path, files=files)
