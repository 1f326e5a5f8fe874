"""A split that the data already has is used, wherever it is written down, and no part of the data goes missing."""

import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.image_files import all_pixels, noise, write_files
from tests.datasets.sources.any_source import HELD, NAMES, configured, load, names_in, refusal, table_of, with_lists
from tests.datasets.sources.shards.making import SIDE, image, write_shard, write_tar
from trainer.datasets.sources import other_columns, shard_columns
from trainer.datasets.stored_manifest import StoredManifest
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError
from trainer.training.data_identity import identify


@pytest.mark.parametrize("below", ["", "images"])
@pytest.mark.parametrize(
    "lists",
    [
        {"meta/test.txt": HELD, "meta/train.txt": sorted({*NAMES} - {*HELD})},
        {"meta/test.json": [json.dumps({"fig": HELD[:1], "yew": HELD[1:]})], "meta/log.json": ["{}", "{}"]},
        {"test.json": [json.dumps([{"image": f"{name}.jpg", "label": name[:3]} for name in HELD], indent=2)]},
        {"splits.json": [json.dumps({"test": HELD, "train": sorted({*NAMES} - {*HELD})})]},
        {**{f"boxes/{number}.txt": ["0 0.5 0.5 1 1"] for number in range(120)}, "meta/test.txt": HELD},
        {"TestImages.txt": [f"{name}.jpg" for name in HELD]},
        {"lists/testlist01.txt": [f"C:\\data\\{name.replace('/', chr(92))}.jpg 1" for name in HELD]},
        {"test.csv": ["id,label", *(f"{name[4:]},{name[:3]}" for name in HELD)]},
        {"about.csv": ["file,subset", *(f"images/{name}.jpg,{'test' if name in HELD else 'train'}" for name in NAMES)]},
        {"splits.tsv": [f"{name}.jpg\t{'test' if name in HELD else 'train'}" for name in NAMES]},
    ],
)
@pytest.mark.slow
def test_lists_beside_class_folders(tmp_path, lists, below):
    data = load("folder", with_lists(tmp_path, lists) / below)
    assert (data.classes, names_in(data.test), len(data.train)) == (["fig", "yew"], HELD, 6)
    assert data.test.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    "lists",
    [
        {"test.txt": ["other/1.jpg", "other/2.jpg"], "classes.txt": ["fig", "yew"]},
        {"validation.csv": ["path,label,confidence", *(f"{name}.jpg,fig,0.5" for name in HELD)]},
    ],
)
def test_other_lists_hold_nothing_out(tmp_path, lists):
    assert list(load("folder", with_lists(tmp_path, lists)).splits) == ["train"]


@pytest.mark.parametrize(
    "lists",
    [
        {"folds/test1.txt": HELD, "folds/test2.txt": NAMES[2::4]},
        {
            "images.txt": [f"{number} {name.replace(' ', '_')}.jpg" for number, name in enumerate(NAMES, 1)],
            "train_test_split.txt": [f"{number} {int(name not in HELD)}" for number, name in enumerate(NAMES, 1)],
        },
    ],
)
@pytest.mark.slow
def test_doubtful_lists_are_refused_with_the_override(tmp_path, lists):
    root = with_lists(tmp_path, lists)
    if "images.txt" in lists:
        for path in list(root.rglob("*.jpg")):
            path.rename(path.with_name(path.name.replace(" ", "_")))
    override = shlex.split(re.search(r"'dataset\.split_\w+=.*'", refusal("folder", root))[0])
    assert [name.replace("_", " ") for name in names_in(load("folder", root, *override).test)] == HELD


def test_the_lists_of_a_neighbouring_data_set_hold_nothing_out(tmp_path):
    write_files(tmp_path / "other/images", "1.jpg")
    assert list(load("folder", with_lists(tmp_path, {"other/test.txt": HELD}) / "images").splits) == ["train"]


