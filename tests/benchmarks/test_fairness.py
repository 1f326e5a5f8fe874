"""We and the peers are given the same work."""

import io
import random
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image, JpegImagePlugin
from torchvision.transforms import RandomResizedCrop

import trainer
from benchmarks import photos
from benchmarks.contenders import by_hand, limits, ours, pytorch, streaming, torch_training
from benchmarks.data import Sources
from benchmarks.overrides import for_workload
from benchmarks.workload import Workload


def written(tmp_path, data, model=None):
    workload = Workload(data, 120, 40, model, str(tmp_path / "it's, a=b"))
    Sources().write(workload)
    return workload


@pytest.mark.parametrize("data", ["digits", "cifar"])
@pytest.mark.slow
def test_we_read_the_images_that_the_peers_read_and_normalize_them_alike(tmp_path, data):
    workload = written(tmp_path, data)
    still = ["transform.train.crop=null", "transform.train.flip=null"] if data == "cifar" else []
    config = trainer.compose([*for_workload(workload, 0), "loader.shuffle=false", *still])
    images, labels = map(torch.cat, zip(*trainer.build_loaders(config).train, strict=True))
    pixels, classes = workload.arrays()
    mean, std = workload.statistics(255)
    np.testing.assert_allclose(images.permute(0, 2, 3, 1), (pixels - mean) / std, atol=1e-4)
    np.testing.assert_array_equal(labels, classes)


def test_the_users_cifar_is_the_one_that_is_timed(tmp_path):
    original = written(tmp_path / "original", "cifar")
    longer = Workload("cifar", 240, 40, None, str(tmp_path))
    Sources(cifar=original.folder).write(longer)
    for repeated, once in zip(longer.arrays(), original.arrays(), strict=True):
        np.testing.assert_array_equal(repeated, np.concatenate([once, once]))


@pytest.mark.parametrize(("model", "data"), [("lenet", "cifar"), ("mlp", "digits")])
@pytest.mark.slow
def test_we_train_the_network_that_the_peers_train(tmp_path, model, data):
    workload = written(tmp_path, data, model)
    run = tmp_path / "run"
    trainer.fit(trainer.compose([*for_workload(workload, 0), "train.max_steps=1", f"hydra.run.dir={run}"]))
    weights = torch.load(run / "checkpoints/last.pt", weights_only=True)["model"]
    theirs = torch_training.network(workload).state_dict()
    assert [weight.shape for weight in weights.values()] == [weight.shape for weight in theirs.values()]


@pytest.mark.slow
def test_our_training_window_counts_its_steps_across_epochs(tmp_path):
    assert ours.train(written(tmp_path, "digits", "mlp"), 0).fit(4).images == 160


@pytest.mark.slow
def test_everyone_gets_through_an_epoch_of_photos(tmp_path):
    workload = Workload("photos", 6, 4, None, str(tmp_path))
    Sources().write(workload)
    runners = [ours.load(workload, 0, cache=False), pytorch.load(workload, workers=0, transforms="v2")]
    assert [runner.run(0).images for runner in [*runners, pytorch.load_without_pil(workload, 0)]] == [6, 6, 6]
    assert limits.Decoding(workload, threads=2).run(0).images == 6


def test_the_users_photos_are_sampled_from_the_whole_folder(tmp_path):
    for width in range(10, 20):
        Image.new("RGB", (width, 8)).save(tmp_path / f"{width}.jpg")
    workload = Workload("photos", 2, 2, None, str(tmp_path / "scratch"))
    Sources(photos=tmp_path).write(workload)
    assert [Image.open(path).width for path in workload.photos()[0]] == [10, 15]


def test_a_camera_photo_is_tiled_without_gaps(tmp_path):
    for size in [(500, 375), (333, 500), (640, 427)]:
        Image.new("L", size, 255).save(tmp_path / f"{size}.jpg")
    workload = Workload("camera", 1, 1, None, str(tmp_path / "scratch"))
    Sources(photos=tmp_path).write(workload)
    with Image.open(workload.photos()[0][0]) as photo:
        assert (photo.size, JpegImagePlugin.get_sampling(photo)) == ((4000, 3000), 2)
        assert photo.getextrema() == ((255, 255),) * 3


@pytest.mark.parametrize("size", [(1600, 1200), (3000, 300)])
def test_the_peers_crops_are_as_large_as_torchvisions_and_never_shrunk_below_the_output(size):
    image, file = Image.new("L", size), io.BytesIO()
    image.save(file, "JPEG")
    random.seed(0)
    torch.manual_seed(0)
    crops = [by_hand.random_crop(file.getvalue(), 224) for _ in range(1000)]
    theirs = [RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3])[2:] for _ in crops]
    sizes = [(crop.height * crop.shrink, crop.width * crop.shrink) for crop in crops]
    np.testing.assert_allclose(np.mean(sizes, 0), np.mean(theirs, 0), rtol=0.05)
    assert all(224 <= min(crop.height, crop.width) < 448 for crop in crops)


def test_more_shards_are_links_and_the_streaming_peers_recipe_passes_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "SHARD_IMAGES", 4)
    monkeypatch.setattr(photos, "DISTINCT_SHARDS", 2)
    workload = Workload("shards", 16, 4, None, str(tmp_path))
    Sources().write(workload)
    shards = workload.shards()
    assert [path.samefile(shards[0]) for path in shards] == [True, False, True, False]
    with tarfile.open(shards[1]) as tar:
        contents = [tar.extractfile(member).read() for member in tar]
    samples = [streaming.augment(224, sample) for sample in zip(contents[::2], contents[1::2], strict=True)]
    images, labels = next(streaming.normalized(workload, [torch.utils.data.default_collate(samples)]).batches)
    assert labels.tolist() == [0, 1, 0, 1]
    mean, std = workload.statistics(255)
    np.testing.assert_allclose(images[0], (samples[0][0].numpy() - mean) / std, atol=1e-4)
