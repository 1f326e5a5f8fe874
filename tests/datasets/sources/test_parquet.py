import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.image_files import all_pixels, encode, noise, photo
from tests.datasets.sources.parquet_sets import load
from trainer import host
from trainer.datasets.assembly import assemble
from trainer.datasets.sources import parquet_size
from trainer.datasets.sources.parquet import load_parquet
from trainer.errors import UserError


def write(path, seeds, names=None, **columns):
    table = pa.table({"img": [{"bytes": encode(noise(seed)), "path": None} for seed in seeds], **columns})
    if names:
        features = {"img": {"_type": "Image"}, **{name: {"names": names, "_type": "ClassLabel"} for name in columns}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path)
    return path


@pytest.mark.parametrize("cache", ["true", "false"])
def test_shards_splits_and_class_names(tmp_path, cache):
    write(tmp_path / "data/train-00000-of-00002.parquet", [0, 1], ["rust", "healthy"], labels=[0, 1])
    write(tmp_path / "data/train-00001-of-00002.parquet", [2], ["rust", "healthy"], labels=[1])
    write(tmp_path / "data/validation-00000-of-00001.parquet", [3], ["healthy"], labels=[0])
    write(tmp_path / "data/test-00000-of-00001.parquet", [4], ["rust", "healthy"], labels=[-1])
    data = load(tmp_path, f"dataset.cache={cache}")
    assert (data.classes, data.train.labels.tolist(), data.val.labels.tolist()) == (["rust", "healthy"], [0, 1, 1], [1])
    assert all_pixels(data.train.images) == [noise(seed).tolist() for seed in range(3)]
    assert data.test is None and data.warnings == ["Passed over the test split: its 1 images have no labels."]


@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.slow
def test_images_that_do_not_fit_in_memory_are_the_same_data(tmp_path, monkeypatch, cache):
    root = write(tmp_path / "a.parquet", range(70), label=[0, 1] * 35)
    fitting = load(root, "dataset.cache=false").train
    monkeypatch.setattr(host, "available_memory", lambda: 1000)
    monkeypatch.delattr("trainer.datasets.sources.parquet_images.io")
    large = load(root, f"dataset.cache={cache}").train
    assert all_pixels(large.images) == all_pixels(fitting.images)
    assert (large.rows.tolist(), large.images.fingerprint()) == (fitting.rows.tolist(), fitting.images.fingerprint())


def test_images_that_fit_nowhere_are_sent_to_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 1000)
    with pytest.raises(UserError, match=r"neither in memory nor in the cache.*Use dataset=shards"):
        load(write(tmp_path / "a.parquet", range(100, 170), label=[0, 1] * 35), "dataset.cache_limit_gb=0.00001")


@pytest.mark.slow
def test_camera_photos_are_decoded_smaller_and_cached_apart(tmp_path):
    table = pa.table({"img": [encode(photo(0, 1400, 1600), "JPEG")] * 2, "label": [0, 1]})
    pq.write_table(table, tmp_path / "a.parquet")
    for overrides, shape in [([], (700, 800, 3)), (["dataset.decode_size=null"], (1400, 1600, 3))]:
        assert load(tmp_path, "dataset.cache=true", *overrides).train.images.read(0).shape == shape


def test_one_file_with_names_for_labels(tmp_path):
    data = load(write(tmp_path / "pets.parquet", range(3), id=[7, 8, 9], Class=["dog", "cat", "dog"]))
    assert (data.classes, data.train.labels.tolist()) == (["cat", "dog"], [1, 0, 1])


def test_two_label_columns_need_a_choice(tmp_path):
    write(tmp_path / "train.parquet", [0, 1], ["a", "b"], fine=[0, 1], coarse=[1, 0])
    with pytest.raises(UserError, match=r"columns are img, fine, coarse. Set dataset\.label_column"):
        load(tmp_path)
    assert load(tmp_path, "dataset.label_column=coarse").train.labels.tolist() == [1, 0]


