"""By default a model is shown all of a user's image, the right way round."""

import numpy as np
import pytest
import torch

import trainer
from tests.datasets.image_files import encode

# Bright along the left edge alone, and wider than high.
IMAGES = np.random.default_rng(0).integers(0, 20, (12, 24, 48, 3), np.uint8)
IMAGES[:, :, :3] = 255
LABELS = [0, 1] * 6


def shows_the_left_edge(loaders):
    with loaders:
        images = torch.cat([images for loader in (loaders.train, loaders.train, loaders.val) for images, _ in loader])
    columns = images.mean(1)
    return bool((columns[..., 0].amin(1) > columns[..., columns.shape[2] // 2 :].amax((1, 2))).all())


@pytest.fixture
def photos(tmp_path):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / "ab"[label]).mkdir(exist_ok=True)
        (tmp_path / "ab"[label] / f"{number}.png").write_bytes(encode(image))
    rows = (f"{'ab'[label]}/{number}.png,{'xy'[label]}\n" for number, label in enumerate(LABELS))
    (tmp_path / "labels.csv").write_text("image,label\n" + "".join(rows))
    return tmp_path


@pytest.mark.parametrize(
    ("overrides", "is_whole"),
    [
        ("dataset=folder", True),
        ("dataset=folder transform.train.flip=null", True),
        ("dataset=csv dataset.file={}/labels.csv objective=multilabel", True),
        ("dataset=folder transform=photos_flip", False),
        ("dataset=imagenet", False),
    ],
)
@pytest.mark.slow
def test_files_are_shown_whole_unless_a_recipe_is_chosen(photos, overrides, is_whole):
    config = trainer.compose([*overrides.format(photos).split(), f"dataset.root={photos}", "transform.size=32"])
    assert shows_the_left_edge(trainer.build_loaders(config)) == is_whole


@pytest.mark.parametrize("source", ["parquet", "shards"])
def test_sharded_data_has_the_transform_of_folders(source):
    sharded, folder = (trainer.compose([f"dataset={each}", "dataset.root=x"]) for each in (source, "folder"))
    assert sharded.transform == folder.transform


@pytest.mark.parametrize(
    ("overrides", "is_whole"),
    [
        ([], True),
        (["transform.size=32"], True),
        (["transform=cifar"], False),
        (["transform.train.crop.padding=2"], False),
    ],
)
@pytest.mark.slow
def test_data_from_python_is_augmented_only_on_request(overrides, is_whole):
    assert shows_the_left_edge(trainer.build_loaders(trainer.compose(overrides), train=(IMAGES, LABELS))) == is_whole
