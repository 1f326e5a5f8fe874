import os
import re
from pathlib import Path

import pytest

from tests.datasets.image_files import write_files
from trainer.datasets.sources.folder import load_folder
from trainer.errors import UserError

TRAIN = ["train/cat/1.png", "train/dog/1.png"]
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")


def scan(root, *names):
    write_files(root, *names)
    return load_folder(root, infer_layout=False)


def test_order_and_labels_are_image_folders(tmp_path):
    from torchvision.datasets import ImageFolder

    names = [
        "b/2.png",
        "b/10.PNG",
        "b/x/1.jpg",
        "b/x/y/1.jpg",
        "b/x-1/1.bmp",
        "Z/1.png",
        "10/1.png",
        "9/1.png",
        "猫/1.png",
    ]
    found = scan(tmp_path, *names)
    expected = ImageFolder(tmp_path)
    assert found.classes == expected.classes and list(found.splits) == ["train"]
    assert list(zip(found.splits["train"].sources, found.splits["train"].labels, strict=True)) == expected.samples


@pytest.mark.parametrize("folders", ["train val test", "Train VALID Test", "TRAINING Validation testing"])
def test_split_names(tmp_path, folders):
    found = scan(tmp_path, *(f"{folder}/{name}/1.png" for folder in folders.split() for name in ("cat", "dog")))
    assert {split: Path(files.sources[0]).parts[-3] for split, files in found.splits.items()} == dict(
        zip(["train", "val", "test"], folders.split(), strict=True)
    )
    assert found.classes == ["cat", "dog"] and not found.warnings


@pytest.mark.parametrize("classes", [["car", "train"], ["control", "test"], ["invalid", "valid"]])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    assert scan(tmp_path, *(f"{name}/1.png" for name in classes)).classes == classes


def test_system_litter_changes_nothing(tmp_path):
    litter = [".ipynb_checkpoints/1.png", "__MACOSX/cat/1.png", "cat/._1.png", "cat/Thumbs.db", "cat/.old/2.png"]
    found = scan(tmp_path, *TRAIN, ".DS_Store", "__MACOSX/train/1.png", *(f"train/{name}" for name in litter))
    assert found.classes == ["cat", "dog"] and len(found.splits["train"].sources) == 2
    assert not found.warnings and not found.details["passed_over"]


def test_what_is_passed_over_is_reported(tmp_path):
    others = ["README", "train/cat/a.txt", "train/dog/b.TXT", "train/notes/c.mp4", "train/loose.png", "extra/1.png"]
    found = scan(tmp_path, *TRAIN, *others)
    assert found.classes == ["cat", "dog"]
    assert found.details["passed_over"] == {".txt": 2, ".mp4": 1, "without extension": 1}
    for phrase in ("2 .txt", "not classes: notes", "no class folder: 1", "or test: extra"):
        assert phrase in " ".join(found.warnings)


@needs_links
def test_links_are_followed_but_not_back_up_the_tree(tmp_path):
    root = tmp_path / "data"
    write_files(tmp_path, "elsewhere/1.png", "data/cat/1.png")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat/2.png").symlink_to(tmp_path / "elsewhere/1.png")
    (root / "cat/loop").symlink_to(root)
    (root / "dog/loop").symlink_to(tmp_path / "elsewhere")
    assert load_folder(root, infer_layout=False).splits["train"].labels.tolist() == [0, 0, 1]


def test_a_class_missing_from_val_shifts_nothing(tmp_path):
    assert scan(tmp_path, *TRAIN, "val/dog/1.png").splits["val"].labels.tolist() == [1]


@pytest.mark.parametrize("folder", ["test", "test/test", "test/unknown", "test/test_images"])
def test_an_unlabelled_test_folder_is_passed_over(tmp_path, folder):
    found = scan(tmp_path, *TRAIN, f"{folder}/1.png", f"{folder}/2.png")
    assert list(found.splits) == ["train"]
    assert "2 images are not in class folders" in found.warnings[0]


def test_splits_inside_classes_are_kept_apart(tmp_path):
    found = scan(tmp_path, "cat/train/1.png", "cat/test/1.png", "dog/train/1.png", "dog/test/1.png")
    assert {Path(path).parent.name for path in found.splits["test"].sources} == {"test"}
    assert found.splits["train"].labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "has no images"),
        (["cat/1.dcm", "dog/1.dcm"], "only other files (2 .dcm)"),
        (["1.png", "2.png"], "2 images but no class folders"),
        (["train/cat.1.png", "test1/1.png"], "no class folders"),
        (["train/1.png", "test/1.png", "extra/1.png"], "no class folders"),
        (["cat/1.png"], "only one class, cat"),
        (["pets/cat/1.png", "pets/dog/1.png"], "inside it, set dataset.root to"),
        (["seg_train/cat/1.png", "seg_test/cat/1.png"], "none is named train"),
        ([*TRAIN, "val/cat/1.png", "valid/cat/1.png"], "more than one val folder: val, valid"),
        ([*TRAIN, "val/dogs/1.png"], "lacks: dogs. Did you mean dog?"),
        ([*TRAIN, "test/zebra/1.png"], "lacks: zebra"),
    ],
)
def test_unusable_layouts_are_explained(tmp_path, names, message):
    with pytest.raises(UserError, match=re.escape(message)):
        scan(tmp_path, *names)


def test_the_root_must_be_a_folder(tmp_path):
    with pytest.raises(UserError, match=r"nowhere does not exist.*dataset\.root"):
        load_folder(tmp_path / "nowhere")
    with pytest.raises(UserError, match="is a file"):
        load_folder(*write_files(tmp_path, "photos.zip"))
