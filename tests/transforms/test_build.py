import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.transforms.tools import HALF, SIZE, old, pictures, pipeline_of, run_batched, run_per_image, tv
from trainer.config import compose, validate
from trainer.config.schema import NormalizeConfig
from trainer.errors import UserError
from trainer.transforms.build import build_pipeline
from trainer.transforms.per_image import as_pil

IMAGES = pictures(4)
UNIT = IMAGES / 255
CENTRED = UNIT * 2 - 1
PASTED = {"mean": [0.1, 0.2, 0.3], "std": [2, 2, 2]}
AS_PASTED = (UNIT - torch.tensor(PASTED["mean"])[:, None, None]) / 2
ERASE = tv("RandomErasing", p=0)


def own(name, **arguments):
    return {"_target_": f"tests.transforms.own_steps.{name}", **arguments}


def assert_every_path_gives(pipeline, expected, images=IMAGES):
    pipeline, original = pickle.loads(pickle.dumps(pipeline)), images.clone()
    torch.testing.assert_close(run_batched(pipeline, images), expected)
    torch.testing.assert_close(run_per_image(pipeline, images[0]), expected[0])
    if images.dtype == torch.uint8:
        torch.testing.assert_close(run_per_image(pipeline, as_pil(images[0])), expected[0])
    assert torch.equal(images, original)


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize(
    ("steps", "names", "expected"),
    [
        ({"a": None}, "to_float normalize", CENTRED),
        ({"a": tv("Pad", padding=0), "b": ERASE}, "a to_float normalize b", CENTRED),
        ({"a": old("ToTensor")}, "a normalize", CENTRED),
        ({"a": tv("ToTensor"), "b": tv("ToDtype", dtype="float32", scale=True)}, "a normalize", CENTRED),
        ({"a": old("PILToTensor"), "b": old("ConvertImageDtype", dtype="torch.float")}, "b normalize", CENTRED),
        (
            {"a": tv("ToImage"), "b": tv("ToDtype", dtype="uint8"), "c": tv("ToPureTensor")},
            "to_float normalize",
            CENTRED,
        ),
        ({"a": old("ToTensor"), "b": tv("Pad", padding=0)}, "a b normalize", CENTRED),
        ({"a": old("ToTensor"), "b": old("Normalize", **PASTED)}, "a b", AS_PASTED),
        ({"a": tv("Normalize", **PASTED)}, "to_float a", AS_PASTED),
        ({"a": ERASE, "b": tv("Normalize", **PASTED)}, "to_float a b", AS_PASTED),
        ({"a": ERASE, "b": old("ToTensor")}, "a b normalize", CENTRED),
        ({"a": tv("ToDtype", dtype="float32"), "b": tv("Normalize", mean=[127.5], std=[127.5])}, "a b", CENTRED),
        (
            {"a": old("Compose", transforms=[old("ToTensor"), tv("Compose", transforms=[ERASE])])},
            "a.0 normalize a.1.0",
            CENTRED,
        ),
        ({"a": own("make_steps", side=13)}, "a.0 a.2 normalize", CENTRED[..., 2:15]),
        ({"a": own("READY_MADE")}, "a.0 a.2 normalize", CENTRED[..., 4:9, 6:11]),
    ],
)
def test_pixels_are_converted_and_normalized_once(steps, names, expected, caplog):
    pipeline = pipeline_of(steps)
    assert pipeline.names == names.split()
    assert all(step.batched for step in pipeline.steps)
    assert_every_path_gives(pipeline, expected)
    assert not caplog.text


@pytest.mark.parametrize("step", [tv("ToDtype", dtype="float32"), own("unscaled")])
def test_floats_left_in_0_to_255_stay_so_with_a_warning(step, caplog):
    assert_every_path_gives(pipeline_of({"a": step}), IMAGES * 2.0 - 1)
    assert "scale=true" in caplog.text


def test_a_colour_step_after_the_lists_own_normalization_gets_a_warning(caplog):
    pipeline_of({"normalize": tv("Normalize", **PASTED), "jitter": tv("ColorJitter", brightness=0.2)})
    assert "transform.train.jitter expects pixels in 0..1" in caplog.text


