"""The real clients of MLflow and Weights & Biases, against services that fail for a while."""

import os
import sys

import pytest
import torch

import trainer
from tests.callbacks.services import MLflowService, WandbService
from tests.callbacks.tools import fit_with, interrupt, resume
from tests.strategies.probes import wait_until
from tests.strategies.results import summary
from trainer.callbacks import loggers
from trainer.reporting import cards

pytestmark = pytest.mark.slow
ALL_STEPS = list(range(1, 13))


class At(trainer.Callback):
    """Calls a function after each of some steps."""

    def __init__(self, actions):
        self.actions = actions

    def on_step_end(self, run):
        self.actions.get(run.step, lambda: None)()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(loggers, "RETRY_SECONDS", 0.02)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    pytest.importorskip("mlflow")
    with MLflowService().serving() as service:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", service.url.replace("//", "//me:made-up-password@"))
        yield service


@pytest.fixture
def wandb(monkeypatch, tmp_path_factory):
    with WandbService().serving() as service:
        variables = {"BASE_URL": service.url, "API_KEY": "0" * 40, "ERROR_REPORTING": "false", "MODE": "online"}
        variables |= {"X_DISABLE_STATS": "true", "INIT_TIMEOUT": "10"}
        variables |= {f"{kind}_DIR": str(tmp_path_factory.mktemp("wandb")) for kind in ("CONFIG", "CACHE", "DATA")}
        for name, value in variables.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        library = pytest.importorskip("wandb")
        yield service
        service.down = None
        library.teardown()


def going_down(service, paths="/"):
    return lambda: setattr(service, "down", paths)


def coming_back(service):
    def come_back():
        wait_until(lambda: service.refused >= 2)
        service.down = None

    return come_back


def log(folder):
    return (folder / "train.log").read_text(encoding="utf-8")


def test_mlflow_gets_every_point_once_after_an_outage_in_the_run(tmp_path, mlflow):
    outage = At({3: going_down(mlflow), 9: coming_back(mlflow)})
    assert fit_with(tmp_path, "logger=mlflow", "train.log_every=1", callbacks=[outage])["status"] == "finished"
    assert (mlflow.steps("train/loss"), mlflow.steps("test/loss")) == (ALL_STEPS, [12])
    assert (mlflow.status, mlflow.files) == ("FINISHED", ["summary.json"])
    assert log(tmp_path).count("Warning: MLflow") == 1
    assert "made-up-password" not in log(tmp_path)
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


def test_no_step_waits_for_an_mlflow_that_hangs(tmp_path, mlflow):
    hang = At({2: mlflow.answering.clear, 12: mlflow.answering.set})
    fit_with(tmp_path, "logger=mlflow", "train.log_every=1", callbacks=[hang])
    assert mlflow.steps("train/loss") == ALL_STEPS
    assert "Warning: MLflow" not in log(tmp_path)  # no request had to time out


def test_mlflow_gets_every_point_once_after_an_outage_across_a_resume(tmp_path, mlflow):
    interrupt(tmp_path, "logger=mlflow", "train.log_every=1", callbacks=[At({3: going_down(mlflow)})])
    assert max(mlflow.steps("train/loss"), default=0) < 3
    assert resume(tmp_path, callbacks=[At({11: coming_back(mlflow)})])["status"] == "finished"
    assert (mlflow.records, mlflow.status, mlflow.steps("train/loss")) == (1, "FINISHED", ALL_STEPS)


@pytest.mark.parametrize(("paths", "status"), [("/", "RUNNING"), ("artifacts", "FINISHED")])
def test_a_run_is_finished_though_mlflow_never_takes_its_end(tmp_path, monkeypatch, mlflow, paths, status):
    monkeypatch.setattr(loggers, "END_SECONDS", 0.2)
    fit_with(tmp_path, "logger=mlflow", callbacks=[At({12: going_down(mlflow, paths)})])
    assert (summary(tmp_path)["status"], mlflow.status) == ("finished", status)
    assert "MLflow did not get the end of this run" in log(tmp_path)


