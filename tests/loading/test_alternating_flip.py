import numpy as np
import pytest
import torch

from tests.loading.making import SPECKLE, epoch_of, loader_of
from trainer.errors import UserError
from trainer.loading.order import World

FLIP = ("transform=flip", "transform.normalize=null")
PATHS = {"fused": (), "batched": ("loader.path=batched",), "stock": ("loader=stock",), "per-image": (SPECKLE,)}


@pytest.fixture
def pixels():
    """White on the left."""
    images = np.zeros((200, 32, 32, 3), np.uint8)
    images[:, :, :16] = 255
    return images


def mirrored_rows(loader, epoch):
    images, rows = epoch_of(loader.batches(epoch))
    return set(rows[images[..., :16].mean((1, 2, 3)) < images[..., 16:].mean((1, 2, 3))].tolist())


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.slow
def test_each_image_turns_round_in_each_epoch_on_every_path(pixels, path):
    loader = loader_of(pixels, *FLIP, *PATHS[path])
    first, second, third = (mirrored_rows(loader, epoch) for epoch in range(3))
    assert loader.path == path
    assert 70 < len(first) < 130
    assert (second, third) == (set(range(200)) - first, first)
    assert first == mirrored_rows(loader_of(pixels, *FLIP), 0)


def test_the_seed_decides_who_starts_mirrored_and_the_ranks_do_not(pixels):
    whole = mirrored_rows(loader_of(pixels, *FLIP), 0)
    shares = [mirrored_rows(loader_of(pixels, *FLIP, world=World(rank, 3)), 0) for rank in range(3)]
    assert set.union(*shares) == whole != mirrored_rows(loader_of(pixels, *FLIP, "seed=1"), 0)


def test_it_replaces_the_flip_of_a_preset_and_leaves_the_crops_random(pixels):
    loader = loader_of(
        pixels, "transform=cifar", "transform.train.flip._target_=trainer.transforms.flips.AlternatingFlip"
    )
    assert mirrored_rows(loader, 0) == set(range(200)) - mirrored_rows(loader, 1)
    assert len(torch.unique(epoch_of(loader)[0], dim=0)) > 50


def test_it_is_refused_in_evaluation(pixels):
    with pytest.raises(UserError, match=r"belongs in transform\.train"):
        loader_of(pixels, "+transform.eval.flip._target_=trainer.transforms.flips.AlternatingFlip", training=False)


def test_it_is_refused_inside_another_step(pixels):
    inner = "[{_target_: trainer.transforms.flips.AlternatingFlip}]"
    with pytest.raises(UserError, match="a step of its own"):
        loader_of(
            pixels, f"+transform.train.x={{_target_: torchvision.transforms.v2.RandomApply, transforms: {inner}}}"
        )