def test_missing_shards_other_versions_and_damage_are_reported(tmp_path):
    with pytest.raises(UserError, match=r"has no \.parquet files"):
        load(tmp_path)
    shard = write(tmp_path / "a/train-00000-of-00003.parquet", [0, 1], label=[0, 1])
    assert "lacks shards: number 1, 2" in load(tmp_path, "dataset.strict_reading=false").warnings[0]
    write(tmp_path / "b/train-00000-of-00001.parquet", [0, 1], label=[0, None])
    with pytest.raises(UserError, match="one version's folder"):
        load(tmp_path)
    with pytest.raises(UserError, match="train labels include nan"):
        load(tmp_path / "b")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"Cannot read .*of-00003\.parquet"):
        load(shard)


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (["a", "b", "a b"], "the tags a, b"),
        ([["a"], ["b"], ["a", "b"]], "the tags a, b"),
        ([n * 137 for n in range(12)], "look like measurements"),
    ],
)
@pytest.mark.slow
def test_labels_that_are_not_classes_are_refused_unless_the_user_insists(tmp_path, labels, problem):
    file = write(tmp_path / "a.parquet", range(len(labels)), label=labels)
    with pytest.raises(UserError, match=rf"{problem}.*dataset\.check_labels=false"):
        load(file)
    assert len(load(file, "dataset.check_labels=false").classes) == len(labels)


def test_one_hot_lists_are_classes(tmp_path):
    assert load(write(tmp_path / "a.parquet", [0, 1], label=[[0, 1], [1, 0]])).train.labels.tolist() == [1, 0]


@pytest.mark.parametrize(("names", "labels"), [(None, ["moss", "moss"]), (["moss"], [0, 0])])
def test_one_class_is_enough_for_a_run_that_has_begun(tmp_path, names, labels):
    file = write(tmp_path / "a.parquet", [0, 1], names, label=labels)
    with pytest.raises(UserError, match="two or more"):
        load(file)
    assert assemble(load_parquet(file, cache=False), known_classes=["fern", "moss"]).classes == ["moss"]


@pytest.mark.parametrize("form", ["image", "struct", "label", "list"])
def test_a_value_that_repeats_past_the_limit_is_refused_unread(tmp_path, form):
    rows = 20_000
    large = pa.DictionaryArray.from_arrays([0] * rows, ["x" * 2**20] if form in ("label", "list") else [bytes(2**20)])
    columns = {
        "image": {"img": large},
        "struct": {"img": pa.StructArray.from_arrays([large], ["bytes"])},
        "label": {"label": large},
        "list": {"label": pa.ListArray.from_arrays([0] + [rows] * rows, large)},
    }[form]
    table = pa.table({"img": [b"x"] * rows, "label": [0] * rows} | columns)
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, write_statistics=False)
    with pytest.raises(UserError, match=rf"column {next(iter(columns))}.* limit of 1,073,741,824 bytes"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("rows", "size", "options"),
    [(100_000, 1, {}), (100, 2**14, {"use_dictionary": False, "column_encoding": {"img": "DELTA_BYTE_ARRAY"}})],
    ids=["run-length", "shared prefixes"],
)
def test_the_limit_is_for_all_shards_in_any_encoding(tmp_path, monkeypatch, rows, size, options):
    monkeypatch.setattr(parquet_size, "ALWAYS_ALLOWED_BYTES", 4 * 2**20)
    for name in "abc":
        table = pa.table({"img": [bytes(size)] * rows, "label": [0] * rows})
        pq.write_table(table, tmp_path / f"{name}.parquet", write_statistics=False, **options)
    with pytest.raises(UserError, match=r"[bc]\.parquet.* limit of 4,194,304 bytes"):
        load(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "train.parquet")
    with pytest.raises(UserError, match="it is a pipe"):
        load(tmp_path)


def test_twelve_bit_images_get_a_range_that_fits(tmp_path):
    images = [encode(noise(seed)[..., 0].astype(np.uint16) * 16) for seed in range(4)]
    pq.write_table(pa.table({"img": images, "label": [0, 1] * 2}), tmp_path / "train.parquet")
    data = load(tmp_path)
    assert "dataset.value_range=[0,4095]" in data.warnings[0] and data.train.images.read(0).max() > 240
    assert data.details["decoding"]["value_range"] == [0, 4095]