@pytest.mark.parametrize(
    "lists",
    [
        {"test_list.txt": [f"{name[4:]}.jpg" for name in HELD], "train_val_list.txt": ["f 0.jpg"]},
        {"partition.csv": ["id,partition", *(f"{name[4:]},{'test' if name in HELD else 'train'}" for name in NAMES)]},
    ],
)
def test_lists_beside_a_table(tmp_path, lists):
    file = with_lists(tmp_path, {"labels.csv": table_of(NAMES), **lists}) / "labels.csv"
    data = load("csv", file)
    assert (names_in(data.test), len(data.train)) == (HELD, 6)
    assert len(load("csv", file, "dataset.split_lists=null").train) == 8


def test_a_list_beside_a_table_of_training_images_is_used_only_if_named(tmp_path):
    file = with_lists(tmp_path, {"train.csv": table_of(NAMES), "test.txt": HELD}) / "train.csv"
    assert len(load("csv", file).train) == 8
    assert names_in(load("csv", file, "dataset.split_lists=[test.txt]").test) == HELD


def test_a_table_is_not_its_own_list(tmp_path):
    rows = [f"images/{name}.jpg,{label}" for name, label in zip(NAMES, "00000112", strict=True)]
    assert len(load("csv", with_lists(tmp_path, {"subset.csv": rows}) / "subset.csv").train) == 8


