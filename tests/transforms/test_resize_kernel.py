"""The compiled resize, against torchvision."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from trainer.transforms.resize import Resampler
from trainer.transforms.resize_kernel import can_resize, resize_into


def by_torchvision(pixels, size, mode, antialias=True):
    image = torch.from_numpy(pixels.copy()).permute(2, 0, 1)[None]
    resized = torch.nn.functional.interpolate(image, size, mode=mode, antialias=antialias)
    return resized[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_any_crop_resizes_to_torchs_pixels_to_the_bit(channels, mode):
    random = np.random.default_rng(channels)
    whole = random.integers(256, size=(400, 400, channels), dtype=np.uint8)
    for _ in range(60):
        top, left = 400 - np.exp(random.uniform(0, np.log(400), 2)).astype(int)  # each ends with the array
        size, crop = (int(random.integers(13, 200)), int(random.integers(33, 200))), whole[top:, left:]
        assert can_resize(crop, size)
        fenced = np.full((3, *size, channels), 7, np.uint8)
        resize_into(fenced[1], crop, cubic=mode == "bicubic")
        np.testing.assert_array_equal(fenced[1], by_torchvision(crop, size, mode))
        assert (fenced[::2] == 7).all()


def test_it_is_within_a_level_of_torchvisions_resize():
    pixels = np.random.default_rng(0).integers(256, size=(375, 500, 3), dtype=np.uint8)
    wanted = functional.resize(torch.from_numpy(pixels).permute(2, 0, 1), [224, 224], InterpolationMode.BILINEAR)
    found = Resampler().resize_pixels(pixels, (224, 224))
    assert np.abs(found.astype(int) - wanted.permute(1, 2, 0).numpy()).max() <= 1


@pytest.mark.parametrize(
    ("view", "size", "antialias"),
    [
        (lambda pixels: pixels[:, ::2, :3], (40, 40), True),
        (lambda pixels: pixels, (40, 40), True),
        (lambda pixels: pixels[:, :, :3].copy(), (2, 40), True),
        (lambda pixels: pixels[:, :, :3].copy(), (40, 5), True),
        (lambda pixels: pixels[:, :, :3].copy(), (40, 40), False),
        (lambda pixels: pixels[:, :, :3].astype(np.float32), (40, 40), True),
    ],
    ids=["spaced", "five bands", "far smaller", "narrow", "aliased", "floats"],
)
def test_what_it_cannot_do_is_left_to_torch(view, size, antialias):
    pixels = view(np.random.default_rng(0).integers(256, size=(90, 120, 5), dtype=np.uint8))
    found = Resampler(antialias=antialias).resize_pixels(pixels, size, np.empty((*size, 3), np.uint8))
    np.testing.assert_allclose(found, by_torchvision(pixels, size, "bilinear", antialias), atol=1e-3)
