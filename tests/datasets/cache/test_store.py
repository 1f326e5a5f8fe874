"""The store as a whole: who may read it, what counts towards its limit, and what it leaves alone."""

import gc
import hashlib
import os
import stat

import pytest

from tests.datasets.image_files import encode, noise
from tests.datasets.published_files import (
    archive_bytes,
    assert_holds,
    cifar10_files,
    load,
    samples,
    write_files,
)
from tests.datasets.sources.shards import making
from tests.strategies.processes import posix_only
from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.cache import values
from trainer.datasets.cache.folder import ENTRY_MARK, place_of, store_dir, value_file
from trainer.datasets.cache.store import Entry
from trainer.datasets.cache.values import recall, remember

HASH = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    limit = values.limit_gb.set(1)
    umask = os.umask(0o022)
    yield tmp_path / "cache" / "trainer"
    os.umask(umask)
    values.limit_gb.reset(limit)


def load_photos(root, *overrides):
    write_files(root, {f"{'ab'[seed % 2]}/{seed}.png": encode(noise(seed, 10, 10)) for seed in range(20)})
    data = load_data(validate(compose(["dataset=folder", f"dataset.root={root}", *overrides])).dataset)
    data.train.images.fingerprint()


def modes(*paths):
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@posix_only
def test_only_its_user_can_read_the_cache(tmp_path, cache):
    load_photos(tmp_path / "photos")
    making.load(making.write_sorted(tmp_path / "shards", each=2))
    filled = [path for path in cache.rglob("*") if path.is_dir() or path.stat().st_size]
    assert len(filled) > 12 and set(modes(cache, *filled)) == {0o700, 0o600}
    assert list(cache.iterdir()) == [store_dir()]


@pytest.mark.parametrize("mode", ["auto", "false"])
@pytest.mark.slow
def test_checks_of_files_count_towards_the_limit(tmp_path, cache, mode):
    for number in range(8):
        load_photos(tmp_path / str(number), f"dataset.cache={mode}", "dataset.cache_limit_gb=0.000002")
        assert 0 < size_of(cache) <= 2000


def test_indexes_of_shards_count_towards_the_limit(tmp_path, cache):
    making.load(making.write_sorted(tmp_path / "shards", each=2), "dataset.cache_limit_gb=0.000004")
    assert 0 < size_of(cache) <= 4000


@pytest.mark.slow
def test_values_and_entries_of_any_content_go_in_the_order_of_their_last_use():
    remember("old", "x" * 1000)
    remember("used", "x" * 1000)
    folder = write_files(Entry("entry").folder, {"any/name": bytes(1000)})
    gc.collect()
    for age, path in enumerate([value_file("used"), value_file("old"), folder]):
        os.utime(path, (age, age))
    assert recall("used")
    Entry("new").reserve(1000, limit=3500)
    assert (recall("old"), folder.exists()) == (None, True)
    Entry("new").reserve(1000, limit=2500)
    assert (recall("used"), folder.exists()) == ("x" * 1000, False)


def test_a_value_that_cannot_fit_evicts_nothing():
    remember("small", 1)
    values.limit_gb.set(1e-6)
    remember("large", "x" * 1000)
    assert (recall("small"), recall("large")) == (1, None)


def test_a_damaged_value_is_missing():
    remember("key", [1, 2, 3])
    value_file("key").write_bytes(value_file("key").read_bytes().replace(b"2,", b"7,"))
    assert recall("key") is None


@posix_only
def test_an_earlier_cache_is_closed_and_brought_under_the_limit(cache):
    earlier = [
        "decoded/store.lock",
        f"decoded/{HASH}/pixels.bin",
        f"file-checks/{'a' * 32}.json",
        f"choices/{'c' * 32}.json",
        f"shard-indexes/{'b' * 32}",
        f"downloads/{HASH[:16]}/archive",
    ]
    write_files(cache, {name: bytes(1000 * (name != earlier[0])) for name in earlier})
    entry = Entry("new")
    assert modes(cache, store_dir()) == [0o700, 0o700]
    assert list(cache.iterdir()) == [store_dir()] and size_of(cache) == 1000 * len(earlier[1:])
    entry.reserve(1, limit=500)
    assert size_of(cache) < 500


def test_downloads_in_an_earlier_cache_are_still_found(tmp_path, cache):
    name = hashlib.sha256(os.fsencode(tmp_path / "root")).hexdigest()[:16]
    images = samples((32, 32, 3))
    write_files(cache / "downloads" / name, {"cifar-10-python.tar.gz": archive_bytes(cifar10_files(images))})
    assert_holds(load("cifar10", tmp_path / "root", download=False), images)


@posix_only
def test_what_the_store_did_not_make_keeps_its_content_and_its_mode(tmp_path, cache):
    names = ["notes.txt", "decoded/holiday/1.png", "decoded/list.txt", "downloads/paper.pdf", "file-checks/mine.json"]
    names += [f"decoded/{'d' * 32}/meta.yaml", f"decoded/{'e' * 32}"]  # as other tools name things
    write_files(cache, dict.fromkeys(names, bytes(1000)))
    (cache / "choices").mkdir()
    (cache / "decoded" / "empty").mkdir()
    (cache / "decoded" / ("c" * 32)).symlink_to(write_files(tmp_path / "linked", {"1.png": bytes(1000)}))
    theirs = [cache, *cache.rglob("*"), tmp_path / "linked/1.png"]
    before = modes(*theirs)
    earlier = write_files(cache / "decoded" / HASH, {"pixels.bin": bytes(1000)})
    entry = Entry("new")
    assert modes(earlier, entry.folder) == [0o700, 0o700]
    entry.reserve(1, limit=500)
    assert not earlier.exists()
    assert modes(*theirs) == before and all(path.read_bytes() == bytes(1000) for path in theirs if path.is_file())


@posix_only
def test_an_empty_folder_that_the_user_made_keeps_its_mode(tmp_path, cache):
    cache.mkdir(parents=True)
    load_photos(tmp_path / "photos")
    assert modes(cache, store_dir()) == [0o755, 0o700]


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only the superuser can give a folder away")
def test_another_users_entry_is_neither_written_nor_closed_nor_evicted():
    theirs = write_files(place_of("theirs"), {"pixels.bin": bytes(1000), ENTRY_MARK: b""})
    os.chown(theirs, 12345, 12345)
    Entry("mine").reserve(1, limit=500)
    with pytest.raises(PermissionError, match="belongs to another user"):
        Entry("theirs")
    assert modes(theirs, store_dir()) == [0o755, 0o755] and size_of(theirs) == 1000 and len(list(theirs.iterdir())) == 2
