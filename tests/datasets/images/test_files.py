import os
import pickle
import shutil

import numpy as np
import pytest

import trainer
from tests.datasets.image_files import all_pixels, encode, noise, write_files
from tests.running import identical, weights
from trainer.config import validate
from trainer.datasets import load_data
from trainer.datasets.images import files
from trainer.datasets.images.files import FileImages, PathArray
from trainer.errors import RunError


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


def uncached(root):
    return ["dataset=folder", f"dataset.root={root}", "dataset.cache=false", "transform=normalize"]


def test_a_touched_or_restored_file_is_read_on_and_an_edited_one_is_not(tmp_path):
    paths = write_files(tmp_path, "a/1.bmp", "b/1.bmp")
    paths[0].write_bytes(original := encode(noise(0, 200, 200), "BMP"))
    images = load_data(validate(trainer.compose(uncached(tmp_path))).dataset).train.images
    for each in (images, pickle.loads(pickle.dumps(images))):
        paths[0].write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
        os.utime(paths[0], (1, 1))
        with pytest.raises(RunError, match=r"1\.bmp was replaced"):
            each.read(0)
        paths[0].write_bytes(original)
        paths[0].chmod(0o600)
        np.testing.assert_array_equal(each.read(0), noise(0, 200, 200))


@pytest.mark.slow
@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_bytes(encode(noise(99)))])
def test_a_run_stops_at_a_changed_file_and_resumes_once_it_is_back(tmp_path, harm):
    path, *_ = write_files(tmp_path / "data", *(f"{name}/{number}.png" for name in "ab" for number in range(4)))
    settings = [*uncached(tmp_path / "data"), "train.epochs=3", "loader.num_workers=0", "dataset.val_fraction=0"]
    original, pending = path.read_bytes(), [harm]

    class Meddler(trainer.Callback):
        def on_epoch_end(self, run, metrics):
            if pending:
                pending.pop()(path)

    trainer.fit(trainer.compose([*settings, f"output_dir={tmp_path / 'whole'}"]))
    with pytest.raises(RunError, match=r"0\.png was .* Put the original back.*task=resume") as caught:
        trainer.fit(trainer.compose([*settings, f"output_dir={tmp_path / 'run'}"]), callbacks=[Meddler()])
    assert "skip_unreadable" not in str(caught.value)
    path.write_bytes(original)
    trainer.fit(trainer.compose(["task=resume", f"run={tmp_path / 'run'}"]), callbacks=[Meddler()])
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "whole"))
