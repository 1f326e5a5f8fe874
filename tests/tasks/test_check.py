import re

import pytest

from tests.datasets.image_files import encode, noise, write_files
from trainer.cli import main

NAMES = [f"train/{name}/{number}.png" for name in ("cat", "dog") for number in range(10)]


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    write_files(tmp_path / "pets", *NAMES, "val/dog/1.png")
    monkeypatch.chdir(tmp_path)

    def run(*overrides):
        status = main(["task=check", "dataset=folder", "dataset.root=pets", *overrides])
        return status, "".join(capsys.readouterr()).replace("\\", "/")

    return run


def test_counts_sizes_and_copies_are_reported_and_nothing_is_written(check, tmp_path):
    (tmp_path / "pets/val/dog/copy.bmp").write_bytes(encode(noise(3), "BMP"))
    (tmp_path / "pets/train/cat/wide.png").write_bytes(encode(noise(0, 9, 40)))
    assert "1 of the 21 training images have a copy in val, and are left out" in check()[1]
    status, text = check("dataset.overlap=keep")
    assert status == 0
    assert re.search(r"Class +train +val\ncat +11 +0\ndog +10 +2\nAll +21 +2", text)
    assert "16×12 (22), 40×9 (1)" in text and "16 to 40" in text
    assert re.search(r"1 in train and val\n.*train/cat/3\.png \(train, cat\) = .*copy\.bmp \(val, dog\)", text)
    assert "with different labels: 1" in text
    assert [path.name for path in tmp_path.iterdir()] == ["pets"]


def test_every_unreadable_file_is_listed_and_fails_unless_skipped(check, tmp_path):
    for name in NAMES[:2]:
        (tmp_path / "pets" / name).write_bytes(b"broken")
    status, text = check()
    assert status == 2 and all(name in text for name in NAMES[:2])
    status, text = check("dataset.skip_unreadable=true")
    assert status == 0 and "Skipped 2 of 20" in text and "different splits: none" in text


def test_one_odd_size_fails_a_transform_that_does_not_resize(check, tmp_path):
    assert check("transform=normalize")[0] == 0
    assert check("transform=normalize", "loader.drop_last=true")[0] == 2
    (tmp_path / "pets" / NAMES[1]).write_bytes(encode(noise(0, 9, 40)))
    status, text = check("transform=normalize")
    assert status == 2 and "cannot share a batch" in text


def test_a_folder_without_a_root_says_what_to_pass(capsys):
    assert main(["task=check", "dataset=folder"]) == 2
    assert "Add dataset.root=PATH" in capsys.readouterr().err