@pytest.mark.parametrize("source", ["folder", "csv", "shards"])
@pytest.mark.parametrize(("other", "sizes"), [("train", {"train": 6, "test": 2}), ("photo", {"train": 8})])
def test_the_split_in_every_images_name(tmp_path, source, other, sizes):
    names = [f"{name[:3]}/{'test' if name in HELD else other}_{at}" for at, name in enumerate(NAMES)]
    if source == "shards":
        pairs = [((f"{name}.png", image(at)), (f"{name}.cls", at // 4)) for at, name in enumerate(names)]
        write_tar(tmp_path / "0.tar", [each for pair in pairs for each in pair])
    else:
        write_files(tmp_path / "images", *(f"{name}.jpg" for name in names))
        (tmp_path / "labels.csv").write_text("\n".join(table_of(names)))
    data = load(source, tmp_path / "labels.csv" if source == "csv" else tmp_path)
    assert {name: len(split) for name, split in data.splits.items()} == sizes


def test_going_on_without_unlabelled_images_keeps_the_test_folders(tmp_path):
    names = [f"{folder}/{n}.png" for folder in ("fig/train", "fig/test", "yew") for n in range(4)]
    write_files(tmp_path, *names, *(f"{n}.png" for n in range(5)))
    given = ["folder", tmp_path, "dataset.infer_layout=false"]
    override = re.search(r"dataset\.\w+=false", refusal(*given))[0]
    assert len(load(*given, override).test) == 4


@pytest.mark.parametrize(
    "marks",
    [
        {"train_idx": [0, 2, 3], "val_idx": [4], "test_idx": [5, 1]},
        {"val_mask": np.arange(6) == 4, "test_mask": np.arange(6) % 4 == 1},
    ],
)
def test_arrays_of_held_out_rows(tmp_path, marks):
    images = np.stack([noise(number, SIDE, SIDE) for number in range(6)])
    np.savez(tmp_path / "all.npz", x=images, y=[0, 0, 0, 1, 1, 1], **marks)
    found = {name: all_pixels(split.images) for name, split in load("arrays", tmp_path / "all.npz").splits.items()}
    assert found == {"train": images[[0, 2, 3]].tolist(), "val": images[[4]].tolist(), "test": images[[1, 5]].tolist()}


SPLITS = ["test", "train", "train", "val", "train", "train", "test", "test", "train", "train", "val", "train"]
LABELS = [0, 1] * 6


def write_with_column(folder, kind, heading, cells):
    people = [f"p{number // 2}" for number in range(12)]
    if kind == "npz":
        images = np.stack([noise(number, SIDE, SIDE) for number in range(12)])
        np.savez(folder / "all.npz", x=images, y=LABELS, person=people, **{heading: cells})
        return folder / "all.npz"
    for shard, rows in enumerate((range(1), range(1, 8), range(8, 12))):
        records = [{"label": LABELS[row], "person": people[row], heading: cells[row]} for row in rows]
        if kind == "tar":
            members = [((f"{n}.png", image(n)), (f"{n}.json", each)) for n, each in zip(rows, records, strict=True)]
            write_tar(folder / f"{shard}.tar", [member for pair in members for member in pair])
        else:
            table = pa.Table.from_pylist(records).append_column("image", [[image(row) for row in rows]])
            pq.write_table(table, folder / f"{shard}.parquet", row_group_size=3)
    return folder


@pytest.mark.parametrize(
    ("source", "kind"), [("parquet", "parquet"), ("shards", "parquet"), ("shards", "tar"), ("arrays", "npz")]
)
@pytest.mark.parametrize("heading", ["split", "is_test"])
@pytest.mark.slow
def test_a_split_column(tmp_path, source, kind, heading):
    splits = SPLITS if heading == "split" else [each.replace("val", "train") for each in SPLITS]
    root = write_with_column(tmp_path, kind, heading, splits if heading == "split" else [s == "test" for s in splits])
    data = load(source, root)
    assert data.splits.keys() == {*splits}
    for name, split in data.splits.items():
        rows = [row for row in range(12) if splits[row] == name]
        assert all_pixels(split.images) == [noise(row, SIDE, SIDE).tolist() for row in rows]
        assert split.labels.tolist() == [LABELS[row] for row in rows]
    assert len(load(source, root, "dataset.split_column=null").train) == 12


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.slow
def test_a_column_without_training_rows_keeps_its_test_split(tmp_path, source):
    root = write_with_column(tmp_path, "parquet", "split", ["val"] * 8 + ["test"] * 4)
    data = load(source, root, known=["0", "1"])
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 8, "test": 4}


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["train-00000-of-00003", "train-00002-of-00003"], "1 of train-"),
        (["train-1-of-2", "train-2-of-2", "test-00000-of-00002"], "1 of test-"),
        (["train-0", "train-1", "train-3"], "2 of train-"),
    ],
)
@pytest.mark.slow
def test_missing_shards_are_named(tmp_path, source, names, missing):
    for number, name in enumerate(names):
        write_shard(tmp_path / f"{name}.parquet", [2 * number, 2 * number + 1], [0, 1])
    assert re.search(rf"number {missing}.*dataset\.strict_reading=false", refusal(source, tmp_path))
    assert sum(map(len, load(source, tmp_path, "dataset.strict_reading=false").splits.values())) == 2 * len(names)


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.parametrize(("name", "root"), [("test-0.parquet", ""), ("test-0.parquet",) * 2, ("val/0.parquet", "val")])
@pytest.mark.slow
def test_held_out_shards_alone_are_scored_but_not_trained_on(tmp_path, source, name, root):
    write_shard(tmp_path / name, [0, 1], [0, 1])
    assert "task=evaluate" in refusal(source, tmp_path / root)
    assert len(load(source, tmp_path / root, known=["ant", "bee"]).train) == 2


