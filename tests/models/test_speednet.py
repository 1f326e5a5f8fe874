import pytest
import torch
from torch import nn

from tests.running import fit, loaders, weights
from trainer.models.speednet import SpeedNet, start_as_identity
from trainer.models.tta import with_views
from trainer.models.whitening import Whitening

SMALL = ("model=speednet", "model.widths=[8,8]", "train.max_steps=2")


@pytest.mark.parametrize(("patch", "stride"), [(2, 1), (3, 2)])
@pytest.mark.slow
def test_a_run_fits_its_first_layer_to_whiten_the_training_images(tmp_path, patch, stride):
    fit(tmp_path, *SMALL, f"model.patch={patch}", f"model.stride={stride}")
    filters = weights(tmp_path)["whitening.weight"]
    images = torch.cat(
        [images for images, _ in loaders("transform.train.crop=null", "transform.train.flip=null").train]
    )
    plus, minus = nn.functional.conv2d(images, filters, stride=stride).transpose(0, 1).flatten(1).double().chunk(2)
    torch.testing.assert_close(plus @ plus.T / plus.shape[1], torch.eye(len(plus)).double(), rtol=0, atol=0.05)
    assert torch.equal(plus, -minus)


@pytest.mark.slow
def test_weights_from_an_earlier_run_keep_their_whitening(tmp_path):
    fit(tmp_path / "first", *SMALL)
    fit(tmp_path / "second", *SMALL, "dataset.train_size=100", f"train.init_from={tmp_path / 'first'}")
    assert torch.equal(*(weights(tmp_path / name)["whitening.weight"] for name in ("first", "second")))
    assert "optimizer.rescale=false" in (tmp_path / "second" / "train.log").read_text(encoding="utf-8")


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (5, 5), (5, 3)])
def test_the_first_filters_start_as_the_identity(inputs, outputs):
    conv, images, kept = (
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        torch.randn(2, inputs, 6, 6),
        min(inputs, outputs),
    )
    others = conv.weight[kept:].clone()
    start_as_identity(conv)
    torch.testing.assert_close(conv(images)[:, :kept], images[:, :kept])
    assert torch.equal(conv.weight[kept:], others)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 2, 2), (3, 5, 40), (4, 97, 64)])
@pytest.mark.parametrize("options", [{}, {"mirrored": True, "halving_kernel": 2, "whitening_components": 5}])
def test_it_takes_images_of_any_shape(shape, options):
    model = SpeedNet(7, shape[0], shape[1:], widths=[4, 5, 4], **options)
    assert model(torch.randn(2, *shape)).shape == (2, 7)


def test_whitening_keeps_the_strongest_components():
    images = torch.randn(2000, 3, 1, 1) * torch.tensor([2.0, 0.1, 4.0]).view(3, 1, 1)
    filters = Whitening(3, patch=1, components=2).filters_for([images]).flatten(1)
    torch.testing.assert_close(filters[:2].abs(), torch.tensor([[0.5, 0, 0], [0, 0, 0.25]]), rtol=0, atol=0.02)


def test_the_views_and_their_weights():
    images = torch.arange(9.0).view(1, 1, 3, 3)
    left_column = nn.Sequential(nn.Flatten(), nn.Linear(9, 1, bias=False))
    left_column[1].weight.data = torch.tensor([[0.0, 0, 0, 1, 0, 0, 0, 0, 0]])  # reads the middle of the left column
    assert with_views(left_column, "none")(images) == 3
    assert with_views(left_column, "flip")(images**2) == (9 + 25) / 2
    assert with_views(nn.Flatten(), "flip_shift")(torch.ones(1, 1, 1, 2)).tolist() == [[1, 1]]
    # Shifted one way the middle row is 7 8 7, and the other way 1 0 1.
    assert with_views(left_column, "flip_shift")(images**2) == (9 + 25) / 4 + 49 / 4 + 1 / 4
