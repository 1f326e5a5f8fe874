import pytest
import torch
from torch import nn

from trainer.config.schema import StrategyConfig
from trainer.errors import UserError
from trainer.strategies.data_parallel import DataParallel, split_batch
from trainer.strategies.devices import Machine, place
from trainer.strategies.distributed import synchronized

NO_GPU, MAC, ONE, FOUR = Machine(), Machine(mps=True), Machine(gpus=1), Machine(gpus=4)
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
