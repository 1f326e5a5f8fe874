"""task=doctor on real parts. What it finds rests on sleeps, which no load on the machine can shorten."""

import json
import os

import numpy as np
import pytest
import torch
from PIL import Image

import trainer
from tests import running
from tests.callbacks import slow_parts
from trainer import cli
from trainer.errors import UserError
from trainer.tasks import doctor

SMALL = (*running.TINY, "model=mlp", "loader.batch_size=4", "train.threads=1")


def examine(folder, *overrides):
    return doctor.run(trainer.compose([*SMALL, "task=doctor", f"hydra.run.dir={folder}", *overrides]))


@pytest.fixture
def brief(monkeypatch):
    """Short windows, and time for every trial."""
    monkeypatch.setattr("trainer.doctor.examine.WINDOWS", 10_000)
    return "doctor.budget_seconds=600"


@pytest.mark.slow
def test_a_sleeping_step_is_named_and_the_overrides_take_effect(tmp_path, capsys, monkeypatch, brief):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trainer.doctor.examine.MOST_WORKERS", 4)
    command = [*SMALL, "loader=stock", "loader.num_workers=0", *slow_parts.step("Sleep", seconds=0.03)]
    assert cli.main([*command, "task=doctor", brief]) == 0
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    report, printed = json.loads(file.read_bytes()), capsys.readouterr().out
    assert (file.name, report["verdict"], report["costliest"]) == ("doctor.json", "input-bound", "slow")
    assert [cost["name"] for cost in report["costs"]] == ["reading", "crop", "flip", "slow", "to_float", "normalize"]
    assert report["samples_per_sec"]["loader_alone"] < 1 / 0.03
    assert "the transform step 'slow'" in printed
    assert f"\n  {' '.join(report['overrides'])}\n" in printed
    assert trainer.compose([*command, *report["overrides"]]).loader.num_workers != 0
    assert report["alter_the_result"][0]["overrides"] == ["loader.batch_size=64"]
    assert not [override for override in report["overrides"] if "batch_size" in override or "precision" in override]


@pytest.mark.slow
def test_files_are_priced_and_the_cache_is_tried_and_a_failing_setting_is_passed_over(tmp_path, brief):
    for index in range(12):
        (folder := tmp_path / "photos" / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(40 + index, 50, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    data = ["dataset=folder", f"dataset.root={tmp_path / 'photos'}", "dataset.cache=false", "transform=normalize"]
    resize = [
        "+transform.train.resize._target_=torchvision.transforms.v2.Resize",
        "+transform.train.resize.size=[32,32]",
    ]
    others = [*slow_parts.model("ViewingNet"), "loader.batch_size=4", "task=doctor", f"hydra.run.dir={tmp_path}", brief]
    report = doctor.run(trainer.compose([*data, *resize, *others]))
    paid = {cost["name"]: cost["microseconds"] for cost in report["costs"] if cost["is_paid"]}
    assert list(paid) == ["reading", "decoding", "resize", "fused pass"]
    assert paid["reading"] > 0 and paid["resize"] > 0
    trials = {trial["overrides"][0].partition("=")[0]: trial for trial in report["trials"]}
    assert trials.keys() >= {"loader.path", "loader.num_workers", "dataset.cache", "train.channels_last"}
    assert "view" in trials["train.channels_last"]["error"]
    assert "train.channels_last=true" not in report["overrides"]


def test_a_budget_that_is_too_small_gives_a_verdict_and_says_what_was_left(tmp_path):
    threads, environment = torch.get_num_threads(), dict(os.environ)
    report = examine(tmp_path, "doctor.budget_seconds=0.001", "transform=cifar_strong", "strategy=ddp")
    assert report["verdict"] in ("input-bound", "compute-bound", "overhead-bound")
    assert (report["trials"], report["overrides"]) == ([], [])
    assert "train.channels_last=true" in report["untried"]
    assert ["one of 2 ranks" in report["notes"][0], "over the budget" in report["notes"][-1]] == [True, True]
    assert (torch.get_num_threads(), os.environ.get("LOCAL_WORLD_SIZE")) == (
        threads,
        environment.get("LOCAL_WORLD_SIZE"),
    )


@pytest.mark.slow
def test_a_file_that_appears_during_the_measuring_is_not_replaced(tmp_path, monkeypatch):
    file = tmp_path / "doctor.json"
    monkeypatch.setattr("trainer.doctor.examine.describe_examination", lambda _: file.write_text("mine"))
    with pytest.raises(UserError, match="overwrite=true"):
        examine(tmp_path, "doctor.budget_seconds=0.001")
    assert file.read_text() == "mine"


def test_an_earlier_report_is_not_overwritten_unasked(tmp_path):
    (tmp_path / "doctor.json").write_text("mine")
    with pytest.raises(UserError, match="overwrite=true"):
        examine(tmp_path)
    with pytest.raises(UserError, match="cannot be written"):
        examine(tmp_path / "doctor.json" / "below")
    assert (tmp_path / "doctor.json").read_text() == "mine"
    report = examine(tmp_path, "overwrite=true", "doctor.budget_seconds=0.001")
    assert json.loads((tmp_path / "doctor.json").read_bytes()) == report
