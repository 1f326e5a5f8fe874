"""Large photos and JPEG files through the shipped configs."""

import json
from unittest.mock import MagicMock, call

import pytest
import torch
from omegaconf import OmegaConf
from PIL import ExifTags, Image, ImageOps
from torchvision.transforms import v2

import trainer
from tests.datasets.image_files import encode, noise, photo
from tests.loading.making import epoch_of, same
from tests.running import identical, weights
from trainer.config import validate
from trainer.errors import UserError
from trainer.loading import device_decoding

SIZES = [(1500, 2000), (2900, 2800), (300, 400), (1400, 1400)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
LEVEL = 1 / 255 / 0.225


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, on_its_side = tmp_path_factory.mktemp("camera"), Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    for index, size in enumerate(SIZES):
        (folder := root / "ab"[index // 2]).mkdir(exist_ok=True)
        exif = on_its_side if index == 0 else b""
        (folder / f"{index}.jpg").write_bytes(encode(photo(index, *size), "JPEG", quality=90, exif=exif))
    return root


def keys(root, *overrides):
    return ["dataset=folder", f"dataset.root={root}", "dataset.val_fraction=0", "loader.batch_size=2", *overrides]


def epochs(root, *overrides, device="cpu"):
    with trainer.build_loaders(trainer.compose(keys(root, *overrides)), device=device) as loaders:
        assert not loaders.train.warnings
        return epoch_of([*loaders.train, *loaders.train])


@pytest.mark.parametrize(
    ("overrides", "size"),
    [
        ([], 700),
        (["transform=photos"], 700),
        (["transform=photos", "transform.size=auto"], 700),
        (["transform.size=448"], 1400),
        (["transform.train.crop.scale=[0.02,1]"], 1400),
        (["transform.eval.resize.size=600"], 1200),
        (["transform=cifar", "transform.size=64"], 700),
        (["transform=cifar", "dataset.downscale=900"], 900),
        (["transform=cifar"], None),
        (["transform.eval.resize=null"], None),
        (["transform.train.crop.antialias=false"], None),
        (["transform.train.crop.interpolation=nearest"], None),
        (["dataset.decode_size=300"], 300),
        (["dataset.decode_size=null"], None),
    ],
)
@pytest.mark.slow
def test_auto_is_what_the_transform_can_use(overrides, size):
    if not any(each.startswith("transform=") for each in overrides):
        overrides = ["transform=imagenet", *overrides]
    assert validate(trainer.compose(keys("photos", *overrides))).dataset.arguments["decode_size"] == size


@pytest.mark.parametrize(("decode_size", "most"), [("null", 1.01), ("auto", 4)])
@pytest.mark.slow
def test_the_pixels_are_near_torchvisions(photos, decode_size, most):
    images, _ = epochs(photos, "transform=photos", "loader.shuffle=false", f"dataset.decode_size={decode_size}")
    steps = [v2.Resize([224, 224]), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    for image, path in zip(images, sorted(photos.glob("*/*.jpg")), strict=False):
        with Image.open(path) as file:
            difference = (image - transform(ImageOps.exif_transpose(file))).abs()
        assert difference.max() <= most * 1.02 * LEVEL and difference.mean() < 0.6 * LEVEL


@pytest.mark.parametrize("decode_size", ["auto", "null"])
@pytest.mark.slow
def test_the_cache_changes_no_pixel(photos, decode_size):
    crops = "transform=imagenet", f"dataset.decode_size={decode_size}"
    assert same(epochs(photos, *crops, "dataset.cache=true"), epochs(photos, *crops, "dataset.cache=false"))


@pytest.mark.slow
def test_the_cache_keeps_only_what_can_be_used(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    limit = ["dataset.cache=true", "dataset.cache_limit_gb=0.01"]
    assert len(epochs(photos, *limit)[0]) == 8
    with pytest.raises(UserError, match="cannot be cached"):
        epochs(photos, *limit, "dataset.decode_size=null")


@pytest.mark.slow
def test_a_run_stored_without_the_key_resumes_and_predicts_on_whole_photos(photos, tmp_path):
    def fit(name, *overrides):
        small = "model=lenet", "transform.size=48", "scheduler=constant", "dataset.cache=false"
        trainer.fit(trainer.compose(keys(photos, *small, f"hydra.run.dir={tmp_path / name}", *overrides)))
        return tmp_path / name

    stored = fit("stored", "~dataset.decode_size", "train.epochs=1")
    assert "decode_size" not in OmegaConf.load(stored / "config.yaml").dataset
    trainer.fit(trainer.compose(["task=resume", f"run={stored}", "train.epochs=2"]))
    whole, smaller = fit("whole", "dataset.decode_size=null", "train.epochs=2"), fit("smaller", "train.epochs=2")
    assert identical(weights(stored), weights(whole)) and not identical(weights(stored), weights(smaller))
    for folder, size in ((stored, None), (smaller, 700)):
        inputs = torch.load(folder / "checkpoints" / "last.pt", weights_only=True)["inputs"]
        assert inputs["decoding"].get("decode_size") == size


@pytest.mark.slow
def test_a_starved_run_says_that_decoding_is_the_cause(photos, tmp_path):
    starved = "model=lenet", "transform.size=48", "dataset.cache=false", "loader.num_workers=0", "train.epochs=11"
    trainer.fit(trainer.compose(keys(photos, *starved, f"hydra.run.dir={tmp_path}")))
    assert "of its time on decoding" in json.dumps(json.loads((tmp_path / "summary.json").read_bytes()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transform", ["imagenet", "photos"])
@pytest.mark.slow
def test_decoding_on_the_device_gives_the_hosts_batches(photos, device, transform):
    uncached = f"transform={transform}", "dataset.cache=false", "dataset.decode_size=null", "loader.path=batched"
    images, labels = epochs(photos, *uncached, "loader.decode_on_device=true", device=device)
    wanted_images, wanted_labels = epochs(photos, *uncached)
    assert torch.equal(labels, wanted_labels)
    assert (images - wanted_images).abs().mean((1, 2, 3)).max() < (1.5 if device == "cuda" else 0.01) * LEVEL


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_on_the_device_other_files_are_read_and_a_damaged_one_is_named(tmp_path, device):
    jpeg = encode(photo(0, 64, 64), "JPEG")
    for name, data in {"a/0.jpg": jpeg, "a/1.jpg": encode(noise(1, 64, 64)), "b/2.jpg": jpeg, "b/3.jpg": jpeg}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    for index in range(4, 20):
        (tmp_path / f"b/x{index:02}.jpg").write_bytes(jpeg)
    on_device = "dataset.cache=false", "loader.path=batched", "loader.decode_on_device=true"
    found, wanted = epochs(tmp_path, *on_device, device=device), epochs(tmp_path, *on_device[:2])
    assert (found[0] - wanted[0]).abs().mean((1, 2, 3)).max() < 4 * LEVEL
    (tmp_path / "b/2.jpg").write_bytes(jpeg[:-100])  # not one of those that are tried at the start
    with pytest.raises(UserError, match=r"2\.jpg"):
        epochs(tmp_path, *on_device, device=device)


def test_the_decoder_is_given_only_memory_that_no_queued_kernel_reads(photos, monkeypatch):
    on_device = "dataset.cache=false", "loader.path=batched", "loader.decode_on_device=true", "loader.num_workers=0"
    loader = trainer.build_loaders(trainer.compose(keys(photos, *on_device, "loader.batch_size=4"))).train
    cuda, decode = MagicMock(), device_decoding.io.decode_jpeg
    loader.finisher.uplink._idle_stream = cuda.idle
    cuda.decode.side_effect = decode
    monkeypatch.setattr(device_decoding.io, "decode_jpeg", cuda.decode)
    monkeypatch.setattr(torch.cuda, "stream", cuda.stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: cuda.resizing)
    monkeypatch.setattr(torch.Tensor, "record_stream", cuda.record_stream)
    next(iter(loader))
    assert [name for name, *_ in cuda.mock_calls[:4]] == ["stream", "stream().__enter__", "decode", "stream().__exit__"]
    assert cuda.stream.call_args_list == [call(cuda.idle)]
    assert cuda.resizing.wait_event.call_args_list == [call(cuda.idle.record_event.return_value)]
    assert cuda.record_stream.call_args_list == [call(cuda.resizing)] * 3  # the fourth photo lies on its side


@pytest.mark.gpu
def test_decoding_does_not_overwrite_photos_whose_resizing_is_still_queued(tmp_path, monkeypatch):
    for index in range(16):
        (folder := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (folder / f"{index}.jpg").write_bytes(encode(photo(index, 600, 800), "JPEG"))
    on_device = "dataset.cache=false", "loader.decode_on_device=true", "loader.num_workers=3"
    wanted, sized = epochs(tmp_path, *on_device[:1], device="cuda"), device_decoding.DeviceReader._sized

    def sized_late(*arguments):
        torch.cuda._sleep(20_000_000)  # cycles
        return sized(*arguments)

    monkeypatch.setattr(device_decoding.DeviceReader, "_sized", sized_late)
    found = epochs(tmp_path, *on_device, device="cuda")
    assert (found[0] - wanted[0]).abs().mean((1, 2, 3)).max() < 4 * LEVEL


def test_a_device_that_cannot_decode_says_what_it_needs(photos):
    with trainer.build_loaders(trainer.compose(keys(photos, "loader.decode_on_device=true"))) as loaders:
        assert "needs a CUDA GPU" in loaders.train.warnings[0]