def test_a_new_run_refuses_an_mlflow_that_does_not_answer(tmp_path, mlflow):
    mlflow.down = "/"
    with pytest.raises(trainer.UserError, match=r"(?s)MLflow cannot be opened.*logger\.tracking_uri") as refusal:
        fit_with(tmp_path, "logger=mlflow")
    assert "made-up-password" not in str(refusal.value)
    assert not (tmp_path / "config.yaml").exists()


@pytest.mark.parametrize("tag", ["a//b/", "../a", "/a/./b", "a:b@c", "a" * 300])
def test_any_tag_becomes_a_name_that_mlflow_takes(mlflow, tag):
    from mlflow.utils.validation import _validate_metric

    assert _validate_metric(loggers._allowed(tag), 0.0, 0, 0) is None


def test_wandb_gets_every_point_once_after_outages_in_the_run_and_at_a_resume(tmp_path, monkeypatch, wandb):
    interrupt(
        tmp_path,
        "logger=wandb",
        "train.log_every=1",
        callbacks=[At({3: going_down(wandb), 7: going_down(wandb, None)})],
    )
    wandb.down, wandb.refused = "/", 0
    monkeypatch.setattr(loggers, "START_SECONDS", 0.5)
    assert resume(tmp_path, callbacks=[At({11: coming_back(wandb)})])["status"] == "finished"
    assert (len(wandb.ids), wandb.steps("train/loss"), wandb.exit_codes) == (1, ALL_STEPS, [1, 0])
    assert log(tmp_path).count("Warning: Weights & Biases") == 1


def test_a_run_is_finished_though_wandb_never_takes_its_end(tmp_path, monkeypatch, wandb):
    monkeypatch.setattr(loggers, "END_SECONDS", 0.5)
    fit_with(tmp_path, "logger=wandb", callbacks=[At({12: going_down(wandb)})])
    assert summary(tmp_path)["status"] == "finished"
    assert f"wandb sync {tmp_path / 'wandb'}" in log(tmp_path)


class LossWithToken(torch.nn.CrossEntropyLoss):
    def __init__(self, token):
        super().__init__()
        self.token = token


class Refused(trainer.Callback):
    def on_step_end(self, run):
        raise KeyError(f"{run.loss.token} was refused")


TOKEN = "MADE_UP_&_TOKEN".lower()  # a run copies this module, which must not hold it
WITH_TOKEN = ("loss=custom", f"loss._target_={__name__}.LossWithToken", "+loss.token=${oc.env:MADE_UP_TOKEN}")


def files_holding(folder, text):
    return {file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()}


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_logger_and_the_dashboard_get_the_reference_to_a_token(tmp_path, monkeypatch, request, name):
    service = request.getfixturevalue(name)
    monkeypatch.setenv("MADE_UP_TOKEN", TOKEN)
    monkeypatch.setattr(sys, "argv", ["trainer", "dataset.sources.typed=made_up_address"])
    fit_with(tmp_path, f"logger={name}", *WITH_TOKEN)
    assert b"${oc.env:MADE_UP_TOKEN}" in service.received
    assert b"made_up_" not in service.received
    assert files_holding(tmp_path, TOKEN) == set()
    (events,) = tmp_path.glob("events.*")
    assert events.read_bytes().count(b"${oc.env:MADE_UP_TOKEN}") == 2  # the config's text, and the row of HParams
    assert "token" not in str(cards.text("files", TOKEN, cards.table(["file"], [[f"{TOKEN}/a.png"]])))


def test_the_log_has_the_reference_to_a_token_in_a_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", TOKEN)
    with pytest.raises(KeyError):
        fit_with(tmp_path, *WITH_TOKEN, callbacks=[Refused()])
    assert "Traceback" in log(tmp_path) and "${oc.env:MADE_UP_TOKEN} was refused" in log(tmp_path)
    assert files_holding(tmp_path, TOKEN) == set()
