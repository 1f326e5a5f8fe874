"""Splits, subjects and paths are found however a source stores them, and doubts are refused with a way on."""

import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.image_files import noise, write_files
from tests.datasets.sources.any_source import (
    HELD,
    NAMES,
    configured,
    load,
    names_in,
    refusal,
    table_of,
    with_lists,
)
from tests.datasets.sources.shards.making import SIDE, image, write_shard, write_tar
from tests.datasets.sources.tables import advised
from trainer.datasets.sources.other_columns import MOST_SPARSE, SplitChoice, all_headings
from trainer.datasets.stored_manifest import StoredManifest
from trainer.datasets.targets.classes import CLASSES

pytestmark = pytest.mark.slow

ROWS = range(8)
SIDES = ["train"] * 6 + ["test"] * 2
DIVIDED, WHOLE = {"train": 6, "test": 2}, {"train": 8}
X, Y = np.stack([noise(row, SIDE, SIDE) for row in ROWS]), np.arange(8) % 2
RELEASED = ("dataset.strict_reading=false", "dataset.split_column=null")
PARQUET = [("parquet", "parquet"), ("shards", "parquet")]
RECORDS = [*PARQUET, ("shards", "tar")]


def sizes(data):
    return {name: len(split) for name, split in data.splits.items()}


def write(folder, kind, names=None, **columns):
    """Eight rows. `names` are the class names of Parquet columns, and a tar file leaves out what is None."""
    columns = {"label": Y.tolist(), **columns}
    if kind == "npz":
        np.savez(folder / "all.npz", x=X, **columns)
        return folder / "all.npz"
    if kind == "tar":
        records = [{key: cells[row] for key, cells in columns.items() if cells[row] is not None} for row in ROWS]
        members = [each for row in ROWS for each in ((f"{row}.png", image(row)), (f"{row}.json", records[row]))]
        return write_tar(folder / "all.tar", members).parent
    table = pa.table({"image": [{"bytes": image(row), "path": ""} for row in ROWS], **columns})
    features = {key: {"names": each} for key, each in (names or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), folder / "all.parquet")
    return folder


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.parametrize("heading", ["split", "stage"])
def test_a_class_label_column_of_splits_is_read_by_its_names(tmp_path, source, heading):
    root = write(tmp_path, "parquet", {heading: ["test", "train"]}, **{heading: [1] * 6 + [0] * 2})
    data = load(source, root)
    assert (data.classes, sizes(data)) == (["0", "1"], DIVIDED)
    assert load(source, root, *RELEASED).classes == ["test", "train"]


@pytest.mark.parametrize(("source", "kind"), RECORDS)
def test_a_nested_heading_names_subjects_whatever_they_look_like(tmp_path, source, kind):
    root = write(tmp_path, kind, meta=[{"patient_id": f"p{row % 4}"} for row in ROWS])
    assert load(source, root).details["grouped_by"] == "meta.patient_id"


@pytest.mark.parametrize(("name", "expected"), [("JPEGImages", DIVIDED), ("my_image_project", WHOLE)])
def test_lists_around_a_root_count_only_if_it_is_named_as_their_images(tmp_path, name, expected):
    with_lists(tmp_path, {"other/test.txt": HELD})
    assert sizes(load("folder", (tmp_path / "images").rename(tmp_path / name))) == expected


def test_signed_pixels_are_read_with_the_range_that_is_advised(tmp_path):
    np.savez(file := tmp_path / "scans.npz", x=X.astype(np.int16) * 8 - 1024, y=Y)
    (override,) = advised(refusal("arrays", file))
    assert load("arrays", file, override).train.images.pixels.shape == X.shape


def test_a_class_label_column_does_not_displace_a_usual_name(tmp_path):
    root = write(tmp_path, "parquet", {"site": ["north", "south"]}, site=[0] * 4 + [1] * 4)
    assert "dataset.label_column" in refusal("parquet", root)
    assert load("parquet", root, "dataset.label_column=label").classes == ["0", "1"]
    assert load("parquet", root, *RELEASED).classes == ["north", "south"]


@pytest.mark.parametrize(("source", "kind"), RECORDS)
@pytest.mark.parametrize(
    "columns",
    [
        {"is_test": [None] * 6 + [True] * 2},
        {"is_train": [1.0] * 6 + [0.0] * 2},
        {"about": [{"inner": {"is_test": side == "test"}, "gain": 0.5} for side in SIDES]},
    ],
)
def test_sparse_nested_and_float_flags(tmp_path, source, kind, columns):
    assert sizes(load(source, write(tmp_path, kind, **columns))) == DIVIDED


