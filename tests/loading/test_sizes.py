"""Large images of one size, and files whose size a step asks for."""

import tracemalloc

import numpy as np
import pytest

import trainer
from tests.loading.making import epoch_of, loader_of, same, write_photos
from trainer.errors import UserError


def steps(*described):
    """Overrides for a training transform, from texts such as "Resize,size:32"."""
    added = (
        f"+transform.train.step{n}={{_target_:torchvision.transforms.v2.{each}}}" for n, each in enumerate(described)
    )
    return ["transform=normalize", "transform.normalize.mean=0.45", "transform.normalize.std=0.23", *added]


FLOATS, NORMALIZE = "ToDtype,dtype:float32,scale:true", "Normalize,mean:[0.4],std:[0.3]"
JITTER = "ColorJitter,brightness:0.3,contrast:0.3,saturation:0.3,hue:0.1"
TRANSFORMS = [
    ["transform=imagenet"],
    steps("Resize,size:72", "CenterCrop,size:64"),
    steps("Resize,size:72"),
    steps("RandomCrop,size:64,padding:200,fill:7", "RandomHorizontalFlip", "RandomErasing"),
    steps("RandomHorizontalFlip", "RandomResizedCrop,size:64,interpolation:bicubic", JITTER, "RandomErasing"),
    steps("RandomRotation,degrees:20,interpolation:bilinear", JITTER, "Resize,size:[64,64]", "MixUp"),
    steps("Grayscale", "Resize,size:[64,64],antialias:false"),
    steps(FLOATS, "Resize,size:[64,64]"),
    steps("RandomVerticalFlip", FLOATS, NORMALIZE, "RandomErasing", "RandomResizedCrop,size:64"),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("path", "dtype"), [("auto", "uint8"), ("batched", "uint8"), ("auto", "float32")])
@pytest.mark.slow
def test_large_images_give_the_batches_of_a_gathered_whole(monkeypatch, transform, path, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 301, 403, 3), dtype=np.uint8)
    pixels = pixels if dtype == "uint8" else (pixels / 255).astype(dtype)
    monkeypatch.setattr("trainer.loading.plan.LARGE_RESIZE", 10**9)
    gathered = loader_of(pixels, *transform, f"loader.path={path}")
    monkeypatch.setattr("trainer.loading.plan.LARGE_IMAGE", 1000)
    singly = loader_of(pixels, *transform, f"loader.path={path}")
    assert "large" in singly.description and "large" not in gathered.description
    assert same(epoch_of(singly), epoch_of(gathered))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        ["transform=imagenet"],
        steps("Resize,size:130", "RandomCrop,size:120,padding:9,fill:77", FLOATS, NORMALIZE, "RandomErasing"),
        steps("Resize,size:130", "RandomCrop,size:120,padding:9,padding_mode:reflect", FLOATS, NORMALIZE, NORMALIZE),
    ],
)
@pytest.mark.slow
def test_photos_of_one_size_take_the_compiled_passes_and_round_as_torch_does(monkeypatch, transform, channels_last):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 150, 200, 3), dtype=np.uint8)
    compiled = loader_of(pixels, *transform, channels_last=channels_last)
    monkeypatch.setattr("trainer.loading.plan.LARGE_RESIZE", 10**9)
    gathered = loader_of(pixels, *transform, channels_last=channels_last)
    assert "fused" in compiled.description and "fused" not in gathered.description
    assert same(epoch_of(compiled), epoch_of(gathered))


@pytest.mark.parametrize("training", [True, False])
def test_a_batch_of_large_images_is_never_held_at_full_size(training):
    pixels = np.zeros((24, 1500, 2000, 3), np.uint8)
    loader = loader_of(pixels, "transform=imagenet", "loader.batch_size=24", training=training)
    tracemalloc.start()
    try:
        images, _ = epoch_of(loader)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert images.shape == (24, 3, 224, 224)
    assert peak < pixels.nbytes / 4


@pytest.mark.parametrize(
    "transform",
    [
        ["transform=cifar"],
        ["transform=rand_augment"],
        ["transform=imagenet", "transform.train.crop.size=null"],
    ],
)
@pytest.mark.slow
def test_files_of_one_size_give_the_same_batches_cached_or_not(tmp_path, transform):
    data = [*write_photos(tmp_path, [(40, 36)] * 8), *transform, "loader.num_workers=0"]
    cached, uncached = (
        epoch_of(trainer.build_loaders(trainer.compose([*data, f"dataset.cache={cache}"])).train)
        for cache in ("true", "false")
    )
    assert cached[0].shape == (8, 3, 36, 40)
    assert same(cached, uncached)


@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.slow
def test_the_one_file_of_another_size_is_named_before_the_first_batch(tmp_path, cache):
    data = [*write_photos(tmp_path, [(32, 32)] * 39 + [(34, 33)]), f"dataset.cache={cache}"]
    with pytest.raises(UserError, match=r"differ in size: .*39\.png is 33×34 and another is 32×32.*transform=photos"):
        trainer.build_loaders(trainer.compose([*data, "transform=cifar"]))
    assert trainer.build_loaders(trainer.compose([*data, "transform=imagenet"])).train.shape == (3, 224, 224)


def test_a_file_of_another_size_that_was_not_probed_is_not_cropped_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.loading.reading.PROBED_PIXELS", 1)
    data = [*write_photos(tmp_path, [(32, 32)] * 39 + [(34, 33)]), "dataset.cache=false", "transform=cifar"]
    with trainer.build_loaders(trainer.compose(data)) as loaders, pytest.raises(UserError, match=r"39\.png is 33×34"):
        list(loaders.train)
