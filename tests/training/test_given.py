"""Models and losses that are handed to `fit`, and what the caller's process is left with."""

import copy
import csv
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch import nn

import trainer
from tests.running import command, environment, identical, weights
from tests.strategies.processes import Child, posix_only
from tests.strategies.results import checkpoint, summary

SMALL = ("dataset.train_size=60", "dataset.test_size=10", "loader.batch_size=16", "train.epochs=3", "strategy=cpu")
IMAGE = np.zeros((32, 32, 3), np.uint8)


def config(folder, *overrides):
    return trainer.compose([*SMALL, f"output_dir={folder}", *overrides])


def net():
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 10))


class Worsening(nn.Module):
    """Scores worse with every step, so that the best weights are not the last."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, logits, labels):
        self.steps += self.training
        return nn.functional.cross_entropy(logits * self.scale, labels) + 100 * self.steps


def fit_in_place(folder, *overrides):
    model, loss = net(), Worsening()
    before, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    trainer.fit(config(folder, "train.monitor=loss", *overrides), model=model, loss=loss)
    best, last = checkpoint(folder, "best"), checkpoint(folder)
    assert best["step"] < last["step"]
    assert identical(model.state_dict(), best["model"])
    assert identical(model.state_dict(), trainer.load(folder).module.state_dict())
    assert not any(identical(model.state_dict(), other) for other in (before, last["model"], last["ema"] or {}))
    assert all(ours is theirs for ours, theirs in zip(parameters, model.parameters(), strict=True))
    assert not model.training
    assert (loss.steps.item(), loss.scale.item() != 1) == (best["step"], True)


@pytest.mark.parametrize("ema", ["null", "0.5"])
@pytest.mark.slow
def test_they_train_in_place_and_end_with_the_best_weights(tmp_path, ema):
    fit_in_place(tmp_path, f"train.ema_decay={ema}")


@posix_only
@pytest.mark.slow
def test_they_do_so_on_two_ranks(tmp_path):
    child = Child(fit_in_place, tmp_path, "strategy=ddp", "strategy.devices=2", "train.ema_decay=0.5")
    assert child.wait() == 0, child.output


@pytest.mark.slow
def test_the_settings_of_the_replaced_model_go_and_assigned_keys_stay(tmp_path):
    given = config(tmp_path, "model=mirrornet")
    assert given.train.progressive_resize
    given.train.epochs, given.seed, given.loss.label_smoothing = 1, 7, 0.25
    before = copy.deepcopy(given)
    trainer.fit(given, model=net())
    stored = OmegaConf.load(tmp_path / "config.yaml")
    assert stored.optimizer == config(tmp_path, "model=lenet").optimizer != given.optimizer
    assert (stored.train.precision, bool(stored.train.progressive_resize)) == ("fp32", False)
    assert (stored.train.epochs, stored.seed, stored.loss.label_smoothing, stored.loader.batch_size) == (1, 7, 0.25, 16)
    assert given == before


@pytest.mark.slow
def test_a_chosen_optimizer_stays(tmp_path):
    given = config(tmp_path, "model=mirrornet", "optimizer=adamw", "train.epochs=1")
    given.optimizer.lr = 0.0123
    trainer.fit(given, model=net())
    assert OmegaConf.load(tmp_path / "config.yaml").optimizer == given.optimizer


@pytest.mark.slow
def test_the_replaced_models_own_keys_may_be_among_the_overrides(tmp_path):
    given = config(tmp_path, "model=mlp", "model.hidden=[3]", "train.epochs=1")
    assert trainer.fit(given, model=net())["status"] == "finished"
    assert "hidden" not in OmegaConf.load(tmp_path / "config.yaml").model


@pytest.mark.parametrize("part", [{"model": nn.Linear}, {"loss": nn.CrossEntropyLoss}, {"callbacks": [print]}])
def test_a_wrong_kind_of_object_is_refused(tmp_path, part):
    with pytest.raises(trainer.UserError, match=f"{next(iter(part))}= must be"):
        trainer.fit(config(tmp_path), **part)


SCRIPT = """
import signal, sys, torch, trainer
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 10)

    def forward(self, images):
        return self.head(images.mean((2, 3)))

def doubled(logits, labels):
    return 2 * nn.functional.cross_entropy(logits, labels)

def fit(folder):
    torch.manual_seed(0)
    trainer.fit(trainer.compose([*sys.argv[1:], f"output_dir={folder}"]), model=Net(), loss=doubled)

fit("unbroken")
steps = iter(range(1, 100))
register_optimizer_step_post_hook(lambda *_: next(steps) == 6 and signal.raise_signal(signal.SIGINT))
try:
    fit("run")
except trainer.Interrupted:
    pass
