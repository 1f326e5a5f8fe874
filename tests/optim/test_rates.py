"""torch's own schedulers, and optimizer.layer_decay."""

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import trainer
from tests.callbacks.tools import fit_with, interrupt, resume, table
from tests.running import fit, identical, weights
from tests.strategies.results import assert_same_run
from trainer.optim.layers import depths_below_head

TORCH = "torch.optim.lr_scheduler"
EPOCHS, STEPS = 5, 6


class Recorder(trainer.Callback):
    def __init__(self):
        self.settings = []

    def on_step_end(self, run):
        self.settings.append(settings_of(run.optimizer.param_groups[0]))
        names = {parameter: name for name, parameter in run.model.named_parameters()}
        self.rates = {names[each]: group["lr"] for group in run.optimizer.param_groups for each in group["params"]}


def settings_of(group):
    return group["lr"], group.get("momentum"), group.get("betas")


def scheduler(name, *arguments):
    return ["scheduler=torch", f"scheduler._target_={TORCH}.{name}", *(f"+scheduler.{each}" for each in arguments)]


def warm_then_decay(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, 0.1, total_iters=4), lr_scheduler.ExponentialLR(optimizer, 0.9)]
    return lr_scheduler.SequentialLR(optimizer, parts, [4])


WARM = f"{{_target_:{TORCH}.LinearLR,start_factor:0.1,total_iters:4}}"
DECAY = f"{{_target_:{TORCH}.ExponentialLR,gamma:0.9}}"
PLATEAU = ["scheduler=plateau", "scheduler.patience=0", "scheduler.factor=0.5", "+scheduler.threshold=0.1"]
# The overrides, the same in plain torch, and when that steps.
CASES = {
    "step": (scheduler("StepLR", "step_size=2"), lambda each: lr_scheduler.StepLR(each, 2), "epoch"),
    "cosine": (scheduler("CosineAnnealingLR"), lambda each: lr_scheduler.CosineAnnealingLR(each, EPOCHS), "epoch"),
    "one cycle": (scheduler("OneCycleLR", "max_lr=0.1"), lambda each: lr_scheduler.OneCycleLR(each, 0.1, 30), "step"),
    "one cycle, adamw": (
        [*scheduler("OneCycleLR", "max_lr=0.01"), "optimizer=adamw"],
        lambda each: lr_scheduler.OneCycleLR(each, 0.01, 30),
        "step",
    ),
    "sequential": (
        [*scheduler("SequentialLR", f"schedulers=[{WARM},{DECAY}]", "milestones=[4]"), "scheduler.interval=step"],
        warm_then_decay,
        "step",
    ),
    "plateau of accuracy": (
        PLATEAU,
        lambda each: lr_scheduler.ReduceLROnPlateau(each, "max", 0.5, 0, 0.1),
        "val/accuracy",
    ),
    "plateau of loss": (
        [*PLATEAU, "train.monitor=loss"],
        lambda each: lr_scheduler.ReduceLROnPlateau(each, "min", 0.5, 0, 0.1),
        "val/loss",
    ),
}


def plain_loop(optimizer, make, when, columns):
    schedule = make(optimizer)
    for epoch in range(EPOCHS):
        for _ in range(STEPS):
            yield settings_of(optimizer.param_groups[0])
            optimizer.step()
            if when == "step":
                schedule.step()
        if when != "step":
            schedule.step(*[] if when == "epoch" else [float(columns[when][epoch])])


@pytest.mark.slow
@pytest.mark.parametrize(("overrides", "make", "when"), CASES.values(), ids=CASES)
def test_a_scheduler_of_torchs_acts_as_in_a_plain_loop_and_resumes_exactly(tmp_path, overrides, make, when):
    whole, broken, overrides = tmp_path / "whole", tmp_path / "broken", [*overrides, f"train.epochs={EPOCHS}"]
    fit_with(whole, *overrides, callbacks=[unbroken := Recorder()])
    parameters = [torch.zeros(())]
    plain = torch.optim.AdamW(parameters) if "optimizer=adamw" in overrides else torch.optim.SGD(parameters, 0.05, 0.9)
    assert unbroken.settings == list(plain_loop(plain, make, when, table(whole)))
    assert len(set(unbroken.settings)) > 1

    interrupt(broken, *overrides, step=20, callbacks=[resumed := Recorder()])
    resume(broken, callbacks=[resumed])
    assert resumed.settings == unbroken.settings
    assert_same_run(broken, whole)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["scheduler=plateau", "dataset.val_fraction=0"], "scheduler=plateau needs validation data"),
        (["scheduler=plateau", "+scheduler.interval=step"], r"Set scheduler\.interval=epoch"),
        (scheduler("StepLR"), r"Add \+scheduler\.step_size=VALUE"),
        (scheduler("StepLR", "step_size=1", "gama=0.5"), "Did you mean gamma"),
        ([*scheduler("StepLR", "step_size=1"), "scheduler.interval=batch"], r"scheduler\.interval"),
        (["++optimizer.layer_decay=0"], r"optimizer\.layer_decay"),
    ],
)
@pytest.mark.slow
def test_refusals(tmp_path, overrides, message):
    with pytest.raises(trainer.UserError, match=message):
        fit(tmp_path, *overrides)


def test_layer_decay_halves_the_rate_for_each_layer_below_the_head_and_says_so(tmp_path, capsys):
    model = nn.Sequential(nn.Conv2d(3, 4, 32), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 8), nn.Linear(8, 10))
    overrides = "++optimizer.layer_decay=0.5", "optimizer.lr=0.04", *scheduler("StepLR", "step_size=1", "gamma=0.25")
    fit_with(tmp_path, *overrides, model=model, callbacks=[recorder := Recorder()])
    second_epoch = {"0": 0.0025, "1": 0.0025, "3": 0.005, "4": 0.01}
    assert recorder.rates == {name: second_epoch[name[0]] for name, _ in model.named_parameters()}
    printed = " ".join(capsys.readouterr().out.split())
    assert "Optimizer SGD at 0.04, 90 parameters, 4.weight to 4.bias (optimizer)" in printed
    assert "SGD at 0.02, 40 parameters, 3.weight to 3.bias" in printed
    assert "SGD at 0.01, 12,300 parameters, 0.weight to 1.bias" in printed


@pytest.mark.slow
def test_layer_decay_resumes_exactly(tmp_path):
    fit(tmp_path / "whole", "++optimizer.layer_decay=0.5")
    interrupt(tmp_path / "broken", "++optimizer.layer_decay=0.5")
    resume(tmp_path / "broken")
    assert identical(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


@pytest.mark.slow
@pytest.mark.parametrize("blocks", [2, 12])
def test_a_vits_layers_are_those_that_timm_decays(blocks):
    timm = pytest.importorskip("timm")
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=blocks, embed_dim=12, num_classes=10)
    groups = pytest.importorskip("timm.optim").param_groups_layer_decay(model, layer_decay=0.5)
    scales = {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
    ours = {name: 0.5**depth for name, depth in depths_below_head(model).items()}
    theirs = {name: scales[parameter] for name, parameter in model.named_parameters()}
    # timm puts the last norm with the head, and we with the block before it.
    assert ours == theirs | {"norm.weight": 0.5, "norm.bias": 0.5}
