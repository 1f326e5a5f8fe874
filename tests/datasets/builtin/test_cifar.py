import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.datasets.published_files import (
    archive_bytes,
    assert_holds,
    cifar10_files,
    cifar100_files,
    contents,
    load,
    md5,
    samples,
    write_files,
)
from trainer.datasets.builtin import cifar
from trainer.errors import UserError

SPLITS = samples((32, 32, 3))
FILES = cifar10_files(SPLITS)
ARCHIVE = archive_bytes(FILES)
INNER = "cifar-10-batches-py"


@pytest.mark.parametrize(
    ("folder", "files", "root"),
    [
        (INNER, FILES, ""),
        (INNER, FILES, INNER),
        (f"CIFAR10/{INNER}", FILES, ""),
        ("", {"cifar-10-python.tar.gz": ARCHIVE}, ""),
        ("", {"cifar-10-python.tar.gz": ARCHIVE}, "cifar-10-python.tar.gz"),
        ("", {"cifar-10-python.tar": archive_bytes(FILES, mode="w")}, ""),
    ],
)
def test_every_layout_gives_the_same_data_and_writes_nothing(tmp_path, folder, files, root):
    write_files(tmp_path / folder, files)
    before = sorted(tmp_path.rglob("*"))
    data = load("cifar10", tmp_path / root)
    assert_holds(data, SPLITS)
    assert data.classes == cifar.CIFAR10.classes
    assert len(data.warnings) == 1 and "official CIFAR-10" in data.warnings[0] and data.details["copy"]
    assert sorted(tmp_path.rglob("*")) == before


def test_cifar100_shares_a_root_with_cifar10(tmp_path):
    splits = samples((32, 32, 3), classes=100)
    write_files(tmp_path / INNER, FILES)
    write_files(tmp_path / "cifar-100-python", cifar100_files(splits))
    data = load("cifar100", tmp_path)
    assert_holds(data, splits)
    assert len(set(data.classes)) == 100 and data.classes == sorted(data.classes)
    assert_holds(load("cifar10", tmp_path), SPLITS)


@pytest.mark.parametrize("files", [FILES, {"cifar-10-python.tar.gz": ARCHIVE}])
def test_official_files_give_no_warning(tmp_path, monkeypatch, files):
    monkeypatch.setattr(cifar, "CIFAR10", replace(cifar.CIFAR10, digests=set(map(md5, FILES.values()))))
    assert load("cifar10", write_files(tmp_path, files)).warnings == []


def test_official_classes_in_another_order_are_put_back(tmp_path):
    backwards = {name: (pixels, 9 - labels) for name, (pixels, labels) in SPLITS.items()}
    write_files(tmp_path, cifar10_files(backwards, cifar.CIFAR10.classes[::-1]))
    assert_holds(load("cifar10", tmp_path), SPLITS)


def test_other_classes_keep_their_names(tmp_path):
    names = list("abcdefghij")
    data = load("cifar10", write_files(tmp_path, cifar10_files(SPLITS, names)))
    assert_holds(data, SPLITS)
    assert data.classes == names


def batch(**changes):
    return pickle.dumps({"data": np.zeros((2, 3072), np.uint8), "labels": [0, 1], **changes})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data_batch_3", FILES["data_batch_3"][:-100], "cut short"),
        ("data_batch_3", b"", "empty"),
        ("data_batch_3", b"<html>Not found</html>", "not a pickle"),
        ("data_batch_3", pickle.dumps([1]), "no entry 'data'"),
        ("test_batch", batch(data=np.zeros((2, 3072))), "not a uint8 array"),
        ("test_batch", batch(labels=[0]), "1 labels for 2 images"),
        ("test_batch", batch(labels=[0, 10]), "from 0 to 9"),
        ("test_batch", batch(labels=[0, -1]), "from 0 to 9"),
        ("test_batch", batch(labels=["a", None]), "from 0 to 9"),
        ("test_batch", batch(labels=print), "only plain data"),
        ("batches.meta", pickle.dumps({"label_names": 3}), "class names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_bad_batch_is_named_and_kept(tmp_path, name, content, cause):
    before = contents(write_files(tmp_path / INNER, FILES | {name: content}))
    with pytest.raises(UserError, match=f"{re.escape(str(tmp_path / INNER / name))}.*{cause}"):
        load("cifar10", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", ARCHIVE[:20], ARCHIVE[:30_000], ARCHIVE[:-4], ARCHIVE[:-8] + bytes(8), archive_bytes({"x": b""})],
    ids=["empty", "html", "only a header", "half", "no trailer", "wrong crc", "other files"],
)
def test_a_bad_archive_is_named(tmp_path, content):
    with pytest.raises(UserError, match=r"Cannot read .*cifar-10-python\.tar\.gz"):
        load("cifar10", write_files(tmp_path, {"cifar-10-python.tar.gz": content}))


def test_a_missing_batch_is_named_unless_the_archive_is_there(tmp_path):
    (write_files(tmp_path / INNER, FILES) / "data_batch_4").unlink()
    with pytest.raises(UserError, match="lacks data_batch_4"):
        load("cifar10", tmp_path)
    assert_holds(load("cifar10", write_files(tmp_path, {"cifar-10-python.tar.gz": ARCHIVE})), SPLITS)
