import pytest
import torch
from omegaconf import OmegaConf

import trainer
from tests.running import fit
from tests.strategies.processes import resuming
from tests.strategies.results import summary
from trainer import cli, host
from trainer.config import validate
from trainer.config.schema import TrainConfig
from trainer.errors import UserError
from trainer.strategies import precision
from trainer.strategies.precision import Support, choose_precision, in_common, support_of

A100, T4 = Support("A100", "bf16"), Support("T4", "fp16", lacks=("bf16",))


@pytest.fixture
def cpu(monkeypatch):
    return lambda *, bf16: monkeypatch.setattr(precision, "cpu_has_bf16", lambda: bf16)


def stored(folder):
    return OmegaConf.load(folder / "config.yaml").train.precision


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        *(([f"model={name}"], "auto") for name in ("convnet_small", "lenet", "mlp", "resnet18", "airbench", "timm")),
        (["experiment=cifar10_cpu"], "auto"),
        (["dataset=cifar10", "train.precision=32"], "fp32"),
        (["dataset=cifar10", "model=custom", "model._target_=my.Net"], "fp32"),
        (["experiment=cifar10_94", "model=custom", "model._target_=my.Net"], "fp32"),
    ],
)
@pytest.mark.slow
def test_only_the_built_in_models_ask_for_auto(overrides, expected):
    assert validate(trainer.compose(overrides)).train.precision == expected


@pytest.mark.parametrize(
    ("capability", "fastest"), [((6, 1), "fp32"), ((7, 0), "fp16"), ((7, 5), "fp16"), ((8, 0), "bf16")]
)
def test_a_gpu_gets_what_it_has_instructions_for(monkeypatch, capability, fastest):
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GPU")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= (8, 0))
    assert support_of(torch.device("cuda:0")).fastest == fastest


def test_the_cpu_is_judged_as_torch_does_and_may_be_capped(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert host.cpu_has_bf16() == torch.cpu._is_avx512_bf16_supported()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not host.cpu_has_bf16()


def test_unlike_devices_agree_on_what_all_have():
    assert in_common([A100, T4, A100]) == T4


def test_a_gpu_without_bf16_refuses_it_for_a_new_run_and_replaces_it_in_an_old_one():
    with pytest.raises(UserError, match=r"T4 has no bf16.*auto, which takes fp16"):
        choose_precision(TrainConfig(precision="bf16"), T4, reopened=False)
    used, note = choose_precision(TrainConfig(precision="bf16"), T4, reopened=True)
    assert (used, "trained in bf16. On T4 it takes fp16" in note) == ("fp16", True)
    assert choose_precision(TrainConfig(precision="fp32"), A100, reopened=True) == ("fp32", "")


@pytest.mark.slow
def test_auto_is_stored_as_what_it_gave_and_is_chosen_again_on_another_device(tmp_path, cpu, capsys):
    cpu(bf16=True)
    assert (fit(tmp_path)["model"]["precision"], stored(tmp_path)) == ("bf16", "bf16")
    assert cli.main(["task=evaluate", f"run={tmp_path}"]) == 0
    assert "trained in" not in capsys.readouterr().out

    cpu(bf16=False)
    for arguments in (["task=evaluate", f"run={tmp_path}"], resuming(tmp_path, "train.epochs=3")):
        assert cli.main(arguments) == 0
        assert "trained in bf16. On this CPU it takes fp32" in capsys.readouterr().out
    assert (summary(tmp_path)["model"]["precision"], stored(tmp_path)) == ("fp32", "fp32")

    assert cli.main(resuming(tmp_path, "train.epochs=4", "train.precision=fp32")) == 0
    cpu(bf16=True)
    assert cli.main(resuming(tmp_path, "train.epochs=5")) == 0
    assert stored(tmp_path) == "fp32"


def test_a_named_precision_is_kept_and_said_to_be_slow(tmp_path, cpu, capsys):
    cpu(bf16=False)
    assert fit(tmp_path, "train.precision=bf16", "train.max_steps=1")["model"]["precision"] == "bf16"
    assert "no instructions for bf16" in capsys.readouterr().out


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize(("first", "second"), [("fp16", "fp16"), ("fp32", "fp16"), ("fp16", "fp32")])
@pytest.mark.slow
def test_a_resume_takes_this_devices_kernels_and_any_precision(tmp_path, monkeypatch, optimizer, first, second):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("trainer.optim.optimizers._can_fuse", lambda _: False)
        fit(tmp_path, f"optimizer={optimizer}", f"train.precision={first}", "train.max_steps=1", "loader.batch_size=4")
    assert cli.main(resuming(tmp_path, f"train.precision={second}", "train.max_steps=2")) == 0
    assert (summary(tmp_path)["steps"], stored(tmp_path)) == (2, second)