@pytest.mark.parametrize(("source", "kind"), [*RECORDS, ("arrays", "npz")])
def test_whole_floats_may_name_subjects_and_fractions_do_not(tmp_path, source, kind):
    root = write(tmp_path, kind, donor=[np.nan, *map(float, range(7))], gain=[0.5] * 8)
    columns = load(source, root).train.columns
    assert {name: cells.tolist() for name, cells in columns.items()} == {"donor": ["", *"0123456"]}


def test_a_column_that_the_first_shard_lacks(tmp_path):
    for row in ROWS:
        record = {"label": row % 2} | ({"is_test": True} if row > 5 else {})
        write_tar(tmp_path / f"{row}.tar", [(f"{row}.png", image(row)), (f"{row}.json", record)])
    assert sizes(load("shards", tmp_path)) == DIVIDED


def test_a_flag_that_begins_late():
    used, splits = SplitChoice().splits("here", {"is_test": np.array([""] * 500 + ["true"], object)}, [], None)
    assert (used, splits[-2:].tolist()) == (["is_test"], ["train", "test"])


def test_fields_that_differ_in_every_sample_are_limited():
    assert len(all_headings([[f"field{row}"] for row in range(1000)])) == 1 + MOST_SPARSE


@pytest.mark.parametrize(("source", "kind"), [*PARQUET, ("arrays", "npz")])
def test_a_column_of_file_names_gives_the_paths_and_their_splits(tmp_path, source, kind):
    paths = [f"/home/train_test/{side}/{row}.jpg" for row, side in enumerate(SIDES)]
    root = write(tmp_path, kind, outline=[f"{row}.png" for row in ROWS], file_name=paths)
    assert list(load(source, root).test.paths) == paths[6:]
    assert sizes(load(source, root, *RELEASED)) == WHOLE


@pytest.mark.parametrize(
    "columns",
    [
        {"split": np.array(SIDES, "S")},
        {"is_train": np.array([[1.0]] * 6 + [[0.0]] * 2, ">f8")},
        {"train_idx": range(6)},
        {"test_index": [[6.0, 7.0]]},
        {"test_idx": np.arange(8) > 5},
    ],
)
def test_arrays_of_splits_in_other_forms(tmp_path, columns):
    root = write(tmp_path, "npz", **columns)
    assert sizes(load("arrays", root)) == DIVIDED
    assert sizes(load("arrays", root, *RELEASED)) == WHOLE


@pytest.mark.parametrize("columns", [{"test_idx": [7, 8]}, {"test_ids": [6, 7]}, {"val_idx": [[0, 1], [2, 3]]}])
def test_lists_of_rows_that_are_unclear_are_refused(tmp_path, columns):
    root = write(tmp_path, "npz", **columns)
    assert re.search("row numbers from 0.*dataset.split_column=null", refusal("arrays", root))
    assert sizes(load("arrays", root, "dataset.split_column=null")) == WHOLE


def test_a_folder_of_npz_files(tmp_path):
    np.savez(tmp_path / "train.npz", images=X[:6], labels=Y[:6])
    np.savez(tmp_path / "test.npz", images=X[6:], labels=Y[6:])
    assert f"dataset.file={tmp_path}" in refusal("arrays", tmp_path / "train.npz")
    assert sizes(load("arrays", tmp_path)) == DIVIDED
    assert "task=evaluate" in refusal("arrays", tmp_path / "test.npz")
    assert len(load("arrays", tmp_path / "test.npz", known=["0", "1"]).train) == 2
    assert len(load("arrays", tmp_path / "train.npz", *RELEASED).train) == 6


def test_npz_files_of_one_array_each(tmp_path):
    for name, array in {"train-imgs": X[:6], "train-labels": Y[:6], "test-imgs": X[6:], "test-labels": Y[6:]}.items():
        np.savez(tmp_path / f"leaves-{name}.npz", array)
    assert sizes(load("arrays", tmp_path)) == DIVIDED


def test_four_arrays_without_names_are_refused(tmp_path):
    np.savez(tmp_path / "all.npz", X[:6], Y[:6], X[6:], Y[6:])
    assert "arr_2, arr_3" in refusal("arrays", tmp_path / "all.npz")