@pytest.mark.parametrize("steps", [{}, {"a": old("ToTensor")}, {"a": tv("ToDtype", dtype="uint8", scale=True)}])
def test_stored_floats_are_not_scaled_again(steps):
    assert_every_path_gives(pipeline_of(steps, stored_as_float=True), CENTRED, UNIT)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ({"a": own("invert")}, -CENTRED),
        ({"a": own("invert", top=0)}, CENTRED * 0 - 1),
        ({"a": own("invert", _partial_=True)}, -CENTRED),
        ({"a": own("invert_in_place")}, -CENTRED),
        ({"a": own("invert_with_pil")}, -CENTRED),
        ({"a": own("invert_as_array")}, -CENTRED),
        ({"a": own("InvertingCrop", size=None)}, -CENTRED),
        ({"a": own("scaled")}, CENTRED),
        ({"a": old("ToPILImage"), "b": tv("Pad", padding=0), "c": own("invert_with_pil")}, -CENTRED),
        ({"a": tv("ToPILImage"), "b": own("invert_with_pil"), "c": tv("ToImage"), "d": own("invert")}, CENTRED),
        ({"a": old("ToTensor"), "b": old("ToPILImage")}, CENTRED),
        ({"a": tv("Lambda", lambd=own("invert"))}, -CENTRED),
        ({"a": tv("RandomInvert", p=1)}, -CENTRED),
        ({"a": tv("RandomErasing", p=0, value="random")}, CENTRED),
    ],
)
def test_steps_without_a_batched_form_run_alike_on_every_path(steps, expected):
    pipeline = pipeline_of(steps)
    assert any(step.batched is None and step.why_not_batched for step in pipeline.steps)
    assert_every_path_gives(pipeline, expected)


def test_a_step_that_only_sometimes_needs_pil_always_gets_it():
    pipeline = pipeline_of({"a": tv("TrivialAugmentWide", interpolation="bicubic")})
    assert run_batched(pipeline, pictures(50)).shape == (50, 3, *SIZE)


def test_building_leaves_the_global_generators_alone():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    random.seed(5), np.random.seed(5), torch.manual_seed(5)
    before = states()
    pipeline_of({"a": own("gamble")})
    assert states() == before


@pytest.mark.parametrize(
    ("steps", "channels", "means"),
    [
        ({}, 1, [0.2]),
        ({"a": tv("Grayscale")}, 3, [0.2]),
        ({"a": old("Grayscale", num_output_channels=3)}, 1, PASTED["mean"]),
        ({"a": own("three_channels")}, 1, PASTED["mean"]),
    ],
)
def test_normalization_fits_the_channels_that_reach_it(steps, channels, means):
    pipeline = pipeline_of(steps, NormalizeConfig(**PASTED), channels=channels)
    black = run_batched(pipeline, pictures(1, channels) * 0)
    assert black[0, :, 0, 0].tolist() == pytest.approx([-mean / 2 for mean in means])
    assert torch.equal(run_per_image(pipeline, pictures(1, channels)[0] * 0), black[0])


