import multiprocessing
import random
import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace
from unittest.mock import DEFAULT, MagicMock, call

import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import trainer
from tests.loading.making import SPECKLE, epoch_of, loader_of, noise_images, same, write_photos
from tests.running import environment
from trainer import UserError
from trainer.loading import build, processes
from trainer.loading.device import can_index
from trainer.loading.order import World

PATHS = {
    "fused": ["transform=cifar"],
    "batched": ["transform=cifar", "loader.path=batched", "loader.resident=false"],
    "per-image": ["transform=cifar", SPECKLE],
    "stock": ["transform=cifar", "loader=stock"],
}
RESIDENT = ["transform=cifar", "loader.path=batched", "loader.resident=true"]
every_path = pytest.mark.parametrize("path", PATHS)


def live_workers():
    threads = {thread for thread in threading.enumerate() if thread.name.startswith("loader")}
    return threads | set(multiprocessing.active_children())


@pytest.fixture(autouse=True)
def several_chunks_an_epoch(monkeypatch):
    monkeypatch.setattr(build, "MOST_CHUNK_BATCHES", 3)
    monkeypatch.setattr(build, "usable_cores", lambda: 4)


@pytest.mark.parametrize("choice", ["loader=default", "loader.path=batched", "loader=stock"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.slow
def test_every_image_is_one_of_torchvisions_crops_of_its_own_sample(choice, channels_last):
    pixels = noise_images(20)
    normalize = trainer.compose(["transform=cifar"]).transform.normalize
    batches = list(loader_of(pixels, "transform=cifar", choice, channels_last=channels_last))
    images, labels = epoch_of(batches)

    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert all(batch.is_contiguous(memory_format=layout) for batch, _ in batches)
    assert (images.dtype, labels.dtype, sorted(labels.tolist())) == (torch.float32, torch.int64, list(range(20)))
    finish = v2.Compose([v2.Pad(4), v2.ToDtype(torch.float32, True), v2.Normalize(normalize.mean, normalize.std)])
    for image, padded in zip(images, finish(torch.from_numpy(pixels[labels]).permute(0, 3, 1, 2)), strict=True):
        crops = torch.stack([padded[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)])
        assert (torch.cat([crops, crops.flip(3)]) - image).abs().amax((1, 2, 3)).min() < 1e-5


@every_path
def test_copies_of_one_image_get_their_own_crops(path):
    loader = loader_of(noise_images(1).repeat(64, 0), *PATHS[path], "loader.batch_size=64")
    images, _ = next(iter(loader))
    assert loader.path == path
    assert len(images[:, 1:].unique(dim=0)) > 40  # of 162 possible


@every_path
@pytest.mark.slow
def test_workers_change_nothing_but_the_seed_and_the_epoch_do(path):
    def two_epochs(*overrides):
        loader = loader_of(noise_images(), *PATHS[path], *overrides)
        epochs = [epoch_of(loader), epoch_of(loader)]
        loader.close()
        return epochs

    first, second = two_epochs()
    assert not torch.equal(first[1], second[1])
    assert not torch.equal(first[0][first[1].argsort()], second[0][second[1].argsort()])
    assert not same(first, two_epochs("seed=1")[0])
    for overrides in (["loader.num_workers=1", "loader.persistent_workers=false"], ["loader.num_workers=4"]):
        assert all(map(same, two_epochs(*overrides), (first, second)))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_every_start_method_gives_the_same_batches(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip("not on this platform")
    loader = loader_of(noise_images(), *PATHS["per-image"], "loader.num_workers=1", f"loader.start_method={method}")
    assert same(epoch_of(loader), epoch_of(loader_of(noise_images(), *PATHS["per-image"])))
    loader.close()


@every_path
@pytest.mark.slow
def test_any_batch_can_be_asked_for_at_any_time(path):
    expected = list(loader_of(noise_images(), *PATHS[path]).batches(3))
    loader = loader_of(noise_images(), *PATHS[path], "loader.num_workers=2")
    abandoned = loader.batches(3)
    assert same(next(abandoned), expected[0])
    assert same(epoch_of(loader.batches(3, 2)), epoch_of(expected[2:]))
    assert same(epoch_of(abandoned), epoch_of(expected[1:]))
    loader.close()


@pytest.mark.parametrize("recipe", [*PATHS.values(), ["transform=cifar_strong"], ["loader.balanced=true"]], ids=str)
@pytest.mark.slow
def test_ranks_share_each_global_batch_without_padding(recipe):
    whole = list(loader_of(noise_images(), *recipe))
    shares = [list(loader_of(noise_images(), *recipe, world=World(rank, 3))) for rank in range(3)]
    assert [len(share[-1][0]) for share in shares] == [1, 1, 0]
    for batch, *parts in zip(whole, *shares, strict=True):
        assert same(epoch_of(parts), batch)


def test_mixed_labels_are_shares_of_a_sample_and_the_one_before_it():
    mixup = ["transform=none", "+transform.train.mix._target_=torchvision.transforms.v2.MixUp", "loader.shuffle=false"]
    pixels = noise_images(8)
    images, labels = next(iter(loader_of(pixels, *mixup)))
    own = float(labels[0, 0])
    plain = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    assert 0 < own < 1
    torch.testing.assert_close(labels, own * torch.eye(8) + (1 - own) * torch.eye(8).roll(1, 0))
    torch.testing.assert_close(images, own * plain + (1 - own) * plain.roll(1, 0))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("transform", ["cifar", "cifar_strong"])
@pytest.mark.slow
def test_the_device_path_draws_what_the_fused_one_does(device, resident, transform):
    overrides = f"transform={transform}", "loader.path=batched", f"loader.resident={resident}", "loader.num_workers=2"
    loader = loader_of(noise_images(), *overrides, device=torch.device(device))
    assert ("resident" if resident else "streamed") in loader.description
    expected = epoch_of(loader_of(noise_images(), f"transform={transform}"))
    torch.testing.assert_close(epoch_of(loader), expected, rtol=0, atol=1e-5 if device == "cpu" else 0.04)


@pytest.mark.parametrize("resident", [True, False])
def test_the_device_path_never_reads_a_value_back(resident):
    """A meta tensor has no values, so any step that would wait for a GPU fails on it."""
    overrides = "transform=cifar_strong", f"loader.resident={resident}"
    batches = list(loader_of(noise_images(), *overrides, device=torch.device("meta")))
    assert [(images.is_meta, len(images)) for images, _ in batches] == [(True, 16)] * 3 + [(True, 2)]


@every_path
@pytest.mark.slow
def test_whatever_is_still_held_is_never_overwritten(path):
    loader = loader_of(noise_images(), *PATHS[path], "loader.num_workers=2")
    keep = [lambda batch: batch, lambda batch: batch[1:, 0], torch.Tensor.numpy, torch.Tensor.detach]
    held = [(hold(images), hold(images.clone())) for hold, (images, _) in zip(keep, loader, strict=True)]
    for _ in range(4):
        for _ in loader:
            pass
    loader.close()
    assert all(np.array_equal(kept, copy) for kept, copy in held)


def test_later_epochs_allocate_nothing_the_size_of_a_batch():
    loader = loader_of(noise_images(1000), "transform=cifar", "loader.batch_size=128")

    def run_epoch():
        return sum(len(images) for images, _ in loader)

    run_epoch()
    tracemalloc.start()
    samples = run_epoch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert samples == 1000
    assert peak < 128 * 3 * 32 * 32 * 4 / 5


def test_the_global_generators_and_torchs_threads_are_left_alone():
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before, threads = state(), torch.get_num_threads()
    for overrides in ([SPECKLE], [SPECKLE, "loader.num_workers=1"], ["loader.num_workers=2"]):
        loader = loader_of(noise_images(), *overrides)
        epoch_of(loader)
        loader.close()
    assert (state(), torch.get_num_threads()) == (before, threads)


@pytest.mark.parametrize("path", ["fused", "per-image"])
def test_workers_live_across_epochs_and_end_on_close(path):
    others = live_workers()
    loader = loader_of(noise_images(), *PATHS[path], "loader.num_workers=1")
    epoch_of(loader)
    workers = live_workers() - others
    epoch_of(loader)
    assert len(workers) == 1 and live_workers() - others == workers
    loader.close()
    assert not live_workers() - others


def test_evaluation_keeps_the_order_and_the_remainder():
    pixels = noise_images()
    images, labels = epoch_of(loader_of(pixels, "transform=none", "loader.drop_last=true", training=False))
    assert labels.tolist() == list(range(50))
    torch.testing.assert_close(images, torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    assert [len(labels) for _, labels in loader_of(pixels, "loader.drop_last=true")] == [16, 16, 16]
    with pytest.raises(UserError, match=r"leaves no batch.*only 50 training samples"):
        loader_of(pixels, "loader.drop_last=true", "loader.batch_size=51")


def test_balanced_sampling_gives_each_class_its_share_and_in_time_every_sample():
    pixels = np.arange(60, dtype=np.uint8)[:, None, None, None].repeat(4, 1).repeat(4, 2)
    loader = loader_of(pixels, "transform=none", "loader.balanced=true", labels=np.repeat([0, 1, 3], [50, 7, 3]))
    epochs = [epoch_of(loader) for _ in range(20)]
    assert all(labels.bincount().tolist() == [20, 20, 0, 20] for _, labels in epochs)
    assert len(epochs[0][0].unique()) == 20 + 7 + 3
    assert len(torch.cat([images for images, _ in epochs]).unique()) == 60


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("fail_on_dark", "transform.train.own failed on image 33 with ValueError: too dark"),
        ("trim_dark", "33 is 31×32"),
    ],
)
def test_a_step_that_goes_wrong_is_named_with_its_sample(workers, step, message):
    pixels = noise_images()
    pixels[33] = 0
    own = f"+transform.train.own._target_=tests.loading.steps.{step}"
    loader = loader_of(pixels, "transform=none", own, f"loader.num_workers={workers}")
    assert "step 'own'" in loader.description
    with pytest.raises(UserError, match=message) as caught:
        epoch_of(loader)
    loader.close()
    assert "Traceback" not in str(caught.value)


def test_too_little_shared_memory_is_told_and_avoided(monkeypatch, tmp_path):
    usage = processes.shutil.disk_usage(tmp_path)
    monkeypatch.setattr(processes, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(processes.shutil, "disk_usage", lambda _: usage._replace(free=1000))
    loader = loader_of(noise_images(), SPECKLE, "loader.num_workers=2")
    assert "shared memory" in loader.warnings[0]
    assert same(epoch_of(loader), epoch_of(loader_of(noise_images(), SPECKLE)))
    loader.close()


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.slow
def test_keeping_every_batch_keeps_no_files_open(channels_last):
    resource = pytest.importorskip("resource")
    overrides = "transform=none", "loader=stock", "loader.batch_size=1", "loader.num_workers=2"
    loader = loader_of(noise_images(300), *overrides, training=False, channels_last=channels_last)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert len(list(loader)) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("sizes", [[(300, 260), (250, 400), (90, 70)] * 3, [(32, 32)] * 9], ids=["mixed", "alike"])
@pytest.mark.slow
def test_photos_give_the_same_batches_cached_or_not(tmp_path, sizes):
    overrides = write_photos(tmp_path, sizes)
    small = "transform=imagenet", "transform.train.crop.size=32"
    epochs = [
        epoch_of(trainer.build_loaders(trainer.compose([*overrides, *small, *choice])).train)
        for choice in (["dataset.cache=false", "loader.num_workers=0"], ["dataset.cache=true", "loader.num_workers=3"])
    ]
    # Cached images of one size take the batched path, which may round the normalization another way.
    torch.testing.assert_close(*epochs, rtol=0, atol=0 if len(set(sizes)) > 1 else 1e-6)


def test_photos_are_evaluated_on_torchvisions_pixels(tmp_path):
    overrides = write_photos(tmp_path / "train", [(300, 260), (250, 400), (90, 70)])
    write_photos(tmp_path / "val", [(310, 260), (250, 411), (90, 70)], seed=1)
    config = trainer.compose([*overrides, "transform=imagenet", f"dataset.root={tmp_path}"])
    normalize = v2.Normalize(config.transform.normalize.mean, config.transform.normalize.std)
    steps = [v2.PILToTensor(), v2.Resize(256), v2.CenterCrop(224), v2.ToDtype(torch.float32, True), normalize]
    expected = epoch_of(torch.utils.data.DataLoader(ImageFolder(tmp_path / "val", v2.Compose(steps))))
    torch.testing.assert_close(epoch_of(trainer.build_loaders(config).val), expected)


def test_photos_of_mixed_sizes_need_a_step_that_sizes_them(tmp_path):
    overrides = write_photos(tmp_path, [(30, 26), (25, 40)])
    with pytest.raises(UserError, match=r"cannot share a batch.*transform=photos"):
        trainer.build_loaders(trainer.compose([*overrides, "transform=none"]))


def test_small_images_under_a_transform_for_photos_get_a_warning():
    assert "32×32 images are enlarged to 224×224" in loader_of(noise_images(), "transform=imagenet").warnings[0]
    assert not loader_of(noise_images(), "transform=cifar").warnings


@pytest.mark.slow
def test_a_script_that_never_closes_its_loader_exits(tmp_path):
    script = "from tests.loading.making import *; loader = loader_of(noise_images(), SPECKLE, 'loader.num_workers=2')"
    command = [sys.executable, "-c", f"{script}; print(len(next(iter(loader))[0]))"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, "16", "")


@pytest.mark.parametrize(("model_cores", "workers"), [(0, 4), (3, 1), (4, 0)])
def test_auto_gives_the_fused_pass_only_the_cores_that_the_model_leaves(model_cores, workers):
    loader = loader_of(noise_images(), "loader.num_workers=auto", model_cores=model_cores)
    assert loader.num_workers == workers
    assert ("inline, as the model uses every core" in loader.description) == (not workers)
    assert loader_of(noise_images(), SPECKLE, "loader.num_workers=auto", model_cores=model_cores).num_workers == 4


def test_auto_starts_no_workers_for_images_that_stay_on_the_device():
    assert loader_of(noise_images(), *RESIDENT, "loader.num_workers=auto").num_workers == 0


@pytest.mark.parametrize("recipe", [*PATHS.values(), RESIDENT, ["transform=cifar_strong"]], ids=str)
@pytest.mark.parametrize("consumer", [{"training": True}, {"training": False, "world": World(1, 2)}], ids=str)
@pytest.mark.slow
def test_a_given_number_of_workers_is_started_however_few_cores_are_free(monkeypatch, recipe, consumer):
    monkeypatch.setattr(build, "usable_cores", lambda: 2)
    others = live_workers()
    loader = loader_of(noise_images(), *recipe, "loader.num_workers=3", model_cores=2, **consumer)
    batches = iter(loader)
    first = next(batches)
    started = live_workers() - others
    epoch = epoch_of([first, *batches])
    loader.close()
    assert len(started) == loader.num_workers == 3
    assert loader.description.endswith(("(3 threads)", "(3 processes)"))
    assert same(epoch, epoch_of(loader_of(noise_images(), *recipe, **consumer)))


def test_more_threads_than_cores_queue_no_more_batches(monkeypatch):
    monkeypatch.setattr(build, "MOST_CHUNK_BATCHES", 256)
    few, many = (loader_of(noise_images(), f"loader.num_workers={count}").itinerary for count in (4, 40))
    assert 0.9 < 40 * many.chunk_length / (4 * few.chunk_length) <= 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_chunk_of_large_images_on_its_way_to_a_device_is_sized_by_what_it_holds(workers):
    photos = np.broadcast_to(np.uint8(7), (64, 1000, 1000, 3))
    small = ("transform=imagenet", "transform.train.crop.size=16", "loader.batch_size=2")
    loader = loader_of(photos, *small, "loader.path=batched", "loader.resident=false", f"loader.num_workers={workers}")
    assert loader.itinerary.chunk_length * 2 * photos[0].nbytes <= build.THREAD_CHUNK_BYTES


def test_a_worker_selects_the_runs_gpu_before_it_pins_or_sends(monkeypatch):
    loader = loader_of(noise_images(), "loader.path=batched", "loader.num_workers=1")
    uplink, calls = loader.finisher.uplink, MagicMock()
    uplink._stream, uplink.send = calls.stream, calls.send
    calls.send.side_effect = lambda tensors: (tensors, None)
    monkeypatch.setattr(uplink, "pack", MagicMock(wraps=uplink.pack, side_effect=lambda *_: calls.pack() and DEFAULT))
    monkeypatch.setattr(torch.cuda, "device", calls.device)
    next(iter(loader))
    loader.close()
    assert calls.mock_calls[:3] == [call.device(calls.stream.device), call.device().__enter__(), call.pack()]


@pytest.mark.parametrize(
    ("kind", "count", "expected"), [("mps", 2047, True), ("mps", 2048, False), ("cuda", 4096, True)]
)
def test_mps_is_not_asked_to_index_past_two_billion_values(kind, count, expected):
    images = SimpleNamespace(pixels=np.broadcast_to(np.uint8(0), (count, 1024, 1024, 1)))
    assert can_index(torch.device(kind), images) == expected
