"""format_1/ is a run that was stopped after step 6 of 8, in the middle of its second epoch. Never make it anew."""

import shutil
from pathlib import Path

import pytest

from tests.running import write_data
from tests.strategies.processes import resuming
from tests.strategies.results import shown_steps, summary
from trainer import cli

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data("images.npz")
    return shutil.copytree(STORED, tmp_path / "run")


def test_it_resumes_to_the_result_of_the_unbroken_run(folder):
    assert cli.main(resuming(folder, "train.log_every=1")) == 0
    result = summary(folder)
    assert (result["status"], result["steps"], result["classes"]) == ("finished", 8, ["0", "1", "2"])
    assert shown_steps(folder, "train/loss") == [7, 8]
    assert result["test"]["loss"] == pytest.approx(0.80803, abs=1e-4)


def test_it_is_evaluated(folder, capsys):
    assert cli.main(["task=evaluate", f"run={folder}"]) == 0
    assert "best.pt" in capsys.readouterr().out
