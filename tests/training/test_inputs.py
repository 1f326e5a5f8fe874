import numpy as np
import pytest
import torch
from PIL import Image

import trainer
from tests.models.own_parts import SIDES, SIDES_RUN, checkpoint, fit_sides, lit, write_photos
from trainer.errors import UserError

AUTO = ("transform.normalize.mean=auto", "transform.normalize.std=auto")


@pytest.mark.parametrize("stored", [[], ["+dataset.channels=5", "+dataset.white=40"]])
def test_auto_standardizes_the_training_rows_and_no_others(stored):
    with trainer.build_loaders(trainer.compose([*SIDES_RUN, *AUTO, *stored, "dataset.val_fraction=0.5"])) as loaders:
        images = torch.cat([batch for batch, _ in loaders.train])
    assert images.mean((0, 2, 3)).abs().max() < 1e-4
    assert (images.std((0, 2, 3), correction=0) - 1).abs().max() < 1e-4


@pytest.mark.slow
def test_auto_counts_each_photo_once_and_leaves_a_flat_channel_unscaled(tmp_path):
    for name, side, red in (("dark", 20, 0), ("bright", 200, 255)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (side, side), (red, 51, 0)).save(tmp_path / "photos" / name / "1.png")
    fit_sides(tmp_path / "run", "dataset=folder", f"dataset.root={tmp_path / 'photos'}", "transform=imagenet", *AUTO)
    assert checkpoint(tmp_path / "run")["inputs"]["normalize"] == {"mean": [0.5, 0.2, 0], "std": [0.5, 1, 1]}


def test_both_checkpoints_describe_the_inputs(tmp_path):
    fit_sides(tmp_path, "+dataset.channels=1", "train.epochs=1")
    expected = {
        "channels": 1,
        "size": [16, 16],
        "downscale": None,
        "dtype": "uint8",
        "value_range": [0, 255],
        "normalize": {"mean": 0.5, "std": 0.5},
        "shape": [1, 16, 16],
        "class_counts": [36, 18, 18],
    }
    assert checkpoint(tmp_path)["inputs"] == checkpoint(tmp_path, "best")["inputs"] == expected


@pytest.mark.slow
def test_photos_of_mixed_sizes_have_no_size_but_keep_their_downscaling(tmp_path):
    photos = ("dataset=folder", f"dataset.root={write_photos(tmp_path / 'photos')}", "dataset.downscale=50")
    fit_sides(tmp_path / "run", *photos, "transform=imagenet", "train.epochs=1")
    inputs = checkpoint(tmp_path / "run")["inputs"]
    assert (inputs["size"], inputs["downscale"]) == (None, 50)


@pytest.mark.slow
def test_uncached_files_of_one_size_have_that_size(tmp_path):
    for side, index in np.ndindex(3, 2):
        (tmp_path / "photos" / SIDES[side]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(lit(SIDES[side], 12, 20)).save(tmp_path / "photos" / SIDES[side] / f"{index}.png")
    fit_sides(tmp_path / "run", "dataset=folder", f"dataset.root={tmp_path / 'photos'}", "dataset.cache=false")
    assert checkpoint(tmp_path / "run")["inputs"]["size"] == [12, 20]


def test_a_model_without_numbers_of_its_own_is_refused(tmp_path):
    with pytest.raises(UserError, match="Give numbers, or auto"):
        fit_sides(tmp_path, "transform.normalize.mean=model")
