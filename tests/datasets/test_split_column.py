"""A split that a table already has is used, and no advice leads to training on its test rows."""

import pytest

from tests.datasets.image_files import write_files
from tests.datasets.sources.tables import advised, load, refusal, save
from trainer.datasets.split_column import read_splits, split_columns


def table(folder, header, cells):
    write_files(folder, *(f"p{n}.png" for n in range(len(cells))))
    rows = "".join(f"p{n}.png,{'ab'[n % 2]},{cell}\n" for n, cell in enumerate(cells))
    return save(folder, f"image,label,{header}\n{rows}")


def sizes(data):
    return {name: len(split) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"is_training_image": "1 0"}, "train test"),
        ({"Train": "TRUE FALSE"}, "train test"),
        ({"in test set": "no yes"}, "train test"),
        ({"holdout": "0 1"}, "train test"),
        ({"is_valid": "False True"}, "train val"),
        ({"is_val": "0 1 0", "is_test": "0 0 1"}, "train val test"),
        ({"is_train": "1 0 0", "is_val": "0 1 0"}, "train val test"),
        ({"partition": "0 0 0 1 2"}, "train train train val test"),
        ({"split_id": "1 1 1 3 2"}, "train train train test val"),
        ({"Usage": "Training PublicTest PrivateTest"}, "train val test"),
        ({"subset": "train_set test1 TestSet"}, "train test test"),
        ({"phase": "train holdout"}, "train test"),
    ],
    ids=str,
)
def test_names_flags_and_numbers(columns, expected):
    columns = {name: cells.split() for name, cells in columns.items()}
    others = {"test_result": ["0", "1"], "is_indoor": ["1", "0"], "test": ["pcr", "lateral"], "fold": ["0", "1"]}
    others["usage "] = ["casual", "formal"]
    assert split_columns(columns | others) == list(columns)
    assert read_splits("a.csv", columns) == expected.split()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 1 1 1 0 0", {"train": 4, "test": 2}),
        ("train train train test test extra", {"train": 3, "test": 2}),
        ("学习 学习 学习 学习 考试 考试", {"train": 4, "test": 2}),
        ("train train train test test ", {"train": 3, "test": 2}),
    ],
)
@pytest.mark.slow
def test_other_cells_are_asked_about_and_the_example_trains_on_no_test_row(tmp_path, cells, expected):
    file = table(tmp_path, "split", cells.split(" "))
    assert sizes(load(file, advised(refusal(file))[0])) == expected


@pytest.mark.parametrize("odd", ["", "n/a", "maybe"])
@pytest.mark.slow
def test_an_odd_cell_does_not_hide_a_flag(tmp_path, odd):
    file = table(tmp_path, "train", ["1", "1", "1", "0", "0", odd])
    message = refusal(file)
    assert "in row 7" in message and sizes(load(file, *advised(message))) == {"train": 3, "test": 2}


def test_ignoring_a_column_is_advised_only_if_it_may_be_about_something_else(tmp_path):
    for cells in ("0 1", "train tset"):
        assert "split_column" not in refusal(table(tmp_path, "split", cells.split()))
    file = table(tmp_path, "usage", ["casual", "formal"])
    assert sizes(load(file, advised(refusal(file))[1])) == {"train": 2}
    file = table(tmp_path, "split", ["train", "train", "test"])
    assert not advised(refusal(file, f"dataset.test_file={file}"))
    assert not advised(refusal(table(tmp_path, "split", ["test", "test"])))


def test_a_stored_run_keeps_ignoring_a_flag(tmp_path):
    file = table(tmp_path, "is_train", "1100")
    assert sizes(load(file)) == {"train": 2, "test": 2}
    assert sizes(load(file, "dataset.strict_reading=false")) == {"train": 4}
