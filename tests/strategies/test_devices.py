import pytest
import torch
from torch import nn
from torch.torch_version import TorchVersion

from tests.callbacks.slow_parts import use_virtual_clock
from trainer.config import compose, validate
from trainer.config.schema import StrategyConfig
from trainer.engine.timing import stopwatch_for
from trainer.errors import UserError
from trainer.strategies.data_parallel import DataParallel, split_batch
from trainer.strategies.devices import Machine, has_kernels, place
from trainer.strategies.distributed import synchronized
from trainer.training.build_loaders import uses_channels_last

NO_GPU, MAC, ONE, FOUR = Machine(), Machine(mps=True), Machine(gpus=1), Machine(gpus=4)
CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
NO_DRIVER = Machine(unusable_gpu="torch was built without CUDA")


@pytest.mark.parametrize(
    ("name", "devices", "machine", "launched", "expected"),
    [
        ("auto", "auto", NO_GPU, None, "cpu cpu"),
        ("auto", "auto", MAC, None, "single mps"),
        ("auto", "auto", ONE, None, "single cuda:0"),
        ("auto", 2, FOUR, None, "dp cuda:0 cuda:1"),
        ("cpu", "auto", FOUR, None, "cpu cpu"),
        ("single", "auto", FOUR, None, "single cuda:0"),
        ("single", [2], FOUR, None, "single cuda:2"),
        ("dp", [3, 1], FOUR, None, "dp cuda:3 cuda:1"),
        ("dp", [0, 0], ONE, None, "dp cuda:0 cuda:0"),
        ("ddp", "auto", FOUR, None, "ddp cuda:0 cuda:1 cuda:2 cuda:3"),
        ("ddp", "auto", NO_GPU, None, "ddp cpu cpu"),
        ("ddp", 3, MAC, None, "ddp cpu cpu cpu"),
        ("auto", "auto", FOUR, 2, "ddp cuda:0 cuda:1"),
        ("ddp", 8, NO_GPU, 1, "ddp cpu"),
        ("ddp", [2, 3], FOUR, 2, "ddp cuda:2 cuda:3"),
    ],
)
def test_placement(name, devices, machine, launched, expected):
    placement = place(StrategyConfig(name=name, devices=devices), machine, launched)
    assert [placement.name, *placement.devices] == expected.split()


@pytest.mark.parametrize(
    ("config", "machine", "launched", "message"),
    [
        ({"name": "dp"}, NO_GPU, None, "needs a CUDA GPU, and this machine has none"),
        ({"name": "single"}, NO_DRIVER, None, "built without CUDA"),
        ({"name": "cpu", "devices": 2}, NO_GPU, None, "use strategy=ddp"),
        ({"name": "dp", "devices": [0, 4]}, FOUR, None, "needs GPU 4, and this machine has 4"),
        ({"name": "single", "devices": 2}, FOUR, None, "names 2 GPUs"),
        ({"name": "ddp", "devices": [1, 1]}, FOUR, None, "names a GPU twice"),
        ({"name": "ddp", "sync_batchnorm": True}, NO_GPU, None, "sync_batchnorm=true needs GPUs"),
        ({"name": "auto", "sync_batchnorm": True}, FOUR, None, "DataParallel cannot keep"),
        ({"name": "dp"}, FOUR, 2, "a launcher started this one"),
        ({"name": "ddp", "devices": [0]}, FOUR, 2, "launcher's 2 processes"),
        ({"name": "ddp"}, ONE, 2, "needs GPU 1"),
    ],
)
def test_refusals(config, machine, launched, message):
    with pytest.raises(UserError, match=message):
        place(StrategyConfig(**config), machine, launched)


def test_an_idle_gpu_is_explained():
    assert "built without CUDA" in place(StrategyConfig(), NO_DRIVER).note


@pytest.mark.parametrize("devices", [1, 2, 3, 8])
def test_a_batch_splits_evenly_and_leaves_no_device_one_sample(devices):
    assert split_batch(1, devices) == [1]
    for size in range(2, 40):
        shares = split_batch(size, devices)
        assert sum(shares) == size
        assert 2 <= min(shares) >= max(shares) - 1
        assert len(shares) == devices or size < 2 * devices


@pytest.mark.parametrize("in_place", [False, True])
def test_data_parallel_refuses_a_compiled_model(in_place):
    layer = nn.Linear(2, 2)
    if in_place:
        layer.compile(backend="eager")
    model = nn.Sequential(layer if in_place else torch.compile(layer, backend="eager"))
    with pytest.raises(UserError, match="Use strategy=ddp"):
        DataParallel([torch.device("cuda:0"), torch.device("cuda:1")], "fp32").for_training(model)


def test_sync_batchnorm_converts_plain_layers_and_refuses_to_drop_an_activation():
    class Activated(nn.BatchNorm2d):
        def forward(self, images):
            return super().forward(images).relu()

    plain = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm2d(2))
    assert [type(layer) for layer in synchronized(plain)] == [nn.SyncBatchNorm] * 2
    with pytest.raises(UserError, match="would replace Activated"):
        synchronized(nn.Sequential(Activated(2)))


@pytest.mark.parametrize(
    ("capability", "built", "expected"),
    [
        ((6, 0), CUDA_13, False),
        ((7, 0), CUDA_13, False),
        ((7, 5), CUDA_13, True),
        ((8, 9), CUDA_13, True),
        ((13, 0), CUDA_13, True),
        ((12, 0), "sm_70 sm_90a", False),
        ((9, 0), "sm_70 sm_90a", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_which_gpus_a_build_has_kernels_for(capability, built, expected):
    assert has_kernels(capability, built.split()) == expected


def test_a_gpu_without_kernels_is_passed_over_or_refused(monkeypatch):
    gpus = [("Tesla V100", (7, 0)), ("A100", (8, 0))]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_arch_list", CUDA_13.split)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: gpus[index][0])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: gpus[index][1])
    assert place(StrategyConfig(), Machine.detect()).devices == ("cuda:1",)
    with pytest.raises(UserError, match=r"needs GPU 0.*no kernels for the Tesla V100"):
        place(StrategyConfig(devices=[0]), Machine.detect())
    gpus.pop()
    placement = place(StrategyConfig(), Machine.detect())
    assert (placement.devices, "build for compute capability 7.0" in placement.note) == (("cpu",), True)


def test_mps_is_kept_from_channels_last(monkeypatch):
    mps, asking = torch.device("mps"), validate(compose(["train.channels_last=true"]))
    assert [uses_channels_last(validate(compose()), each) for each in (torch.device("cpu"), mps)] == [True, False]
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.13.0"))
    with pytest.raises(UserError, match="wrong gradients"):
        uses_channels_last(asking, mps)


def test_queued_work_is_timed_in_the_phase_that_queued_it(monkeypatch):
    clock, queue = use_virtual_clock(monkeypatch), [5.0, 0.0]
    monkeypatch.setattr(torch.mps, "synchronize", lambda: setattr(clock, "now", clock.now + queue.pop(0)))
    stopwatch = stopwatch_for(torch.device("mps"))
    stopwatch.lap("compute")
    stopwatch.lap("transfer")
    assert stopwatch.read() == [("compute", 5), ("transfer", 0)]
