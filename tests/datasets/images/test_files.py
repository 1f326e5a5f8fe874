import os
import pickle
import shutil

import numpy as np
import pytest

from tests.datasets.image_files import all_pixels, encode, noise, write_files
from trainer.datasets.images import files
from trainer.datasets.images.files import FileImages, PathArray


def test_paths_come_back_as_given():
    paths = ["/a/猫.jpg", "", "/b/c d.png"]
    packed = PathArray(paths)
    assert list(packed) == [packed[np.int64(row)] for row in range(3)] == paths
    with pytest.raises(IndexError):
        packed[3]


def test_files_are_read_after_pickling(tmp_path):
    images = pickle.loads(pickle.dumps(FileImages(write_files(tmp_path, "a.png", "猫.png"), 3)))
    assert all_pixels(images) == [noise(0).tolist(), noise(1).tolist()]


@pytest.mark.parametrize("budget", [files.FINGERPRINT_BYTES, 1])
def test_the_fingerprint_follows_content_not_place(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(files, "FINGERPRINT_BYTES", budget)
    paths = [tmp_path / "0.bmp", tmp_path / "1.bmp"]
    for seed, path in enumerate(paths):
        path.write_bytes(encode(noise(seed, 64, 64), "BMP"))
    original = FileImages(paths, 3).fingerprint()
    copies = [shutil.copy(path, path.with_suffix(".copy")) for path in paths]
    assert FileImages(copies, 3).fingerprint() == original
    assert FileImages(paths[::-1], 3).fingerprint() != original
    assert FileImages(paths, 1).fingerprint() != original
    paths[1].write_bytes(encode(noise(9, 64, 64), "BMP"))  # the same size
    os.utime(paths[1], (1, 1))
    assert FileImages(paths, 3).fingerprint() != original


def test_unchanged_files_are_not_read_again(tmp_path, monkeypatch):
    paths = write_files(tmp_path, "a.png", "b.png")
    first = FileImages(paths, 3)
    expected = first.fingerprint(), first.unreadable()
    monkeypatch.setattr(files, "read_file", lambda *args, **kwargs: pytest.fail("a file was read"))
    second = FileImages(paths, 3)
    assert (second.fingerprint(), second.unreadable()) == expected