@pytest.mark.parametrize("source", ["parquet", "arrays"])
def test_dev_is_val(tmp_path, source):
    for name, rows in {"train": range(6), "dev": range(6, 8)}.items():
        write_shard(tmp_path / f"{name}.parquet", rows, Y[rows].tolist())
        np.save(tmp_path / f"x_{name}.npy", X[rows])
        np.save(tmp_path / f"y_{name}.npy", Y[rows])
    assert sizes(load(source, tmp_path)) == {"train": 6, "val": 2}
    assert sizes(load(source, tmp_path, *RELEASED)) == {"train": 6}


def test_a_first_shard_is_missed_where_another_series_counts_from_zero(tmp_path):
    for at, name in enumerate(["train-1", "train-2", "val-1"]):
        write_shard(tmp_path / f"{name}.tar", [2 * at, 2 * at + 1], [0, 1])
    assert len(load("shards", tmp_path).train) == 4
    (tmp_path / "val-1.tar").rename(tmp_path / "val-0.tar")
    assert "number 0 of train-" in refusal("shards", tmp_path)


def test_choosing_among_test_sets_keeps_the_training_files(tmp_path):
    for name, rows in {"train-0": range(4), "test-0": range(4, 6), "test_fog-0": range(6, 8)}.items():
        write_shard(tmp_path / f"{name}.parquet", rows, Y[rows].tolist())
    override = shlex.split(refusal("parquet", tmp_path).splitlines()[-1])[-1]
    assert sizes(load("shards", tmp_path, override)) == {"train": 4, "test": 2}


def test_a_table_of_splits_beside_shards(tmp_path):
    root = write(tmp_path, "tar")
    (root / "about.csv").write_text("file,split\n" + "".join(f"{row}.png,{SIDES[row]}\n" for row in ROWS))
    config, data = configured("shards", root), load("shards", root)
    assert sizes(data) == sizes(StoredManifest.of(data, config).reopen(config, CLASSES, strict=True)) == DIVIDED
    assert sizes(load("shards", root, *RELEASED)) == WHOLE


@pytest.mark.parametrize(("folder", "count"), [("splits", 6), ("other_project", 8)])
def test_lists_in_a_folder_beside_a_table(tmp_path, folder, count):
    with_lists(tmp_path, {"labels.csv": table_of(NAMES), f"{folder}/test.txt": HELD})
    assert len(load("csv", tmp_path / "labels.csv").train) == count


@pytest.mark.parametrize(("lines", "expected"), [(["fig/b.mp4 1", "yew/b"], {"train": 4, "test": 4}), (["fig"], WHOLE)])
def test_a_list_may_name_clips_but_not_classes(tmp_path, lines, expected):
    write_files(tmp_path, *(f"{name}/{clip}/{n}.png" for name in ("fig", "yew") for clip in "ab" for n in range(2)))
    (tmp_path / "test.txt").write_text("\n".join(lines))
    assert sizes(load("folder", tmp_path, "dataset.group_pattern=null", "dataset.infer_layout=false")) == expected


def test_a_list_in_an_unread_format_is_refused_until_one_is_read(tmp_path):
    root = with_lists(tmp_path, {"test_list.mat": [], "test_features.mat": []})
    assert re.search(r"test_list\.mat.*test\.txt.*dataset\.split_lists=null", refusal("folder", root))
    assert sizes(load("folder", root, "dataset.split_lists=null")) == WHOLE
    (root / "test.txt").write_text("\n".join(HELD))
    assert names_in(load("folder", root).test) == HELD


@pytest.mark.parametrize("source", ["csv", "parquet"])
def test_a_column_with_train_beside_unknown_words_is_asked_about(tmp_path, source):
    uses = ["train", "probe", "gallery", "train", "train", "gallery", "probe", "gallery"]
    root = write(tmp_path, "parquet", use=uses)
    if source == "csv":
        lines = [f"{line},{use}" for line, use in zip(table_of(NAMES), ["use", *uses], strict=True)]
        root = with_lists(tmp_path, {"labels.csv": lines}) / "labels.csv"
    assert re.search("dataset.split_values=.*dataset.split_column=null", refusal(source, root))
    assert sizes(load(source, root, "dataset.split_values={probe:test,gallery:null}")) == {"train": 3, "test": 2}
    assert sizes(load(source, root, "dataset.split_column=null")) == WHOLE