"""


@pytest.mark.slow
def test_the_command_line_reopens_a_run_whose_classes_were_in_a_script(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, *SMALL], cwd=tmp_path, env=environment(), check=True, timeout=180)
    assert summary(tmp_path / "run")["status"] == "interrupted"
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    for arguments in (["task=resume"], ["task=predict", "input=a.png"]):
        result = command(*arguments, "run=run", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))
    (label,) = trainer.load(tmp_path / "unbroken").predict(IMAGE).labels
    assert f"a.png,{label}," in (tmp_path / "predictions.csv").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_model_that_cannot_be_stored_says_so_and_is_passed_again(tmp_path, capsys):
    model = net()
    model.lock = threading.Lock()
    trainer.fit(config(tmp_path, "train.epochs=1"), model=model)
    assert "cannot be stored" in capsys.readouterr().out
    with pytest.raises(trainer.UserError, match="Pass it again"):
        trainer.load(tmp_path)
    fresh = net()
    assert trainer.load(tmp_path, model=fresh).module is fresh
    assert identical(fresh.state_dict(), model.state_dict())
    with pytest.raises(trainer.UserError, match="weight"):
        trainer.load(tmp_path, model=nn.Linear(1, 1))


def process_state():
    return {
        "limits": (Image.MAX_IMAGE_PIXELS, csv.field_size_limit()),
        "paths": (list(sys.path), Path.cwd()),
        "torch": torch.get_rng_state().tolist(),
        "numpy": (np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "random": random.getstate(),
        "settings": (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
    }


def model_state(model):
    layers = [(set(vars(each)), len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
    return layers, [(each.stride(), each.dtype, each.requires_grad, each.grad) for each in model.parameters()]


@pytest.mark.slow
def test_the_process_and_the_model_are_left_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 123_456)
    for number in range(20):
        Image.fromarray(IMAGE + number).save(tmp_path / f"{number}.png")
    (table := tmp_path / "labels.csv").write_text("file,label\n" + "".join(f"{n}.png,{n % 10}\n" for n in range(20)))
    data = ["dataset=csv", f"dataset.file={table}", "dataset.val_fraction=0.5", "transform=cifar", "strategy=cpu"]
    settings = ["train.epochs=1", "train.precision=bf16", "train.threads=1", "train.deterministic=true", "seed=3"]
    given = trainer.compose([*data, *settings, f"output_dir={tmp_path / 'run'}"])
    model = net()
    model[0].register_forward_hook(lambda *_: None)
    before = process_state(), model_state(model)
    for use in (
        lambda: trainer.fit(given, model=model),
        lambda: list(trainer.build_loaders(given).train),
        lambda: trainer.load(tmp_path / "run").predict(tmp_path / "0.png"),
        lambda: trainer.load(tmp_path / "run", model=model).predict(IMAGE),
        lambda: trainer.load(tmp_path / "run", model=model).embed(IMAGE),
        lambda: trainer.load(tmp_path / "run", model=model).evaluate(),
    ):
        use()
        assert process_state() == before[0]
        assert model_state(model) == before[1]


IMPORTS = """
import csv, random, sys, numpy, torch
from PIL import Image

def state():
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return Image.MAX_IMAGE_PIXELS, csv.field_size_limit(), list(sys.path), generators

before = state()
import trainer
trainer.fit(trainer.compose(sys.argv[1:]))
trainer.load("run").predict(numpy.zeros((32, 32, 3)))
assert state() == before
"""


@pytest.mark.slow
def test_the_first_use_with_its_imports_leaves_the_process_as_it_was(tmp_path):
    script = [sys.executable, "-c", IMPORTS, *SMALL, "model=lenet", "output_dir=run"]
    result = subprocess.run(script, cwd=tmp_path, env=environment(), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_what_the_caller_compiled_stays_compiled(tmp_path):
    compiled = torch.compile(lambda values: values.sin() + 1, backend="eager")
    expected = compiled(torch.ones(3))
    trainer.fit(config(tmp_path, "train.epochs=1"), model=net())
    trainer.load(tmp_path).predict(IMAGE)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(torch.ones(3)), expected)


@pytest.mark.slow
def test_spawned_workers_find_a_module_in_working_dir_after_build_loaders_has_returned(tmp_path):
    (tmp_path / "own_blanking.py").write_text(
        "class Blank:\n    def __call__(self, image):\n        return image * 0\n"
    )
    own = [f"working_dir={tmp_path}", "+transform.train.blank._target_=own_blanking.Blank"]
    with trainer.build_loaders(config(tmp_path, *own, "loader.num_workers=1", "loader.start_method=spawn")) as loaders:
        assert str(tmp_path) not in sys.path
        images = torch.cat([images for images, _ in loaders.train])
    assert len(images) == 54
    assert (images == images[:1, :, :1, :1]).all()
    assert str(tmp_path) not in sys.path
