import gzip
import io
import json
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.image_files import all_pixels, encode, noise, photo
from tests.datasets.sources.shards.making import CLASSES, SIDE, image, load, write_shard, write_sorted, write_tar
from tests.strategies.processes import posix_only
from trainer.config import compose
from trainer.datasets.sources.shards import finding
from trainer.errors import UserError

WHOLE = "dataset.val_fraction=0"


def pixels(*numbers):
    return [noise(number, SIDE, SIDE).tolist() for number in numbers]


def names(data, split="train"):
    return [data.classes[label] for label in data.splits[split].labels]


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
@pytest.mark.slow
def test_each_split_gives_its_images_and_labels_in_order(tmp_path, suffix):
    write_shard(tmp_path / f"train-0.{suffix}", range(20), [0, 1] * 10)
    write_shard(tmp_path / f"train-1.{suffix}", [20, 21], [3, 2])
    write_shard(tmp_path / f"val/0.{suffix}", [22], [1])
    write_shard(tmp_path / f"test-0.{suffix}", [23], [2])
    data = load(tmp_path)
    assert data.classes == (CLASSES if suffix == "parquet" else list("0123"))
    assert [each.labels.tolist() for each in (data.train, data.val, data.test)] == [[0, 1] * 10 + [3, 2], [1], [2]]
    assert [all_pixels(each.images) for each in (data.train, data.val)] == [pixels(*range(22)), pixels(22)]
    assert f"train-1.{suffix}" in data.train.images.name(21)


@pytest.mark.parametrize(
    ("pattern", "count"), [("train-{01..03}.tar", 12), ("train-0[0-1].tar", 8), ("*.tar", 32), ("train-07.tar", 4)]
)
@pytest.mark.slow
def test_a_pattern_chooses_shards(tmp_path, pattern, count):
    for number in range(8):
        write_shard(tmp_path / f"train-{number:02}.tar", range(4), [0, 1] * 2)
    assert len(load(f"'{tmp_path / pattern}'", WHOLE).train) == count


def test_a_pattern_that_the_shell_expanded_is_refused():
    with pytest.raises(UserError, match="Put a pattern in quotes"):
        compose(["dataset=shards", "dataset.root=train-0.tar", "dataset.root=train-1.tar"])


@posix_only
@pytest.mark.parametrize("pattern", ["", "*/*.tar"])
def test_split_folders_may_be_links(tmp_path, pattern):
    (tmp_path / "root").mkdir()
    for number, split in enumerate(["train", "val"]):
        shard = write_shard(tmp_path / f"{number}/0.tar", [number, number + 2], [0, 1])
        (tmp_path / "root" / split).symlink_to(shard.parent)
    assert {name: len(each) for name, each in load(tmp_path / "root" / pattern).splits.items()} == {
        "train": 2,
        "val": 2,
    }


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_file_as_people_write_them(tmp_path, format):
    members = [
        ("./é/a.cls", "\ufeffcat\r\n"),
        ("./é/._a.PNG", b"what macOS adds"),
        (f"{'long/' * 25}b.webp", encode(noise(1, SIDE, SIDE), "WEBP", lossless=True)),
        ("./é/a.PNG", image(0)),
        ("README", "no sample"),
        (f"{'long/' * 25}b.cls", "Käfer"),
        ("c.cls", "cat"),
    ]
    data = load(write_tar(tmp_path / "a.tar", members, format=format), WHOLE)
    assert (names(data), all_pixels(data.train.images)) == (["Käfer", "cat"], pixels(1, 0))
    assert any("1 label without an image" in each for each in data.warnings)


@pytest.mark.parametrize(
    ("overrides", "classes", "labels"),
    [
        ([], ["cat", "dog"], [1, 0]),
        (["objective=multilabel", "dataset.label_column=sights"], ["sea", "sky"], [[1, 1], [0, 0]]),
        (["objective=regression", "dataset.label_column=[age,kg]"], ["age", "kg"], [[3, 0.5], [4, 2]]),
    ],
)
@pytest.mark.slow
def test_labels_in_json(tmp_path, overrides, classes, labels):
    facts = [
        {"label": "dog", "sights": ["sea", "sky"], "age": 3, "kg": 0.5},
        {"label": "cat", "sights": [], "age": 4, "kg": 2},
    ]
    members = [each for n in range(2) for each in ((f"{n}.png", image(n)), (f"{n}.json", json.dumps(facts[n])))]
    data = load(write_tar(tmp_path / "a.tar", members), WHOLE, *overrides)
    assert (data.classes, data.train.labels.tolist()) == (classes, labels)


