import json

import pytest
import torch
from torch import nn

import trainer
from tests.loading.making import SPECKLE
from tests.running import TINY, command, fit, identical, loaders, scalars, weights
from trainer import RunError, UserError
from trainer.models.lenet import LeNet

PLAIN_SGD = ("optimizer.momentum=0", "optimizer.weight_decay=0", "scheduler=constant", "train.precision=fp32")


def flat(state):
    return torch.cat([tensor.flatten() for tensor in state.values()])


@pytest.mark.slow
def test_the_command_writes_the_run_folder_and_nothing_else(tmp_path):
    result = command(*TINY, "loader.num_workers=4", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert [entry.name for entry in tmp_path.iterdir()] == ["outputs"]
    (run,) = (tmp_path / "outputs").iterdir()
    for name in ("config.yaml", "train.log", "checkpoints/last.pt", "checkpoints/best.pt"):
        assert (run / name).stat().st_size
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["format_version"], summary["status"], summary["steps"]) == (1, "finished", 12)
    assert [summary[split]["samples"] for split in ("train", "val", "test")] == [180, 20, 50]
    assert list(summary["test"]["per_class_accuracy"]) == summary["classes"]
    assert "one fused pass" in result.stdout and f"{summary['test']['accuracy']:.2%}" in result.stdout
    curves = scalars(run)
    for tag in ("train/loss", "train/grad_norm", "val/accuracy", "throughput/samples_per_sec"):
        assert [step for step, _ in curves[tag]] == [6, 12]
    assert curves["test/accuracy"] == [(12, pytest.approx(summary["test"]["accuracy"]))]


@pytest.mark.slow
def test_training_is_the_textbook_loop(tmp_path):
    fit(tmp_path / "start", "optimizer.lr=0", "train.max_steps=1")
    summary = fit(tmp_path / "run", "scheduler=constant", "dataset.val_fraction=0", "train.precision=fp32")

    data = loaders("dataset.val_fraction=0")
    model = LeNet(10, 3, (32, 32))
    model.load_state_dict(weights(tmp_path / "start"))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, nesterov=True, weight_decay=5e-4)
    for _ in range(2):
        loss_sum = 0
        for images, labels in data.train:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            loss_sum += loss.item() * len(labels)

    torch.testing.assert_close(weights(tmp_path / "run"), dict(model.state_dict()), atol=1e-4, rtol=0)
    assert scalars(tmp_path / "run")["train/loss"][-1][1] == pytest.approx(loss_sum / 200, abs=1e-4)
    images, labels = map(torch.cat, zip(*data.test, strict=True))
    assert summary["test"]["loss"] == pytest.approx(nn.functional.cross_entropy(model(images), labels).item(), abs=1e-4)
    assert summary["val"]["accuracy"] is None and not (tmp_path / "run" / "checkpoints" / "best.pt").exists()


@pytest.mark.slow
def test_the_defaults_learn(tmp_path):
    overrides = "model=convnet_small", "dataset.train_size=5000", "dataset.test_size=300", "train.epochs=4"
    assert fit(tmp_path, *overrides)["test"]["accuracy"] > 0.4


@pytest.mark.parametrize("path", [[], [SPECKLE]], ids=["fused", "per-image"])
@pytest.mark.slow
def test_the_seed_alone_decides_the_weights(tmp_path, path):
    common = "model=convnet", "model.widths=[4,8]", "model.dropout=0.2", "train.threads=1", *path
    for workers in (0, 1, 4):
        fit(tmp_path / str(workers), *common, f"loader.num_workers={workers}", f"train.log_every={workers + 1}")
    fit(tmp_path / "other", *common, "seed=1")
    assert identical(weights(tmp_path / "0"), weights(tmp_path / "1"))
    assert identical(weights(tmp_path / "0"), weights(tmp_path / "4"))
    assert not identical(weights(tmp_path / "0"), weights(tmp_path / "other"))


