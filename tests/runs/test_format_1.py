"""format_1/ is a run that was stopped after step 6 of 8, in the middle of its second epoch. Never make it anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.strategies.processes import resuming
from tests.strategies.results import shown_steps, summary
from trainer import cli

STORED = Path(__file__).parent / "format_1"


def write_data(file):
    """From integer arithmetic alone, so that its fingerprint is the same everywhere."""
    labels = np.arange(60) % 3
    images = (np.arange(60 * 36).reshape(60, 6, 6) ** 2 % 97).astype(np.uint8)
    images[np.arange(60), 2 * labels] += 120
    np.savez(file, x_train=images[:48], y_train=labels[:48], x_test=images[48:], y_test=labels[48:])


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