@pytest.mark.parametrize("text", ["nearest-exact", "NEAREST_EXACT", "InterpolationMode.NEAREST_EXACT"])
@pytest.mark.parametrize("version", [old, tv])
def test_interpolation_may_be_text(version, text):
    pipeline = pipeline_of({"a": version("Resize", size=[26, 36], interpolation=text)})
    assert_every_path_gives(pipeline, CENTRED.repeat_interleave(2, 2).repeat_interleave(2, 3))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (old("RandomSizedCrop", size=8), "Use torchvision.transforms.v2.RandomResizedCrop"),
        (old("Scale", size=8), "Use torchvision.transforms.v2.Resize"),
        (tv("RandomCorp", size=8), "Did you mean RandomCrop"),
        (tv("RandomCrop", size=8, paddin=2), "Did you mean padding"),
        (tv("RandomCrop", size=14), "14×14 does not fit in an image of 13×18"),
        (tv("RandomCrop", size=0), "size is .* at least 1"),
        (tv("CenterCrop", size="big"), "size"),
        (tv("RandomCrop", size=8, padding_mode="wrap"), "padding_mode is wrap"),
        (old("RandomCrop", size=8, padding=1.5), "padding is 1.5"),
        (tv("Pad", padding=1, fill=[1, 2]), r"one for each channel \(3\)"),
        (tv("Pad", padding=1, fill=300), r"0\.\.255"),
        (tv("Resize", size=8, interpolation="bilinar"), "Did you mean bilinear"),
        (tv("Resize", size=8, max_size=8), "max_size is 8"),
        (tv("RandomResizedCrop", size=8, scale=[-1, 1]), "scale is"),
        (tv("RandomResizedCrop", size=8, ratio=[0, 1]), "ratio is"),
        (old("RandomHorizontalFlip", p=50), "p is 50"),
        (tv("Grayscale", num_output_channels=2), "1 or 3"),
        (tv("ToDtype", dtype="float16"), "must be one of uint8, float32"),
        (tv("Normalize", mean=[0, 0], std=[1, 1]), "mean has 2 values"),
        (tv("Normalize", mean=[0], std=[0]), "std must not be 0"),
        (tv("FiveCrop", size=4), "returned tuple"),
        (own("forgets_to_return"), "returned NoneType"),
        (own("invert", tip=3), "unexpected keyword argument 'tip'"),
        ({"_target_": "builtins.dict"}, "cannot transform an image"),
    ],
)
def test_a_mistake_names_its_step(step, message):
    with pytest.raises(UserError, match=rf"transform\.train\.x.*{message}"):
        pipeline_of({"x": step})


def test_a_mistake_in_our_normalization_names_it():
    with pytest.raises(UserError, match=r"^transform\.normalize: mean has 3 values.*\(5\)"):
        pipeline_of({}, NormalizeConfig(**PASTED), channels=5)


def test_images_of_many_sizes():
    assert pipeline_of({"a": tv("RandomCrop", size=999)}, HALF, size=None).steps[0].batched.fixes_size
    with pytest.raises(UserError, match=r"transform\.train\.a\.size is null.*transform=photos"):
        pipeline_of({"a": tv("RandomCrop", size=None)}, size=None)
    with pytest.raises(UserError, match="9×9 does not fit in an image of 8×8"):
        pipeline_of({"a": tv("Resize", size=[8, 8]), "b": tv("RandomCrop", size=9)}, size=None)


def preset(overrides, split="train", channels=3):
    config = validate(compose(overrides)).transform
    steps, key = getattr(config, split), f"transform.{split}"
    return build_pipeline(steps, config.normalize, key=key, channels=channels, size=SIZE, num_classes=5)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "train", "evaluation"),
    [
        ("none", "to_float", "to_float"),
        ("normalize", "to_float normalize", "to_float normalize"),
        ("cifar", "crop flip to_float normalize", "to_float normalize"),
        ("cifar_strong", "crop flip to_float normalize erase mixup or cutmix", "to_float normalize"),
        ("trivial_augment", "crop flip augment to_float normalize", "to_float normalize"),
        ("rand_augment", "crop flip augment to_float normalize", "to_float normalize"),
        ("imagenet", "crop flip to_float normalize", "resize crop to_float normalize"),
    ],
)
@pytest.mark.slow
def test_presets(name, train, evaluation, channels):
    images, shape = pictures(4, channels), (channels, *((224, 224) if name == "imagenet" else SIZE))
    for split, names in (("train", train), ("eval", evaluation)):
        pipeline = pickle.loads(pickle.dumps(preset([f"transform={name}"], split, channels)))
        assert " ".join(pipeline.names) == names
        assert all(step.batched or step.name == "augment" for step in pipeline.steps)
        assert run_batched(pipeline, images).shape[1:] == run_per_image(pipeline, as_pil(images[0])).shape == shape


def test_steps_are_changed_dropped_and_appended_from_the_command_line():
    edits = ["transform.train.crop.padding=0", "transform.train.flip=null", "transform.normalize=null"]
    appended = "+transform.train.x._target_=tests.transforms.own_steps.invert"
    assert_every_path_gives(preset(["transform=cifar", *edits, appended]), 1 - UNIT)


@pytest.mark.slow
def test_torchvision_is_not_imported_without_a_step():
    code = (
        "import sys; from tests.transforms.tools import *\n"
        "run_per_image(pipeline_of({}), pictures(1)[0]); assert 'torchvision' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