@pytest.mark.slow
def test_accumulated_batches_equal_one_large_one_with_a_short_last_group(tmp_path):
    large = fit(tmp_path / "large", "loader.batch_size=128", "train.precision=fp32")
    small = fit(tmp_path / "small", "loader.batch_size=32", "train.accumulate=4", "train.precision=fp32")
    assert large["steps"] == small["steps"] == 4
    torch.testing.assert_close(weights(tmp_path / "small"), weights(tmp_path / "large"), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("norm", "precision"), [(1, "fp32"), (2, "fp32"), (2, "fp16")])
@pytest.mark.slow
def test_clipping_bounds_the_step_in_the_chosen_norm(tmp_path, norm, precision):
    one_step = "model=mlp", "model.hidden=[8]", *PLAIN_SGD, "train.max_steps=1", f"train.precision={precision}"
    fit(tmp_path / "start", *one_step, "optimizer.lr=0", f"train.clip_norm_type={norm}")
    fit(tmp_path / "run", *one_step, "optimizer.lr=1", "train.clip_norm=0.1", f"train.clip_norm_type={norm}")
    moved = flat(weights(tmp_path / "run")) - flat(weights(tmp_path / "start"))
    assert float(moved.norm(norm)) == pytest.approx(0.1, rel=1e-2)
    unclipped, logged = (scalars(tmp_path / name)["train/grad_norm"][0][1] for name in ("start", "run"))
    assert logged == pytest.approx(unclipped, rel=1e-3) and logged > 0.2


@pytest.mark.slow
def test_mixed_precision_rounds_differently_and_keeps_float32_weights(tmp_path):
    for precision in ("fp32", "bf16"):
        fit(tmp_path / precision, f"train.precision={precision}", "train.max_steps=3")
    full, mixed = flat(weights(tmp_path / "fp32")), flat(weights(tmp_path / "bf16"))
    assert mixed.dtype == torch.float32
    assert 0 < (full - mixed).abs().max() < 0.01


@pytest.mark.slow
def test_the_test_split_is_scored_with_the_best_weights(tmp_path):
    overfitting = "model=mlp", "transform=none", "scheduler=constant", "train.epochs=8", "train.precision=fp32"
    summary = fit(tmp_path, *overfitting, "train.monitor=loss")
    best_step, best_loss = min(scalars(tmp_path)["val/loss"], key=lambda point: point[1])
    assert best_step == summary["weights"]["step"] < summary["steps"]
    assert summary["val"]["loss"] == pytest.approx(best_loss)
    hidden, hidden_bias, out, out_bias = weights(tmp_path, "best").values()
    images, labels = map(torch.cat, zip(*loaders("transform=none").test, strict=True))
    logits = (images.flatten(1) @ hidden.T + hidden_bias).relu() @ out.T + out_bias
    assert summary["test"]["loss"] == pytest.approx(float(nn.functional.cross_entropy(logits, labels)), abs=1e-4)


def test_a_diverged_run_stops_with_a_message_and_saves_no_nan(tmp_path):
    with pytest.raises(RunError, match=r"diverged\. Lower optimizer\.lr"):
        fit(tmp_path, "model=mlp", "optimizer.lr=1e12", "train.checkpoint_every=1")
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "failed"
    assert flat(weights(tmp_path)).isfinite().all()


@pytest.mark.parametrize(
    "overrides",
    [["transform=cifar_strong"], ["transform=trivial_augment"], ["loader=stock"]],
    ids=str,
)
@pytest.mark.slow
def test_other_options_train_to_the_end(tmp_path, overrides):
    summary = fit(tmp_path, *overrides, "optimizer=adamw", "train.max_steps=7")
    assert (summary["status"], summary["steps"], summary["test"]["samples"]) == ("finished", 7, 50)


def test_a_mistake_in_the_input_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="nowhere"):
        trainer.fit(trainer.compose(["dataset=mnist", "dataset.root=nowhere", "dataset.download=false"]))
    assert not list(tmp_path.glob("outputs/*"))
