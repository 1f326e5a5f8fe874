"""Two GPUs where there are two. Otherwise DataParallel gets one twice, and still scatters, replicates and gathers."""

import copy

import pytest
import torch
from torch import nn

from tests.running import command, fit, identical, weights
from tests.strategies.probes import NET, Net, cue
from tests.strategies.processes import resuming, training
from tests.strategies.results import distance, summary
from trainer.errors import UserError
from trainer.strategies.data_parallel import DataParallel
from trainer.strategies.single import Strategy

pytestmark = pytest.mark.gpu


@pytest.fixture
def pair():
    return [0, min(1, torch.cuda.device_count() - 1)]


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    """TF32 keeps 10 bits, and cuDNN may choose it for one batch size and not for another."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"),
    [("fp32", torch.float32, 1e-5), ("fp16", torch.float16, 5e-3), ("bf16", torch.bfloat16, 3e-2)],
)
def test_two_replicas_run_in_the_dtype_and_match_one_device(pair, precision, dtype, tolerance):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs bfloat16")
    devices, seen = [torch.device("cuda", index) for index in pair], []

    def note(layer, inputs, output):
        channels_last = inputs[0].is_contiguous(memory_format=torch.channels_last)
        seen.append((len(output), output.device.index, output.dtype, channels_last, layer._is_replica))

    torch.manual_seed(0)
    single = Net(10).to(devices[0], memory_format=torch.channels_last)
    double = copy.deepcopy(single)
    double.body[0].register_forward_hook(note)
    images = torch.randn(7, 3, 32, 32, device=devices[0]).contiguous(memory_format=torch.channels_last)
    results = []
    for strategy, model in (
        (Strategy("single", devices[0], precision), single),
        (DataParallel(devices, precision), double),
    ):
        logits = strategy.forward(strategy.for_training(model), images, 7)
        nn.functional.cross_entropy(logits, torch.arange(7, device=devices[0])).backward()
        results.append([logits.detach(), *(parameter.grad for parameter in model.parameters())])

    assert set(seen) == {(4, pair[0], dtype, True, True), (3, pair[1], dtype, True, True)}
    torch.testing.assert_close(*results, rtol=0, atol=tolerance)


def test_a_data_parallel_run_matches_one_device(tmp_path, pair):
    fit(tmp_path / "one", *NET, "loader.batch_size=33", "strategy=single")
    result = fit(tmp_path / "two", *NET, "loader.batch_size=33", "strategy=dp", f"strategy.devices={pair}")
    assert (result["strategy"]["batch_per_device"], result["test"]["samples"]) == ([17, 16], 50)
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-4
    assert {value.device.type for value in weights(tmp_path / "two").values()} == {"cpu"}


@pytest.mark.parametrize("last", [1, 2, 3])
def test_data_parallel_trains_batchnorm_on_a_tiny_last_batch(tmp_path, pair, last):
    data = (f"dataset.train_size={32 + last}", "dataset.val_fraction=0")
    overrides = ("+model.batchnorm=true", "train.precision=fp16", "strategy=dp", f"strategy.devices={pair}")
    assert fit(tmp_path, *NET, *data, *overrides)["steps"] == 4


def test_a_deterministic_run_repeats_exactly(tmp_path):
    # New processes, because cuBLAS reads its workspace setting when it is first used.
    for name in "ab":
        overrides = (*NET, "+model.batchnorm=true", "+model.noisy=true", "strategy=single", "train.deterministic=true")
        done = command(*training(tmp_path / name, *overrides), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert identical(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_nccl_ranks_with_sync_batchnorm_match_one_device(tmp_path, pair):
    # With one GPU this is one rank, which still goes through NCCL and the group on the host.
    model = (*NET, "+model.batchnorm=true")
    ranks = ("strategy=ddp", f"strategy.devices={sorted(set(pair))}", "strategy.sync_batchnorm=true")
    fit(tmp_path / "one", *model, "strategy=single")
    done = command(*training(tmp_path / "two", *model, *ranks), cwd=tmp_path, NVIDIA_TF32_OVERRIDE="0")
    assert done.returncode == 0, done.stderr
    assert summary(tmp_path / "two")["strategy"]["devices"] == [f"cuda:{index}" for index in sorted(set(pair))]
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-3


@pytest.mark.parametrize("resident", [True, False])
def test_a_deterministic_run_resumes_exactly(tmp_path, resident):
    overrides = (*NET, "+model.batchnorm=true", "optimizer=muon", "train.precision=fp16", "train.deterministic=true")
    overrides += ("strategy=single", f"loader.resident={resident}")
    assert command(*training(tmp_path / "unbroken", *overrides), cwd=tmp_path).returncode == 0
    assert (
        command(*training(tmp_path / "run", *overrides), cwd=tmp_path, **cue(tmp_path, "SIGTERM", 4)).returncode == 143
    )
    assert command(*resuming(tmp_path / "run"), cwd=tmp_path).returncode == 0
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))


def test_the_record_recipe_trains_under_data_parallel_but_not_compiled(tmp_path, pair):
    recipe = ("experiment=cifar10_94", "dataset=shapes", "model=airbench", "model.widths=[8,8]", "train.precision=fp16")
    recipe += ("strategy=dp", f"strategy.devices={pair}")
    assert fit(tmp_path / "eager", *recipe, "train.compile=false")["status"] == "finished"
    with pytest.raises(UserError, match="strategy=ddp"):
        fit(tmp_path / "compiled", *recipe)
