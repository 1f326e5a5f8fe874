import gc
import multiprocessing
import os
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from filelock import FileLock
from PIL import Image

from tests.datasets.image_files import all_pixels, noise
from trainer import host
from trainer.datasets.base import ArrayImages, Images
from trainer.datasets.cache.decoded import SAMPLE_SIZE
from trainer.datasets.cache.folder import store_dir
from trainer.datasets.cache.format import INDEX, PIXELS
from trainer.datasets.options import ImageOptions
from trainer.errors import UserError

MIXED = [(40, 60), (61, 40), (8, 90)]


class Source(Images):
    """Noise in the given sizes, which counts its reads. By default it comes to 300 kB."""

    channels = 3

    def __init__(self, sizes=((100, 100),) * 10):
        self.sizes = sizes
        self.reads = []

    def __len__(self):
        return len(self.sizes)

    def read(self, row):
        self.reads.append(row)
        return noise(row, *self.sizes[row])

    def fingerprint(self):
        return "source"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def applied(source, key="key", **settings):
    source.cache_key, warnings = key, []
    return ImageOptions(**settings).apply(source, "train", warnings, survey=False), warnings


def cached(source, key="key", **settings):
    return applied(source, key, **{"cache": True, **settings})[0]


def is_cached(key):
    cached(source := Source(), key)
    return not source.reads


def stored_bytes():
    return sum(file.stat().st_size for file in store_dir().rglob(f"{PIXELS}*"))


@pytest.mark.parametrize("memory", [0, 2**30])
@pytest.mark.parametrize("downscale", [None, 20])
@pytest.mark.parametrize("sizes", [MIXED, [(30, 40)] * 700])
def test_caching_changes_neither_pixels_nor_fingerprint(monkeypatch, sizes, downscale, memory):
    monkeypatch.setattr(host, "available_memory", lambda: memory)
    streamed = cached(Source(sizes), cache=False, downscale=downscale)
    assert not store_dir().exists()
    images = cached(Source(sizes), downscale=downscale)
    assert isinstance(images, ArrayImages) == (sizes is not MIXED)
    pickled = pickle.dumps(images)
    assert len(pickled) < 1000
    for copy in (images, pickle.loads(pickled)):
        assert (len(copy), copy.channels, copy.fingerprint()) == (len(sizes), 3, streamed.fingerprint())
        assert all(np.array_equal(copy.read(row), streamed.read(row)) for row in range(len(sizes)))
        assert copy.read(0).flags.writeable


def test_writing_to_mapped_pixels_does_not_reach_the_cache(monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 0)
    cached(Source()).pixels[:] = 0
    np.testing.assert_array_equal(cached(Source()).read(0), noise(0, 100, 100))


def test_downscaling_is_torchvisions_resize_but_never_enlarges():
    from torchvision.transforms.v2.functional import resize

    images = cached(Source(MIXED), downscale=20)
    for row in (0, 1):
        expected = resize(Image.fromarray(noise(row, *MIXED[row])), [20])
        np.testing.assert_allclose(images.read(row).astype(int), np.asarray(expected), atol=1)
    np.testing.assert_array_equal(images.read(2), noise(2, *MIXED[2]))
    assert images.fingerprint() != cached(Source(MIXED)).fingerprint()


def test_an_entry_serves_only_its_own_key_and_settings():
    assert not is_cached("a")
    assert is_cached("a")
    assert not is_cached("b")
    assert cached(Source(), "a", downscale=10).read(0).shape == (10, 10, 3)


def test_user_code_is_not_cached():
    source = Source()
    source.runs_user_code = True
    assert cached(source) is source


@pytest.mark.parametrize("name", [PIXELS, INDEX])
@pytest.mark.parametrize("size", [0, 100])
@pytest.mark.slow
def test_a_damaged_entry_is_rebuilt(name, size):
    os.truncate(cached(Source()).folder / name, size)
    assert all_pixels(cached(Source())) == all_pixels(Source())


@pytest.mark.slow
def test_the_least_recently_used_entry_is_evicted():
    for age, key in enumerate("ab"):
        os.utime(cached(Source(), key).folder, (age, age))
    assert is_cached("a")
    gc.collect()
    cached(Source(), "c", cache_limit_gb=0.0007)
    assert stored_bytes() == 600_000
    assert [is_cached(key) for key in "acb"] == [True, True, False]


def test_an_entry_in_use_is_not_evicted():
    in_use = cached(Source(), "a")
    with pytest.raises(UserError, match=r"about 300\.2 kB .* allows 500\.0 kB, of which 300\.\d kB is in use"):
        cached(Source(), "b", cache_limit_gb=0.0005)
    assert all_pixels(pickle.loads(pickle.dumps(in_use))) == all_pixels(Source())


