"""Users' lists of steps through the loader, beside torchvision running the same list."""

import pytest
import torch
from torchvision.transforms import v2

import trainer
from tests.loading.making import epoch_of
from tests.transforms.tools import old, pictures, pipeline_of, tv
from trainer.config import validate
from trainer.config.schema import Component
from trainer.datasets import ArrayImages, Split
from trainer.loading.build import Consumer
from trainer.training.build_loaders import make_loader
from trainer.transforms.targets import instantiate

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
every_path = pytest.mark.parametrize("path", ["auto", "batched"])
both_versions = pytest.mark.parametrize("version", [old, tv])
NO_ERASING = tv("RandomErasing", p=0)
TO_PIL, TO_FLOAT = tv("ToPILImage"), old("ToTensor")
SHRINK = tv("Resize", size=[7, 11], interpolation="nearest")
UNRELATED = tv("RandomInvert", p=0)


def loader_for(steps, images, path="auto"):
    """It normalizes to -1..1."""
    config = trainer.compose(["transform=normalize", "loader.shuffle=false", "loader.num_workers=0"])
    config.loader.path, config.transform.train = path, {f"step{place}": step for place, step in enumerate(steps)}
    split = Split.whole(ArrayImages(images.permute(0, 2, 3, 1).numpy()), torch.arange(len(images)).numpy())
    return make_loader(validate(config), split, len(images), Consumer(), training=True)


def assert_as_written(steps, images=None, path="auto", levels=0):
    images = pictures(3) if images is None else images
    written = [instantiate(Component.model_validate(step), "step", None) for step in steps]
    oracle = v2.Compose([*written, v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])
    expected = torch.stack([oracle(image.clone()) for image in images]) * 2 - 1
    loader = loader_for(steps, images, path)
    torch.testing.assert_close(epoch_of(loader)[0], expected, rtol=0, atol=1e-5 + levels * 2 / 255)
    return loader


@every_path
@both_versions
@pytest.mark.parametrize(
    ("before", "value", "colour"),
    [
        ([], 128, [128 / 255] * 3),
        ([], 127.5, [127 / 255] * 3),
        ([], [255, 0, 1], [1, 0, 1 / 255]),
        ([NO_ERASING], 128, [128 / 255] * 3),
        ([tv("ToDtype", dtype="float32", scale=True)], 0.25, [0.25] * 3),
        ([], 0, [0.5] * 3),  # the mean colour
        ([], 0.5, [0.75] * 3),  # no 8-bit level, so it is a normalized value
    ],
)
@pytest.mark.slow
def test_the_colour_that_is_erased_to(path, version, before, value, colour):
    steps = [*before, version("RandomErasing", p=1, value=value)]
    images = epoch_of(loader_for(steps, torch.full_like(pictures(3), 30), path))[0] / 2 + 0.5
    pixels = images.permute(0, 2, 3, 1).flatten(0, 2)
    erased = pixels[(pixels[:, 0] - 30 / 255).abs() > 1e-5]
    assert len(erased) > 10
    torch.testing.assert_close(erased, torch.tensor(colour).expand_as(erased))


@every_path
@pytest.mark.parametrize(
    "step",
    [
        tv("Pad", padding=2, fill=128),
        tv("Pad", padding=2, fill=127.5),
        old("RandomRotation", degrees=[33, 33], fill=200),
        tv("RandomApply", transforms=[tv("Pad", padding=2, fill=[9, 9, 250])], p=1),
        tv("RandomSolarize", threshold=128, p=1),
        tv("RandomPosterize", bits=2, p=1),
        tv("RandomInvert", p=1),
        tv("ColorJitter", brightness=[0.5, 0.5]),
    ],
    ids=lambda step: step["_target_"],
)
@pytest.mark.slow
def test_a_step_after_erasing_still_works_in_pixel_levels(path, step, caplog):
    assert_as_written([NO_ERASING, step], path=path)
    assert not caplog.text