GOOD = [("0.png", image(0)), ("0.cls", "a"), ("1.png", image(1)), ("1.cls", "b")]


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ([*GOOD, ("2.png", image(2))], r"2 in .*a\.tar has no cls"),
        ([*GOOD, ("1.png", image(2))], r"a\.tar holds 1\.png twice"),
        ([*GOOD, ("1.mask.png", image(2))], r"several images: png.*mask\.png.*dataset\.image_column"),
        ([("cat/0.png", image(0))], "have no labels.*dataset=folder"),
        ([("0.png", image(0)), ("0.txt", "a caption")], r"columns are png, txt\. Set dataset\.label_column"),
        ([("0.txt", "words")], "holds no images"),
        ([("0.png", image(0)), ("0.json", "{")], r"0\.json is not JSON"),
    ],
)
@pytest.mark.slow
def test_unclear_samples_are_refused_by_name(tmp_path, members, problem):
    with pytest.raises(UserError, match=problem):
        load(write_tar(tmp_path / "a.tar", members))


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8])
@pytest.mark.slow
def test_a_shard_that_was_cut_short_is_named(tmp_path, suffix, share):
    shard = write_sorted(tmp_path, suffix, each=16) / f"train-03.{suffix}"
    shard.write_bytes(shard.read_bytes()[: int(shard.stat().st_size * share) // 512 * 512])
    with pytest.raises(UserError, match=rf"train-03\.{suffix}"):
        load(tmp_path)


def test_a_damaged_header_does_not_pass_for_the_end(tmp_path):
    shard = write_tar(tmp_path / "a.tar", GOOD)
    content = bytearray(shard.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        content[archive.getmember("1.png").offset] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"a\.tar as a tar file: it is damaged"):
        load(shard)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar"])
def test_a_compressed_tar_file_is_refused_whatever_it_is_called(tmp_path, name):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / name).write_bytes(gzip.compress(write_tar(tmp_path / "plain", GOOD).read_bytes()))
    with pytest.raises(UserError, match=r"is compressed.*gunzip"):
        load(tmp_path / "shards")


@pytest.mark.parametrize(
    ("root", "problem"),
    [
        ("absent", "does not exist"),
        ("train-{00..08}.tar", r"train-08\.tar: it does not exist"),
        ("train-{00..07.tar", "brace that is not closed"),
        ("{0..999}-{0..9999}.tar", "more than 1,000,000 files"),
    ],
)
def test_a_root_without_its_shards_is_explained(tmp_path, root, problem):
    write_sorted(tmp_path, each=2)
    with pytest.raises(UserError, match=problem):
        load(f"'{tmp_path / root}'")


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
@pytest.mark.slow
def test_the_fingerprint_follows_the_content_and_not_the_place(tmp_path, suffix):
    def fingerprint(folder, numbers):
        return load(write_shard(tmp_path / folder / f"a.{suffix}", numbers, [0, 1]), WHOLE).train.images.fingerprint()

    assert fingerprint("here", [0, 1]) == fingerprint("there", [0, 1]) != fingerprint("here", [0, 2])


@pytest.mark.parametrize(("overrides", "size"), [([], (700, 800)), (["dataset.decode_size=null"], (1400, 1600))])
@pytest.mark.slow
def test_camera_photos_are_decoded_smaller(tmp_path, overrides, size):
    large = encode(photo(0, 1400, 1600), "JPEG")
    shard = write_tar(tmp_path / "a.tar", [("0.jpg", large), *GOOD[1:]])
    assert np.shape(load(shard, WHOLE, "transform=imagenet", *overrides).train.images.read(0)) == (*size, 3)


@pytest.mark.parametrize("pattern", ["{0..99999999999}", "{a,{b,c{0..99999999999}}}", "{x," + "{a..z}" * 9 + "}"])
def test_too_many_files_are_refused_before_any_is_listed(tmp_path, pattern):
    with pytest.raises(UserError, match="more than 1,000,000 files"):
        load(f"'{tmp_path / pattern}.tar'")


@pytest.mark.parametrize(
    ("pattern", "count"), [("{7..-3..2}{a..e}", 30), ("{a{0..9},b{0..99},}{x}", 111), ("{{0..2}}", 3), ("{1..3..0}", 3)]
)
@pytest.mark.slow
def test_braces_are_counted_as_they_expand(tmp_path, monkeypatch, pattern, count):
    root = f"'{tmp_path}/train-{pattern}.tar'"
    monkeypatch.setattr(finding, "MOST_FILES", count)
    with pytest.raises(UserError, match="does not exist"):
        load(root)
    monkeypatch.setattr(finding, "MOST_FILES", count - 1)
    with pytest.raises(UserError, match=f"more than {count - 1} files"):
        load(root)


@pytest.mark.parametrize("source", ["shards", "parquet"])
@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        (pa.array([0, 1]), "classification"),
        (pa.array(["ant", "bee"]), "classification"),
        (pa.array(["ant", "bee"]).dictionary_encode(), "classification"),
        (pa.array([["ant"], ["ant", "bee"]]), "multilabel"),
        (pa.array([0.5, 1.5], pa.float32()), "regression"),
    ],
)
@pytest.mark.slow
def test_a_test_split_whose_labels_are_null_is_passed_over(tmp_path, source, labels, objective):
    for split, column in (("train", labels), ("test", labels.take(pa.nulls(2, pa.int32())))):
        pq.write_table(pa.table({"image": [image(0), image(1)], "label": column}), tmp_path / f"{split}.parquet")
    data = load(tmp_path, f"dataset={source}", f"objective={objective}", "dataset.label_column=label", WHOLE)
    assert (len(data.train), data.test) == (2, None)
    assert "Passed over the test split: its 2 images have no labels." in data.warnings


def test_a_null_among_categories_is_not_taken_for_one(tmp_path):
    labels = pa.array(["ant", "bee", None]).dictionary_encode()
    pq.write_table(pa.table({"image": [image(0), image(1), image(2)], "label": labels}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="train labels include None"):
        load(tmp_path)


def test_null_labels_in_a_tar_file_are_passed_over_too(tmp_path):
    for split, labels in (("train", "ab"), ("test", [None, None])):
        members = [each for n in range(2) for each in ((f"{n}.png", image(n)), (f"{n}.json", {"label": labels[n]}))]
        write_tar(tmp_path / f"{split}.tar", members)
    assert load(tmp_path, WHOLE).test is None


@posix_only
def test_labels_that_were_rewritten_with_the_same_size_and_date_are_read_anew(tmp_path):
    before = write_tar(shard := tmp_path / "a.tar", GOOD).stat()
    assert names(load(shard, WHOLE)) == ["a", "b"]
    write_tar(shard, [GOOD[0], ("0.cls", "b"), GOOD[2], ("1.cls", "a")])
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert names(load(shard, WHOLE)) == ["b", "a"]