@pytest.mark.parametrize(
    ("source", "name", "root", "way_on"),
    [
        ("parquet", "train/data-0.arrow", "", "to_parquet"),
        ("shards", "train.tfrecord-00000-of-00001", "", "dataset=custom"),
        ("shards", "leaves.tar.xz", "leaves.tar.xz", "Decompress"),
        ("folder", "cat/1.dcm", "", "Convert them"),
        ("folder", "data/train.parquet", "", "dataset=parquet"),
        ("arrays", "scans.h5", "scans.h5", "np.savez"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_a_way_on(tmp_path, source, name, root, way_on):
    write_files(tmp_path, name)
    assert way_on in refusal(source, tmp_path / root)


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.parametrize("cell", ["1.jpg", {"bytes": None, "path": "1.jpg"}])
def test_a_parquet_file_of_paths_is_sent_to_tables(tmp_path, source, cell):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())]) if isinstance(cell, dict) else None
    pq.write_table(pa.table({"image": pa.array([cell] * 2, kind), "label": [0, 1]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="dataset=csv"):
        load(source, tmp_path).train.images.read(0)


def test_dots_in_a_tar_files_names_are_blamed(tmp_path):
    members = [(f"a.rf.{n}.{ending}", value) for n in range(3) for ending, value in (("png", image(n)), ("cls", n))]
    assert "further dots" in refusal("shards", write_tar(tmp_path / "a.tar", members))


@pytest.mark.parametrize(("source", "kind"), [("shards", "tar"), ("arrays", "npz")])
@pytest.mark.slow
def test_a_stored_run_keeps_its_labels_and_its_split(tmp_path, monkeypatch, source, kind):
    root = write_with_column(tmp_path, kind, "split", SPLITS)
    config, before = configured(source, root), load(source, root)
    manifest = StoredManifest.of(before, config)
    assert manifest.reopen(config, CLASSES, strict=True).test.labels.tolist() == [0, 0, 1]
    monkeypatch.setitem(globals(), "LABELS", LABELS[::-1])
    write_with_column(tmp_path, kind, "split", SPLITS)
    after = manifest.reopen(config, CLASSES, strict=False)
    assert all(after.splits[name].labels.tolist() == each.labels.tolist() for name, each in before.splits.items())
    assert "keeps the ones that it had" in after.warnings[-1]
    with pytest.raises(UserError, match="changed the train labels"):
        manifest.reopen(config, CLASSES, strict=True)


@pytest.mark.parametrize("source", ["parquet", "shards"])
@pytest.mark.slow
def test_a_stored_run_keeps_its_columns_when_the_guesses_change(tmp_path, monkeypatch, source):
    root = write_with_column(tmp_path, "parquet", "split", SPLITS)
    config, before = configured(source, root), load(source, root)
    monkeypatch.setattr(shard_columns, "by_name", lambda names, role: [0] if names == ["person"] else [])
    monkeypatch.setattr(other_columns, "split_columns", lambda columns: [])
    after = StoredManifest.of(before, config).reopen(config, CLASSES, strict=True)
    assert identify(after) == identify(before)


@pytest.mark.parametrize(("source", "kind"), [("shards", "tar"), ("parquet", "parquet"), ("arrays", "npz")])
@pytest.mark.parametrize("names", ["[yew,fig]", "{1:fig,0:yew}", "names.txt"])
@pytest.mark.slow
def test_numbered_classes_are_named(tmp_path, source, kind, names):
    (tmp_path / "names.txt").write_text("yew\r\nfig\r\n\r\n")
    data = load(source, write_with_column(tmp_path, kind, "split", SPLITS), f"dataset.class_names={names}")
    assert (data.classes, data.test.labels.tolist()) == (["yew", "fig"], [0, 0, 1])


def test_numbered_folders_are_named_and_none_is_left_a_number(tmp_path):
    write_files(tmp_path, "001/a.png", "002/a.png")
    assert load("folder", tmp_path, "dataset.class_names={1:yew,2:fig}").classes == ["yew", "fig"]
    assert "no name for 002" in refusal("folder", tmp_path, "dataset.class_names=[yew,fig]")


def test_a_tar_file_does_not_lose_a_class_to_its_format(tmp_path):
    endings = ["png", "png", "jp2", "jp2"]
    members = [each for n in range(4) for each in ((f"{n}.{endings[n]}", image(n)), (f"{n}.cls", min(n, 2)))]
    assert "2 labels in" in refusal("shards", write_tar(tmp_path / "a.tar", members))


def test_arrays_with_a_test_split_and_rows_marked_as_test_are_refused(tmp_path):
    images, labels = np.stack([noise(number, SIDE, SIDE) for number in range(12)]), np.arange(8) % 2
    arrays = {"x_train": images[:8], "y_train": labels, "x_test": images[8:], "y_test": labels[:4]}
    np.savez(tmp_path / "all.npz", **arrays, split=["train"] * 6 + ["test"] * 2)
    assert "marks training rows as test too" in refusal("arrays", tmp_path / "all.npz")
