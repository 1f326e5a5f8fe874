"""Whole tasks on a device that is not the CPU, without needing one."""

import csv
import json

import pytest
import torch
from PIL import Image
from torch import nn

from tests.running import fit, identical, weights
from tests.strategies import simulated
from tests.strategies.processes import Child, posix_only, resuming, training
from tests.strategies.results import distance, summary
from trainer import cli
from trainer.host import cpu_has_bf16

pytestmark = posix_only

FP32 = "train.precision=fp32"
RECIPE = ("model=mirrornet", "model.widths=[8]", "train.progressive_resize=[0.5,1]", "train.ema_decay=0.9", "tta=flip")


class Careless(nn.Linear):
    def __init__(self, num_classes, habit):
        super().__init__(3 * 32 * 32, num_classes)
        self.habit = habit

    def forward(self, images):
        logits = super().forward(images.flatten(1))
        return eval(self.habit) if self.training else logits


def on_device(*arguments, expect=0):
    child = Child(simulated.main, [str(each) for each in arguments])
    assert child.wait() == expect, child.output
    return child.output


@pytest.mark.parametrize(("resident", "where"), [(True, "resident on sim"), (False, "streamed to sim")])
@pytest.mark.slow
def test_a_run_on_the_device_follows_one_on_the_cpu(tmp_path, resident, where):
    output = on_device(*training(tmp_path / "device", FP32, f"loader.resident={resident}", "train.clip_norm=1"))
    fit(tmp_path / "cpu", FP32, "train.clip_norm=1")
    assert where in output
    assert summary(tmp_path / "device")["strategy"]["devices"] == ["sim"]
    assert distance(tmp_path / "device", tmp_path / "cpu") < 1e-5


@pytest.mark.parametrize("transform", ["cifar_strong", "airbench"])
@pytest.mark.slow
def test_a_recipe_resumes_exactly_under_the_other_loader(tmp_path, transform):
    overrides = (*RECIPE, "train.progressive_resize=[0.5]", f"transform={transform}", "scheduler=constant")
    on_device(*training(tmp_path / "unbroken", *overrides))
    on_device(*training(tmp_path / "run", *overrides, "train.max_steps=4"))
    on_device(*resuming(tmp_path / "run", "train.max_steps=null", "loader.resident=false"))
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_run_moves_between_the_device_and_the_cpu(tmp_path, capsys):
    run = tmp_path / "run"
    on_device(*training(run, *RECIPE))
    on_device("task=evaluate", f"run={run}", f"output={tmp_path / 'scores.json'}")
    assert json.loads((tmp_path / "scores.json").read_bytes())["loss"] == pytest.approx(summary(run)["test"]["loss"])

    Image.new("RGB", (32, 32), "red").save(tmp_path / "red.png")
    predict = ["task=predict", f"run={run}", f"input={tmp_path / 'red.png'}"]
    on_device(*predict, f"output={tmp_path / 'device.csv'}")
    assert cli.main([*predict, FP32, f"output={tmp_path / 'cpu.csv'}"]) == 0
    files = (tmp_path / name for name in ("device.csv", "cpu.csv"))
    assert len({tuple(list(csv.reader(file.read_text(encoding="utf-8").splitlines()))[1]) for file in files}) == 1

    assert cli.main(resuming(run, "train.epochs=3")) == 0
    assert ("trained in fp32. On this CPU it takes bf16" in capsys.readouterr().out) == cpu_has_bf16()
    assert ("On sim it takes fp32" in on_device(*resuming(run, "train.epochs=4"))) == cpu_has_bf16()
    groups = torch.load(run / "checkpoints" / "last.pt", weights_only=True)["optimizer"]["optimizers"][1]
    assert (summary(run)["steps"], groups["param_groups"][0]["fused"]) == (24, False)


@pytest.mark.slow
def test_regression_on_the_device_follows_the_cpu(tmp_path):
    for level in range(24):
        Image.new("RGB", (32, 32), (10 * level,) * 3).save(tmp_path / f"{level}.png")
    (tmp_path / "levels.csv").write_text("path,label\n" + "".join(f"{level}.png,{level}.5\n" for level in range(24)))
    recipe = ["objective=regression", "dataset=csv", f"dataset.file={tmp_path / 'levels.csv'}", "transform=normalize"]
    recipe += ["model=lenet", "train.epochs=2", FP32]
    on_device(*recipe, f"output_dir={tmp_path / 'device'}")
    assert cli.main([*recipe, "strategy=cpu", f"output_dir={tmp_path / 'cpu'}"]) == 0
    assert distance(tmp_path / "device", tmp_path / "cpu") < 1e-5


@pytest.mark.slow
def test_a_time_limit_is_measured_on_the_device(tmp_path):
    on_device(*training(tmp_path, *RECIPE, "train.time_limit=600", "train.max_steps=3"))
    assert summary(tmp_path)["steps"] == 3


@pytest.mark.parametrize(
    ("habit", "complaint"),
    [
        ("logits + torch.ones(10)", "on the same device"),
        ("logits + torch.ones(10).to(logits.device, non_blocking=True)", "after it is freed"),
        ("logits / images.max().item()", "every step reads back"),
        ("logits + len(images[images > 0])", "every step reads back"),
        ("logits + len(images.cpu())", "every step reads back"),
    ],
)
@pytest.mark.slow
def test_the_device_refuses_careless_code(tmp_path, habit, complaint):
    model = ("model=custom", f"model._target_={__name__}.Careless", f'+model.habit="{habit}"')
    assert complaint in on_device(*training(tmp_path, *model), expect=1)
