"""The parts of the fast recipes, together and through the one train loop."""

import csv
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import trainer
from tests.running import fit, identical, loaders, weights
from tests.strategies.probes import NET, cue
from tests.strategies.processes import posix_only, resuming, run, training
from tests.strategies.results import distance, summary
from trainer import cli
from trainer.config.schema import TrainConfig
from trainer.errors import UserError
from trainer.tasks import evaluate
from trainer.training.compiling import compile_mode

SHAPES = ("dataset=shapes", "dataset.train_size=40", "dataset.test_size=10", "loader.batch_size=8", "strategy=cpu")
RECORD = ("experiment=cifar10_94", "dataset=shapes", "model=airbench", "model.widths=[8,8]", "strategy=auto")
RECORD += ("train.precision=fp32", "train.compile=false", "train.threads=1", "dataset.val_fraction=0.1")
MIRRORNET = ("model=mirrornet", "model.widths=[8]")
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")


@pytest.mark.parametrize("name", ["cifar10_cpu", "cifar10_94", "cifar10_resnet18", "tutorial"])
@pytest.mark.slow
def test_a_recipe_takes_a_few_steps_on_the_cpu(tmp_path, name):
    overrides = [f"experiment={name}", *SHAPES, "train.max_steps=3", "train.compile=false", f"output_dir={tmp_path}"]
    result = trainer.fit(trainer.compose(overrides))
    assert (result["status"], result["steps"], result["test"]["samples"]) == ("finished", 3, 10)


def test_the_record_recipe_takes_one_gpu_unless_another_strategy_is_chosen():
    configs = (trainer.compose(["experiment=cifar10_94", *more]) for more in ([], ["strategy=ddp"]))
    assert [config.strategy.devices for config in configs] == [1, "auto"]


def test_the_cpu_recipe_spends_faster_steps_on_more_epochs(monkeypatch):
    def epochs(has_bf16):
        monkeypatch.setattr("trainer.config.composition.cpu_has_bf16", lambda: has_bf16)
        return trainer.compose(["experiment=cifar10_cpu"]).train.epochs

    assert epochs(True) > epochs(False)


@posix_only
@pytest.mark.slow
def test_mirrornet_resumes_exactly_on_two_ranks(tmp_path):
    overrides = (*MIRRORNET, "model._target_=tests.strategies.probes.ProbedSpeedNet", "train.accumulate=2")
    run(2, training(tmp_path / "unbroken", *overrides))
    run(2, training(tmp_path / "run", *overrides), 143, **cue(tmp_path, "SIGTERM", 3))
    run(2, resuming(tmp_path / "run"))
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))


def test_a_model_brings_its_optimizer_and_takes_it_along():
    def optimizer(*overrides):
        return trainer.compose(["dataset=cifar10", *overrides]).optimizer._target_.rpartition(".")[2]

    assert [optimizer(), optimizer("model=lenet"), optimizer("optimizer=adamw")] == ["Muon", "sgd", "adamw"]


@posix_only
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.slow
def test_the_record_recipe_resumes_exactly(tmp_path, ranks):
    probed = "model._target_=tests.strategies.probes.ProbedSpeedNet"
    run(ranks, training(tmp_path / "unbroken", *RECORD, probed))
    run(ranks, training(tmp_path / "run", *RECORD, probed), 143, **cue(tmp_path, "SIGTERM", 3))
    run(ranks, resuming(tmp_path / "run"))
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))
    assert summary(tmp_path / "run")["test"] == summary(tmp_path / "unbroken")["test"]


@posix_only
@pytest.mark.slow
def test_muon_on_two_ranks_follows_one_process(tmp_path):
    overrides = (*NET, "optimizer=muon", "transform=flip", "tta=flip")
    for ranks in (1, 2):
        run(ranks, training(tmp_path / str(ranks), *overrides))
    assert distance(tmp_path / "1", tmp_path / "2") < 1e-4


@pytest.mark.slow
def test_views_count_alike_in_training_evaluation_prediction_and_onnx(tmp_path):
    folder = tmp_path / "run"
    result = fit(folder, *MIRRORNET, "loss=cross_entropy", "transform=none", "tta=flip_shift", "train.precision=fp32")
    for tta, same in (("flip_shift", True), ("none", False)):
        report = evaluate.run(trainer.compose(["task=evaluate", f"run={folder}", f"tta={tta}"]))
        assert (report["loss"] == pytest.approx(result["test"]["loss"], rel=1e-5)) == same

    ((images, labels),) = loaders("transform=none", "loader.batch_size=50").test
    (tmp_path / "new").mkdir()
    for index, image in enumerate((images * 255).round().byte().permute(0, 2, 3, 1).numpy()):
        Image.fromarray(image).save(tmp_path / "new" / f"{index:02}.png")
    assert cli.main(["task=predict", f"run={folder}", f"input={tmp_path / 'new'}", f"output={tmp_path / 'p.csv'}"]) == 0
    assert cli.main(["task=export", f"run={folder}", f"output={tmp_path / 'm.onnx'}"]) == 0
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images.numpy()})
    with (tmp_path / "p.csv").open(encoding="utf-8-sig") as file:
        confidences = [float(row["confidence"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(confidences, torch.from_numpy(logits).softmax(1).amax(1), atol=1e-5)
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits) * result["fitted"]["temperature"], labels)
    assert loss == pytest.approx(result["test"]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "device", "ranks", "mode"),
    [
        ({}, "cuda", 1, "reduce-overhead"),
        ({}, "cuda", 2, "default"),
        ({"accumulate": 2}, "cuda", 1, "default"),
        ({}, "cpu", 1, "default"),
        ({"compile": "max-autotune"}, "cuda", 1, "max-autotune"),
        ({"compile": "max-autotune"}, "cuda", 2, "max-autotune-no-cudagraphs"),
    ],
)
def test_cuda_graphs_are_used_where_they_are_safe(settings, device, ranks, mode):
    assert compile_mode(TrainConfig(**{"compile": True, **settings}), device, ranks) == mode


@posix_only
@needs_a_compiler
@pytest.mark.slow
def test_a_compiled_run_follows_an_eager_one(tmp_path):
    model = (*NET, "+model.batchnorm=true", "strategy=cpu", "train.threads=1")
    run(1, training(tmp_path / "eager", *model))
    run(1, training(tmp_path / "compiled", *model, "train.compile=true"))
    assert 0 < distance(tmp_path / "eager", tmp_path / "compiled") < 1e-4


@pytest.mark.slow
def test_a_resume_may_drop_compiling_and_the_doctor_does(tmp_path):
    fit(tmp_path / "run", *NET, "train.epochs=1")
    config = tmp_path / "run" / "config.yaml"
    config.write_text(config.read_text(encoding="utf-8").replace("compile: false", "compile: true"), encoding="utf-8")
    assert cli.main(resuming(tmp_path / "run", "train.epochs=2", "train.compile=false")) == 0
    assert cli.main(training(tmp_path, *NET, "task=doctor", "doctor.budget_seconds=1", "train.compile=true")) == 0
    assert "without train.compile" in (tmp_path / "doctor.json").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_missing_compiler_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    with pytest.raises(UserError, match=r"(?s)torch\.compile failed.*compiler.*train\.compile=false"):
        fit(tmp_path / "run", *NET, "strategy=cpu", "train.compile=true")