def test_erasing_stays_after_normalization_before_steps_that_only_move_pixels():
    loader = loader_for([NO_ERASING, tv("RandomCrop", size=9, padding=2)], pictures(3))
    assert loader.steps == ["to_float", "normalize", "step0", "step1"]


@both_versions
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", {"size": [7, 11], "interpolation": "nearest"}),
        ("Resize", {"size": 9, "interpolation": "bicubic"}),
        ("RandomResizedCrop", {"size": 8, "scale": [2, 2], "interpolation": "nearest"}),
        ("RandomRotation", {"degrees": [33, 33], "interpolation": "bilinear"}),
        ("RandomAffine", {"degrees": [10, 10], "scale": [0.75, 0.75], "fill": 77}),
        ("ColorJitter", {"hue": [0.2, 0.2]}),
        ("Grayscale", {"num_output_channels": 3}),
        ("Pad", {"padding": 2, "fill": 9}),
    ],
)
@pytest.mark.slow
def test_a_step_on_pil_images_gives_pils_pixels(version, channels, name, arguments):
    assert_as_written([version("ToPILImage"), version(name, **arguments), TO_FLOAT], pictures(3, channels))


def test_a_resize_on_pil_images_is_still_known_to_take_any_size():
    resize = pipeline_of({"pil": TO_PIL, "resize": SHRINK}, size=None).steps[1]
    assert resize.batched.fixes_size and "PIL" in resize.why_not_batched


@pytest.mark.parametrize("after", [[], [UNRELATED]], ids=["last", "followed"])
@pytest.mark.parametrize(
    "between",
    [tv("Identity"), tv("CenterCrop", size=12), tv("ToImage"), old("PILToTensor"), TO_FLOAT],
    ids=lambda step: step["_target_"],
)
@pytest.mark.slow
def test_an_image_is_pils_until_a_step_makes_a_tensor_of_it(between, after):
    assert_as_written([TO_PIL, between, SHRINK, *after])


@every_path
@both_versions
@pytest.mark.parametrize("fill", [127.5, 126.5, 3.7])
@pytest.mark.slow
def test_a_warp_rounds_its_fill(path, version, fill):
    loader = assert_as_written([version("RandomAffine", degrees=[33, 33], fill=fill)], path=path)
    assert loader.path == "batched"


def test_a_bilinear_warp_blends_its_fill_before_rounding():
    step = tv("RandomAffine", degrees=[33, 33], fill=127.5, interpolation="bilinear")
    assert_as_written([step], levels=1)
    corners = epoch_of(loader_for([step], pictures(3)))[0][:, :, 0, 0]
    torch.testing.assert_close(corners, torch.full((3, 3), 128 / 127.5 - 1))


@both_versions
@pytest.mark.parametrize("size", [(13, 18), (32, 32)], ids=str)
@pytest.mark.parametrize(
    "arguments",
    [
        *({"degrees": [angle, angle]} for angle in (30, 45, 90, -90, 180)),
        {"degrees": [90, 90], "center": [3, 4.5]},
        {"degrees": 0, "scale": [0.75, 0.75]},
        {"degrees": 0, "scale": [0.5, 0.5]},
        {"degrees": 0, "shear": [45, 45]},
    ],
    ids=str,
)
@pytest.mark.slow
def test_nearest_warps_break_ties_as_torchvision_does(version, size, arguments):
    assert_as_written([version("RandomAffine", **arguments)], pictures(2, size=size))
    if "scale" not in arguments and "shear" not in arguments:
        assert_as_written([version("RandomRotation", **arguments)], pictures(2, size=size))


@pytest.mark.parametrize(
    "arguments",
    [
        {"degrees": [90, 90]},
        {"degrees": 10, "scale": [0.75, 0.75]},
        {"degrees": 0, "translate": [0.1, 0.1], "scale": [0.8, 1.2], "shear": 5},
        {"degrees": 0, "scale": [0.75, 0.75], "interpolation": "bilinear"},
    ],
    ids=str,
)
def test_warps_without_ties_stay_batched(arguments):
    assert loader_for([tv("RandomAffine", **arguments)], pictures(2, size=(32, 32))).path == "batched"
