"""Each example runs, resumes exactly, and does both on two ranks."""

import csv
import subprocess
import sys

import numpy as np
import pytest
import torch

import trainer
from examples import auroc_monitor, auxiliary_head, centre_loss, mlflow_logging, own_objective, stop_callback
from tests.callbacks.tools import Interrupt, callback, table
from tests.running import ROOT, environment, scalars, weights
from tests.strategies.processes import group, posix_only, resuming, training
from tests.strategies.results import assert_same_run, checkpoint, summary

pytestmark = pytest.mark.slow
on_one_and_two_ranks = pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=posix_only)])


def status_of(main, *arguments):
    try:
        main(*arguments)
    except trainer.Interrupted:
        return 130
    return 0


def launch(ranks, main, *arguments, expect=0):
    if ranks == 1:
        assert status_of(main, *arguments) == expect
    else:
        children = group(ranks, status_of, main, *arguments)
        assert [child.wait() for child in children] == [expect] * ranks, [child.output for child in children]


def interrupted_and_resumed(ranks, main, tmp_path, *overrides, start=training, again=(), arguments=()):
    """The folder of a run that was stopped within its second epoch, and has come out as an unbroken one does."""
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    launch(ranks, main, start(whole, *overrides), *arguments)
    launch(ranks, main, start(broken, *overrides, *callback(Interrupt, step=8)), *arguments, expect=130)
    assert checkpoint(broken)["step"] == 8
    launch(ranks, main, resuming(broken, *again), *arguments)

    assert_same_run(broken, whole)
    for name in ("last", "best"):
        torch.testing.assert_close(checkpoint(broken, name)["loss"], checkpoint(whole, name)["loss"], rtol=0, atol=0)
    assert given_states(broken) == given_states(whole)
    assert len(summary(broken)["strategy"]["devices"]) == ranks
    return broken


def given_states(folder):
    by_rank = checkpoint(folder)["callbacks"]
    return [{name: state for name, state in each.items() if name.startswith("given.")} for each in by_rank]


@on_one_and_two_ranks
def test_centre_loss(tmp_path, ranks):
    folder = interrupted_and_resumed(ranks, centre_loss.main, tmp_path)
    assert checkpoint(folder)["loss"]["centres"].any(1).all()
    assert trainer.load(folder).evaluate()["loss"] == pytest.approx(summary(folder)["test"]["loss"])


@on_one_and_two_ranks
def test_auxiliary_head(tmp_path, ranks):
    folder = interrupted_and_resumed(ranks, auxiliary_head.main, tmp_path, "optimizer.weight_decay=0")
    torch.manual_seed(0)
    assert 0 < (weights(folder)["auxiliary.weight"] - auxiliary_head.Net().auxiliary.weight).abs().max() < 0.1
    assert summary(folder)["warnings"] == []
    assert trainer.load(folder).predict(np.zeros((32, 32, 3), np.uint8)).probabilities.shape == (1, 10)


@on_one_and_two_ranks
def test_stop_callback(tmp_path, ranks):
    folder = interrupted_and_resumed(ranks, stop_callback.main, tmp_path, "train.epochs=5", arguments=[0.0])
    assert (summary(folder)["steps"], summary(folder)["stop_reason"]) == (12, "accuracy was at least 0% for 2 epochs")
    assert given_states(folder) == [{"given.StopWhenGoodEnough": {"streak": 2}}] * ranks
    assert scalars(folder)["val/streak"] == [(6, 1), (12, 2)]


@on_one_and_two_ranks
def test_auroc_monitor(tmp_path, ranks):
    pytest.importorskip("torchmetrics")
    folder = interrupted_and_resumed(ranks, auroc_monitor.main, tmp_path)
    best = max(map(float, table(folder)["val/auroc"]))
    assert checkpoint(folder, "best")["score"] == summary(folder)["val"]["auroc"] == best


@on_one_and_two_ranks
def test_mlflow_logging(tmp_path, monkeypatch, ranks):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.chdir(tmp_path)  # where its default store would be
    store, artifacts = f"sqlite:///{(tmp_path / 'mlflow.db').as_posix()}", (tmp_path / "artifacts").as_uri()
    client = pytest.importorskip("mlflow").MlflowClient(store)
    places = [f"logger.tracking_uri='{store}'", f"logger.artifact_location='{artifacts}'"]
    folder = interrupted_and_resumed(ranks, mlflow_logging.main, tmp_path, *places, "train.log_every=1", again=places)

    records = client.search_runs([client.get_experiment_by_name("shapes").experiment_id], order_by=["start_time"])
    assert [(each.info.run_name, each.info.status) for each in records] == [
        ("whole", "FINISHED"),
        ("broken", "FINISHED"),
    ]
    for tag, steps in (("train/loss", range(1, 13)), ("val/gap", [6, 12]), ("test/loss", [12])):
        history = client.get_metric_history(records[1].info.run_id, tag)
        assert sorted(point.step for point in history) == list(steps)
    assert records[1].data.metrics["test/loss"] == summary(folder)["test"]["loss"]
    assert records[1].data.params["loader.batch_size"] == "32"
    assert [file.path for file in client.list_artifacts(records[1].info.run_id)] == ["summary.json"]


@on_one_and_two_ranks
def test_own_objective(tmp_path, ranks):
    def start(folder, *overrides):
        return [f"hydra.run.dir={folder}", *overrides]

    folder = interrupted_and_resumed(ranks, own_objective.main, tmp_path, "train.precision=fp32", start=start)
    assert summary(folder)["val"]["mae"] == min(map(float, table(folder)["val/mae"]))
    assert "accuracy" not in summary(folder)["test"]

    model, (images, brightness) = trainer.load(folder), own_objective.noisy_squares(50, seed=1)
    predicted = model.predict(images).columns["value"]
    error = np.abs(predicted - brightness).mean()
    assert error == pytest.approx(summary(folder)["test"]["mae"], abs=1e-5)
    assert error < 0.1  # the mean would be off by 0.25
    assert model.evaluate((images, brightness), output=tmp_path / "rows.csv")["mae"] == pytest.approx(error, abs=1e-5)
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text(encoding="utf-8").splitlines()))
    assert [float(row["predicted"]) for row in rows] == pytest.approx(predicted, abs=1e-4)


def test_a_script_leaves_a_run_that_opens_without_it(tmp_path):
    command = [sys.executable, ROOT / "examples" / "centre_loss.py", *training(tmp_path / "run")]
    subprocess.run(command, cwd=tmp_path, env=environment(), check=True, timeout=180)
    assert trainer.load(tmp_path / "run").evaluate()["loss"] == pytest.approx(summary(tmp_path / "run")["test"]["loss"])
