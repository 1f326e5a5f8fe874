"""The release whose head held training photos wrote landmark_run/. Only its paths were edited. Never make it anew.

Its size is one that its patches do not fill, and it tunes one block.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import trainer
from tests.running import weights
from tests.training.frozen import fit, resume, write_colours

# What that release gave: for the first photo of each colour, and after two more epochs.
LOG_PROBABILITIES = [[-0.0, -11.431, -12.508], [-12.679, -0.0, -11.51], [-11.299, -12.86, -0.0]]
HEAD_TOTAL = 82.37317


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_colours(Path("photos"), range(4))
    return shutil.copytree(Path(__file__).with_name("landmark_run"), tmp_path / "run")


@pytest.mark.slow
def test_it_predicts_and_resumes_as_that_release_did(run):
    said = trainer.load(run).predict([f"photos/{colour}/0.png" for colour in ("blue", "green", "red")])
    np.testing.assert_allclose(np.log(said.probabilities), LOG_PROBABILITIES, atol=0.01)
    assert resume(run, "train.epochs=3")["steps"] == 3
    assert float(weights(run)["head.weight"].abs().sum()) == pytest.approx(HEAD_TOTAL, abs=1e-3)


@pytest.mark.parametrize("recipe", [("experiment=photos",), ("transform=photos", "train.max_steps=1")])
@pytest.mark.slow
def test_a_run_that_starts_from_it_holds_no_photo(run, recipe):
    summary = fit("photos", "new", *recipe, f"train.init_from={run}", "transform.size=12", "strategy=cpu")
    assert "head.landmarks" not in weights(Path("new"))
    assert summary["val"]["accuracy"] == 1 or summary["steps"]


@pytest.mark.slow
def test_a_run_with_its_settings_holds_no_photo(run):
    again = "task=train", f"run={run}", "output_dir=new", "model.weights_file=vit.safetensors"
    stored = weights(run, "best")
    backbone = {name.removeprefix("backbone."): value.contiguous() for name, value in stored.items()}
    norm = {"norm.weight": torch.ones(8), "norm.bias": torch.zeros(8)}
    save_file({name: value for name, value in backbone.items() if "head" not in name} | norm, "vit.safetensors")
    with pytest.raises(trainer.UserError, match="so that the side is 12 or 16"):
        trainer.fit(trainer.compose(list(again)))
    assert trainer.fit(trainer.compose([*again, "transform.size=12"]))["val"]["accuracy"] == 1
    assert "head.landmarks" not in weights(Path("new"))
