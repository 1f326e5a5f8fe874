import pytest
import torch
from torch import nn

import trainer
from tests.running import fit, weights
from trainer.config import validate
from trainer.engine.resizing import scaled_size
from trainer.models.build import build_model
from trainer.models.mirrored import MirroredConv2d
from trainer.models.whitening import MirroredWhitening


def smooth_images(channels):
    return nn.functional.avg_pool2d(torch.randn(300, channels, 12, 12), 2, 1) * 2


def fitted(images, patch, components=None):
    layer = MirroredWhitening(images.shape[1], patch, components=components, floor=1e-9)
    layer.weight.copy_(layer.filters_for([images]))
    return layer


@pytest.mark.parametrize(("patch", "components"), [(1, None), (2, None), (3, None), (3, 16), (4, 5)])
@pytest.mark.parametrize(("width", "kernel"), [(6, 2), (5, 3), (1, 3)])
def test_a_mirrored_image_gives_each_channel_its_partners_features(patch, components, width, kernel):
    images = smooth_images(3)
    whitening = fitted(images, patch, components)
    first = MirroredConv2d(whitening.partners, 2 * width, kernel)
    second = MirroredConv2d(first.partners, width, kernel, padding=1)
    net = nn.Sequential(whitening, nn.ReLU(), first, nn.ReLU(), second)
    paired = [channel for channel, partner in enumerate(second.partners) if channel != partner]
    assert (len(paired), net(images).shape[1]) == (width // 2 * 2, width)
    expected = net(images)[:, second.partners].flip(-1)
    torch.testing.assert_close(net(images.flip(-1))[:, paired], expected[:, paired], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("channels", "components"), [(1, 16), (3, 16), (3, None)])
def test_it_whitens_the_images_together_with_their_mirror_images(channels, components):
    images = smooth_images(channels)
    layer = fitted(images, 3, components)
    plus = layer(torch.cat([images, images.flip(-1)])).transpose(0, 1).flatten(1)[: layer.components]
    torch.testing.assert_close(plus @ plus.T / plus.shape[1], torch.eye(len(plus)), rtol=0, atol=1e-3)


def test_grey_images_stored_in_colour_still_give_odd_and_even_components():
    layer = MirroredWhitening(3, 3)
    filters = layer.filters_for([smooth_images(1).expand(-1, 3, -1, -1)])
    torch.testing.assert_close(filters.flip(-1), filters[layer.partners], rtol=0, atol=1e-4)


def test_the_preset_takes_images_of_every_size_at_each_of_its_scales():
    config = trainer.compose(["model=mirrornet", "model.widths=[2,2]"])
    for side in range(4, 40):
        model = build_model(validate(config).model, 7, (3, side, side))
        for scale in config.train.progressive_resize:
            assert model(torch.randn(2, 3, *scaled_size((side, side), scale))).shape == (2, 7)


@pytest.mark.parametrize("source", [".", "checkpoints/best.pt"])
@pytest.mark.slow
def test_the_default_for_cifar_gives_way_to_the_weights_of_a_plain_speednet(tmp_path, source):
    fit(tmp_path / "old", "model=speednet", "train.max_steps=1")
    start = f"train.init_from={tmp_path / 'old' / source}"
    assert trainer.compose(["dataset=cifar10", start, "model=mirrornet"]).model.mirrored
    data = ["experiment=cifar10_cpu", "dataset=shapes", "dataset.train_size=40", "dataset.test_size=10"]
    trainer.fit(trainer.compose([*data, start, "train.max_steps=1", f"output_dir={tmp_path / 'new'}"]))
    assert torch.equal(*(weights(tmp_path / name)["whitening.weight"] for name in ("old", "new")))
