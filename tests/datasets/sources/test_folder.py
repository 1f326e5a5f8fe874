import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.datasets.image_files import all_pixels, encode, noise, write_files
from trainer.config import compose, validate
from trainer.datasets import ArrayImages, load_data
from trainer.datasets.images import decode, files
from trainer.errors import UserError

NAMES = [f"train/{name}/{number}.png" for name in ("cat", "dog") for number in range(5)]


@pytest.fixture
def root(tmp_path):
    write_files(tmp_path / "pets", *NAMES)
    return tmp_path / "pets"


def load(root, *overrides, option="folder"):
    return load_data(validate(compose([f"dataset={option}", f"dataset.root={root}", *overrides])).dataset)


@pytest.mark.parametrize("option", ["folder", "imagenet"])
@pytest.mark.slow
def test_the_shipped_options_load_a_folder(root, option):
    data = load(root, "dataset.download=false", "dataset.val_fraction=0.2", option=option)
    assert data.classes == ["cat", "dog"] and data.source == str(root)
    assert (len(data.train), len(data.val), data.test) == (8, 2, None)
    assert data.train.labels.tolist() == [0] * 5 + [1] * 5
    assert isinstance(data.train.images, ArrayImages)
    assert all_pixels(data.train.images) == [noise(seed).tolist() for seed in range(10)]
    config = compose([f"dataset={option}", f"dataset.root={root}"])
    assert config.dataset.name == option
    assert config.transform == compose([f"transform={'photos' if option == 'folder' else option}"]).transform


@pytest.mark.slow
def test_the_folders_own_splits_are_kept(root):
    write_files(root, "val/dog/1.png", "test/cat/1.png", "test/dog/1.png", first=100)
    data = load(root)
    assert (len(data.train), data.val.labels.tolist(), data.test.labels.tolist()) == (10, [1], [0, 1])


@pytest.mark.parametrize("overrides", [[], ["dataset.channels=1", "dataset.downscale=6"]])
@pytest.mark.slow
def test_the_cache_changes_no_result(root, overrides):
    cached, streamed = (load(root, f"dataset.cache={mode}", *overrides) for mode in ("true", "false"))
    assert cached.train.images.read(0).shape == ((6, 8, 1) if overrides else (12, 16, 3))
    assert all_pixels(cached.train.images) == all_pixels(streamed.train.images)
    assert cached.train.images.fingerprint() == streamed.train.images.fingerprint()
    assert json.dumps(cached.details) == json.dumps(streamed.details)
    assert cached.details["downscale"] == (6 if overrides else None)


def test_a_second_start_opens_no_image(root, monkeypatch):
    expected = load(root).train.images
    monkeypatch.setattr(files, "read_file", lambda *args, **kwargs: pytest.fail("a file was read"))
    images = load(root).train.images
    assert (all_pixels(images), images.fingerprint()) == (all_pixels(expected), expected.fingerprint())


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no change time")
def test_a_file_replaced_with_the_same_size_and_date_is_noticed(root):
    before = load(root).train.images.fingerprint()
    path = root / NAMES[0]
    stat = path.stat()
    path.write_bytes(encode(noise(77)))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    images = load(root).train.images
    assert images.read(0).tolist() == noise(77).tolist() and images.fingerprint() != before


@pytest.mark.slow
def test_changed_settings_and_new_files_are_noticed(root):
    load(root)
    assert load(root, "dataset.channels=1").train.images.read(0).shape == (12, 16, 1)
    write_files(root, "train/dog/new.png")
    assert len(load(root).train.images) == 11


@pytest.mark.slow
def test_a_copied_folder_keeps_its_fingerprint(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert load(copy).train.images.fingerprint() == load(root).train.images.fingerprint()


@pytest.mark.slow
def test_spawned_workers_read_cached_and_streamed_images(root):
    images = [load(root, f"dataset.cache={mode}").train.images for mode in ("true", "false")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(all_pixels, images)) == [all_pixels(images[0])] * 2


@pytest.mark.parametrize("cache", ["auto", "false"])
@pytest.mark.parametrize("kept", [0, 100])
@pytest.mark.slow
def test_a_truncated_file_is_named_and_skipped_only_on_request(root, cache, kept):
    os.truncate(root / "train/cat/3.png", kept)
    with pytest.raises(UserError, match=r"3\.png.*dataset\.skip_unreadable=true"):
        all_pixels(load(root, f"dataset.cache={cache}").train.images)
    data = load(root, f"dataset.cache={cache}", "dataset.skip_unreadable=true")
    assert data.train.labels.tolist() == [0] * 4 + [1] * 5
    assert all_pixels(data.train.images) == [noise(seed).tolist() for seed in range(10) if seed != 3]
    assert data.details["skipped_unreadable"] == {"train": 1}
    assert "Skipped 1 of 10 train images" in data.warnings[0] and "3.png" in data.warnings[0]


def test_skipping_may_not_empty_a_class(root):
    for path in (root / "train/dog").iterdir():
        path.write_text("not an image")
    with pytest.raises(UserError, match="class dog"):
        load(root, "dataset.skip_unreadable=true")


def test_a_missing_heic_decoder_is_reported_before_streaming(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(decode, "_formats", decode._formats.__wrapped__)
    (root / "train/dog/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(UserError, match="heic extra"):
        load(root, "dataset.cache=false")


def test_too_small_a_limit_warns_or_refuses(root):
    assert "cannot be cached" in load(root, "dataset.cache_limit_gb=0.000001").warnings[0]
    with pytest.raises(UserError, match=r"need about 6\.0 kB"):
        load(root, "dataset.cache_limit_gb=0.000001", "dataset.cache=true")


@pytest.mark.parametrize("setting", ["channels=2", "cache=sometimes", "downscale=0", "cache_limit_gb=-1"])
def test_impossible_settings_are_named(root, setting):
    with pytest.raises(UserError, match=f"dataset.{setting.split('=')[0]}"):
        load(root, f"dataset.{setting}")