def test_auto_streams_without_decoding_everything_or_evicting_anything():
    cached(Source(), "other")
    source = Source([(100, 100)] * 1000)
    images, [warning] = applied(source, cache_limit_gb=0.001)
    assert images is source and len(source.reads) == SAMPLE_SIZE
    assert "30.0 MB" in warning and "1.0 MB" in warning
    assert is_cached("other")


def test_the_limit_holds_when_the_estimate_is_too_low():
    source = Source([(2, 2)] * 1500 + [(500, 500)] + [(2, 2)] * 500)
    with pytest.raises(UserError, match="cache_limit_gb"):
        cached(source, cache_limit_gb=0.0005)
    assert len(source.reads) > SAMPLE_SIZE and stored_bytes() == 0


def test_a_small_disk_is_refused_with_the_figures(monkeypatch, tmp_path):
    small = shutil.disk_usage(tmp_path)._replace(total=2_000_000, free=250_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: small)
    with pytest.raises(UserError, match=r"about 300\.2 kB and the disk .* can spare 150\.0 kB"):
        cached(Source())


def test_an_unusable_cache_folder_only_stops_a_run_that_insists(tmp_path):
    (tmp_path / "trainer").write_text("a file in the way")
    images, [warning] = applied(source := Source())
    assert images is source and "cannot be written" in warning
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        cached(source)


def test_simultaneous_builders_decode_once():
    sources = [Source([(20, 20)] * 300) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(cached, sources))
    assert sum(bool(source.reads) for source in sources) == 1
    assert all(np.array_equal(images.read(299), noise(299, 20, 20)) for images in results)


class Stalling(Source):
    """Stops for good in the middle of a build, after saying so."""

    def __init__(self, stalled):
        super().__init__([(100, 100)] * 1000)
        self.stalled = stalled

    def read(self, row):
        if row == 999 and len(self.reads) > SAMPLE_SIZE:
            while not stored_bytes():
                threading.Event().wait(0.01)
            self.stalled.set()
            threading.Event().wait()
        return super().read(row)


@pytest.mark.slow
def test_a_killed_builder_blocks_nobody_and_leaves_nothing_half_done():
    context = multiprocessing.get_context("spawn")
    stalled = context.Event()
    builder = context.Process(target=cached, args=(Stalling(stalled),))
    builder.start()
    try:
        assert stalled.wait(60)
        with pytest.raises(UserError, match=r"30\.0 MB is in use"):  # what it has reserved, not only written
            cached(Source(), "other", cache_limit_gb=0.0301)
    finally:
        builder.kill()
        builder.join()
    assert stored_bytes() > 0
    images = cached(Source([(100, 100)] * 1000))
    np.testing.assert_array_equal(images.read(999), noise(999, 100, 100))
    assert stored_bytes() == 30_000_000


def zero_half(folder):
    with (folder / PIXELS).open("r+b") as file:
        file.write(bytes(150_000))


@pytest.mark.parametrize("memory", [0, 2**30])
def test_an_entry_with_other_pixels_is_rebuilt(monkeypatch, memory):
    monkeypatch.setattr(host, "available_memory", lambda: memory)
    zero_half(cached(Source()).folder)
    assert all_pixels(cached(Source())) == all_pixels(Source())
    assert is_cached("key")


def test_an_entry_without_a_checksum_is_rebuilt():
    np.savez(cached(Source()).folder / INDEX, shapes=[[100, 100, 3]] * 10, fingerprint="source")
    assert not is_cached("key")


def test_a_read_only_cache_is_used_while_it_is_sound(monkeypatch):
    folder = cached(Source()).folder

    def refuse(*_args, **_kwargs):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(FileLock, "acquire", refuse)
    source = Source()
    assert all_pixels(cached(source)) == all_pixels(Source()) and not source.reads
    zero_half(folder)
    images, [warning] = applied(source)
    assert images is source and "cannot be written" in warning


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's account of a map")
@pytest.mark.parametrize("sizes", [[(1000, 1001)] * 12, [(1000, 1001), (999, 1200)] * 6])
@pytest.mark.slow
def test_large_images_are_resident_only_while_in_use(sizes):
    images = cached(Source(sizes))

    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if each.path == str(images.folder / PIXELS))

    assert isinstance(images, ArrayImages) == (len(set(sizes)) == 1)
    assert all(np.array_equal(images.read(row), noise(row, *sizes[row])) for row in range(12))
    assert resident() == 0
    half = images.read(3)[500:]
    assert np.array_equal(half, noise(3, *sizes[3])[500:]) and resident() >= half.nbytes
