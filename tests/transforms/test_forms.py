"""Each batched form beside torchvision: the same pixels for the same parameters, and the same distribution."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from tests.transforms.tools import SIZE, assert_same_distribution, draw, form_of, levels_apart, noise_for, pictures
from trainer.errors import UserError
from trainer.transforms.step import NoBatchedForm

NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
DRAWS = 2000

both_versions = pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
both_dtypes = pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
both_depths = pytest.mark.parametrize("channels", [1, 3])


def outcomes(images):
    return {image.numpy().tobytes() for image in images}


@both_versions
@both_dtypes
@pytest.mark.parametrize(
    "arguments",
    [
        {"size": (11, 15)},
        {"size": SIZE, "padding": 1},
        {"size": SIZE, "padding": [2, 1], "fill": 7},
        {"size": (15, 20), "padding": [1, 0, 3, 4], "padding_mode": "edge"},
        {"size": (17, 22), "padding": [3], "padding_mode": "reflect"},
        {"size": (17, 22), "padding": 3, "padding_mode": "symmetric"},
        {"size": (15, 16), "pad_if_needed": True},
        {"size": (17, 21), "padding": 1, "pad_if_needed": True, "fill": 200},
        {"size": (15, 20), "pad_if_needed": True, "padding_mode": "reflect"},
    ],
    ids=str,
)
def test_random_crop_makes_exactly_the_crops_that_torchvision_makes(version, dtype, arguments):
    transform, image = version.RandomCrop(**arguments), pictures(1, dtype=dtype)
    step = form_of(transform, dtype=dtype)
    ours = step.apply(image.expand(200, -1, -1, -1), draw(step, 200))
    assert outcomes(ours) == outcomes(transform(image[0]) for _ in range(200))


def test_random_crop_picks_every_place_equally_often():
    transform = v2.RandomCrop(10, padding=[1, 2, 3, 4])
    theirs = [transform.make_params([pictures(1)]) for _ in range(DRAWS)]
    assert_same_distribution(draw(form_of(transform), DRAWS)[:, :2], [(p["top"] - 2, p["left"] - 1) for p in theirs])


def test_a_crop_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match=r"16×16 does not fit in an image of 13×18.*pad_if_needed"):
        form_of(v2.RandomCrop(16, padding=1)).output_size(SIZE)


@both_versions
@both_dtypes
@both_depths
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("CenterCrop", {"size": size}) for size in [*range(8, 23), (3, 25), [6]]),
        *(("Pad", {"padding": padding, "fill": 9}) for padding in (0, 2, [1, 3], [0, 1, 2, 3])),
        *(("Pad", {"padding": [5, 12], "padding_mode": mode}) for mode in ("edge", "reflect", "symmetric")),
        *((flip, {"p": p}) for flip in ("RandomHorizontalFlip", "RandomVerticalFlip") for p in (0, 1)),
    ],
    ids=str,
)
def test_fixed_windows_are_exact(version, dtype, channels, name, arguments):
    transform, images = getattr(version, name)(**arguments), pictures(2, channels, dtype=dtype)
    step = form_of(transform, channels, dtype=dtype)
    assert torch.equal(step.apply(images, draw(step, 2)), transform(images))
    assert torch.equal(step.apply_one(images[0], draw(step, 1)[0].numpy()), transform(images[0]))


def test_padding_takes_a_colour():
    transform, images = v2.Pad(2, fill=(1, 128, 255)), pictures()
    step = form_of(transform)
    assert torch.equal(step.apply(images, draw(step, 16)), transform(images))


@both_versions
@pytest.mark.parametrize("name", ["RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale"])
def test_a_chance_is_taken_that_often(version, name):
    step, images = form_of(getattr(version, name)(p=0.3)), pictures(DRAWS)
    changed = (step.apply(images, draw(step, DRAWS)) != images).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(0.3, abs=0.04)


@both_versions
@both_dtypes
@pytest.mark.parametrize("size", [SIZE, SIZE[::-1], (9, 9)], ids=str)
@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 9},
        {"size": [30]},
        {"size": (7, 25)},
        {"size": 20, "max_size": 23},
        {"size": 7, "antialias": False},
        {"size": 7, "interpolation": NEAREST},
        {"size": 20, "interpolation": InterpolationMode.NEAREST_EXACT},
        {"size": 7, "interpolation": BICUBIC},
    ],
    ids=str,
)
def test_resize(version, dtype, size, arguments):
    images = pictures(2, size=size, dtype=dtype)
    step = form_of(version.Resize(**arguments), size=size, dtype=dtype)
    assert levels_apart(step.apply(images, draw(step, 2)), v2.Resize(**arguments)(images)).max() <= 1
    assert step.fixes_size == (arguments["size"] == (7, 25))


def test_resize_by_the_longer_side():
    assert form_of(v2.Resize(None, max_size=9)).output_size(SIZE) == v2.Resize(None, max_size=9)(pictures(1)).shape[2:]


def test_a_photo_stays_uint8_and_channels_last():
    step = form_of(v2.RandomResizedCrop(24))
    resized = step.apply_one(pictures(1, size=(50, 60))[0], np.float32([3, 4, 30, 40]))
    assert resized.dtype == torch.uint8
    assert resized.permute(1, 2, 0).is_contiguous()


@both_dtypes
@both_depths
@pytest.mark.parametrize(
    ("size", "target"), [((32, 27), (32, 32)), ((90, 70), (12, 17)), ((20, 30), (70, 50))], ids=str
)
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [(BILINEAR, True), (BILINEAR, False), (BICUBIC, True), (NEAREST, True), (InterpolationMode.NEAREST_EXACT, True)],
)
def test_random_resized_crop(dtype, channels, size, target, mode, antialias):
    step = form_of(v2.RandomResizedCrop(target, interpolation=mode, antialias=antialias), channels, size, dtype)
    images, params = pictures(24, channels, size, dtype), draw(step, 24, size)
    boxes = zip(images, params.int().tolist(), strict=True)
    theirs = torch.stack([functional.resized_crop(image, *box, target, mode, antialias) for image, box in boxes])
    tolerance = 0 if "nearest" in mode.value else 0.05 if dtype == torch.float32 else 2 if mode == BICUBIC else 1
    assert levels_apart(step.apply(images, params), theirs).max() <= tolerance
    assert levels_apart(step.apply_with_matrices(images, params), theirs).max() <= tolerance


@both_versions
@pytest.mark.parametrize("size", [(40, 50), (10, 90), (90, 10)], ids=str)
@pytest.mark.parametrize("arguments", [{}, {"scale": (0.6, 1), "ratio": (1.2, 2)}], ids=str)
@pytest.mark.slow
def test_random_resized_crop_draws_like_torchvision(version, size, arguments):
    step, image = form_of(version.RandomResizedCrop(8, **arguments)), pictures(1, size=size)
    transform = v2.RandomResizedCrop(8, **arguments)
    params, noise = draw(step, DRAWS, size), noise_for(step, DRAWS)
    assert_same_distribution(params, [list(transform.make_params([image]).values()) for _ in range(DRAWS)])
    assert np.array_equal(np.concatenate([step.draw(row[None], size) for row in noise]), params)


def assert_same_warp(ours, theirs, mode):
    apart = levels_apart(ours, theirs)
    if mode == NEAREST:  # a point midway between two pixels may go either way
        assert (apart > 0).float().mean() <= 0.001
    else:
        assert apart.max() <= (1 if ours.dtype == torch.uint8 else 0.01)


@both_versions
@both_dtypes
@both_depths
@pytest.mark.parametrize("mode", [NEAREST, BILINEAR])
@pytest.mark.parametrize(("center", "fill"), [(None, 0), ([3, 8], 1)])
def test_rotation(version, dtype, channels, mode, center, fill):
    images, fill = pictures(8, channels, dtype=dtype), fill * (200 if dtype == torch.uint8 else 0.8)
    transforms = [version.RandomRotation((a, a), mode, center=center, fill=fill) for a in (-170, -33, 0, 7.5, 101, 180)]
    steps = [form_of(transform, channels, dtype=dtype) for transform in transforms]
    ours = torch.cat([step.apply(images, draw(step, 8)) for step in steps])
    assert_same_warp(ours, torch.cat([transform(images) for transform in transforms]), mode)


@both_versions
@both_dtypes
@pytest.mark.parametrize("mode", [NEAREST, BILINEAR])
@pytest.mark.parametrize(("center", "fill"), [(None, [0]), ([3, 8], [10, 100, 250])])
def test_affine(version, dtype, mode, center, fill):
    fill = fill if dtype == torch.uint8 else [level / 255 for level in fill]
    options = {"interpolation": mode, "center": center, "fill": fill}
    step = form_of(version.RandomAffine((-20, 50), (0.3, 0.1), (0.5, 2), (-5, 20, 0, 30), **options), dtype=dtype)
    images = pictures(40, dtype=dtype)
    theirs = []
    for image, (angle, shear_x, shear_y, x, y, scale) in zip(images, noise_for(step, 40).tolist(), strict=True):
        shift = [round((2 * x - 1) * 0.3 * SIZE[1]), round((2 * y - 1) * 0.1 * SIZE[0])]
        shear = [25 * shear_x - 5, 30 * shear_y]
        theirs.append(functional.affine(image, 70 * angle - 20, shift, 0.5 + 1.5 * scale, shear, **options))
    assert_same_warp(step.apply(images, draw(step, 40)), torch.stack(theirs), mode)


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomRotation((-10, 70)),
        v2.RandomAffine((-10, 70), (0.2, 0.1), (0.7, 1.2), (0, 20, -30, 0)),
        v2.RandomAffine(0, shear=25),
        v2.ColorJitter(0.6, (0.2, 1.1), 0.9, (-0.1, 0.3)),
        v2.ColorJitter(brightness=0.9, contrast=0.9),
        v2.RandomApply([v2.ColorJitter(0.5, hue=0.1)], p=0.7),
    ],
    ids=str,
)
@pytest.mark.slow
def test_warps_and_jitter_give_torchvisions_distribution_of_pixels(transform):
    step, image = form_of(transform), pictures(1)
    ours = step.apply(image.expand(DRAWS, -1, -1, -1), draw(step, DRAWS))
    theirs = torch.stack([transform(image[0]) for _ in range(DRAWS)])
    assert_same_distribution(ours[:, :, 2::7, 3::9].flatten(1), theirs[:, :, 2::7, 3::9].flatten(1))


@both_versions
@both_dtypes
@both_depths
@pytest.mark.parametrize("enabled", ["bcsh", "bcs", "ch", "b", "c", "s", "h"])
def test_color_jitter_in_every_order(version, dtype, channels, enabled):
    names = ["brightness", "contrast", "saturation", "hue"]
    step = form_of(version.ColorJitter(**{name: 0.5 for name in names if name[0] in enabled}), channels, dtype=dtype)
    images = pictures(100, channels, dtype=dtype)
    images[:, :, 0] = images[:, :1, 0]  # grey pixels have no hue
    noise = noise_for(step, 100)
    theirs = []
    for image, row in zip(images, noise, strict=True):
        result = image
        for kind in row[4:].argsort():
            if names[kind][0] in enabled:
                result = getattr(functional, f"adjust_{names[kind]}")(result, row[kind] + (-0.5 if kind == 3 else 0.5))
        theirs.append(result)
    apart = levels_apart(step.apply(images, draw(step, 100)), torch.stack(theirs))
    assert apart.max() <= (0.01 if dtype == torch.float32 else 1 if len(enabled) == 1 else 3)
    assert apart.mean() < 0.01


@both_versions
@both_dtypes
@both_depths
@pytest.mark.parametrize(("name", "argument"), [("Grayscale", 1), ("Grayscale", 3), ("RandomGrayscale", 1)])
def test_grey(version, dtype, channels, name, argument):
    transform, images = getattr(version, name)(argument), pictures(16, channels, dtype=dtype)
    step = form_of(transform, channels, dtype=dtype)
    apart = levels_apart(step.apply(images, draw(step, 16)), getattr(v2, name)(argument)(images))
    assert apart.max() <= (1 if dtype == torch.uint8 else 0.01)
    assert apart.mean() < 0.01


@both_versions
@pytest.mark.parametrize("value", [0, -1.5, (0.1, 0.2, 0.3)])
def test_erasing_is_exact(version, value):
    step, images = form_of(version.RandomErasing(0.8, value=value), dtype=torch.float32), pictures(dtype=torch.float32)
    params, colour = draw(step, 16), torch.tensor(value).view(-1, 1, 1)
    theirs = [functional.erase(image, *box, colour) for image, box in zip(images, params.int().tolist(), strict=True)]
    assert torch.equal(step.apply(images, params), torch.stack(theirs))


@pytest.mark.parametrize("arguments", [{"p": 0.7}, {"p": 1, "scale": (0.7, 1), "ratio": (0.5, 4)}], ids=str)
def test_erasing_draws_like_torchvision(arguments):
    transform, ones = v2.RandomErasing(**arguments), torch.ones(DRAWS, 1, *SIZE)
    step = form_of(transform, 1, dtype=torch.float32)

    def boxes(images):
        rows, columns = (images[:, 0] == 0).any(2).int(), (images[:, 0] == 0).any(1).int()
        return torch.stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)], 1)

    theirs = torch.stack([transform(image) for image in ones])
    assert_same_distribution(boxes(step.apply(ones, draw(step, DRAWS))), boxes(theirs))


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (v2.RandomRotation(10, expand=True), "expand"),
        (v2.RandomRotation(10, BICUBIC), "bicubic"),
        (v2.RandomAffine(10, interpolation=BILINEAR, fill=None), "fill=null"),
        (v2.Resize(8, InterpolationMode.LANCZOS), "lanczos"),
        (v2.RandomResizedCrop(8, interpolation=BICUBIC, antialias=False), "without antialias"),
        (v2.RandomErasing(value="random"), "value=random"),
        (v1.RandomErasing(value="random"), "value=random"),
        (v2.Pad(-1), "negative"),
        (v2.Pad(1, fill={"others": 3}), "each type of input"),
        (v1.RandomCrop(30, 2, pad_if_needed=True, padding_mode="reflect"), "mirrors twice"),
        (v2.RandomApply([v2.CenterCrop(3)]), "RandomApply"),
        (v2.GaussianBlur(3), "GaussianBlur"),
    ],
)
def test_what_is_not_covered_says_why(transform, reason):
    with pytest.raises(NoBatchedForm, match=reason):
        form_of(transform)
