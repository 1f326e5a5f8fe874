"""Start-up and the closing advice speak only of what plays a part in the run."""

import numpy as np
import pytest
from torch import nn

import trainer
from tests.running import fit


def optimizer_rows(folder):
    text = (folder / "train.log").read_text(encoding="utf-8")
    return [line.strip() for line in text.partition("\nOptimizer ")[2].partition("\nDevice ")[0].splitlines()]


@pytest.mark.slow
def test_start_up_names_the_optimizer(tmp_path):
    fit(tmp_path, "optimizer=adamw", "optimizer.lr=0.002", "train.max_steps=1")
    assert optimizer_rows(tmp_path) == ["AdamW at 0.002"]


@pytest.mark.slow
def test_start_up_names_each_of_several_optimizers(tmp_path):
    fit(tmp_path, "optimizer=muon", "train.max_steps=1")
    muon, rest = optimizer_rows(tmp_path)
    assert muon.startswith("Muon at 0.08, ") and muon.endswith("(optimizer)")
    assert rest.startswith("AdamW at ") and rest.endswith("(optimizer.groups.rest)")


@pytest.mark.slow
def test_a_solved_head_hears_nothing_of_optimizers_or_epochs(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 32).requires_grad_(False), nn.Flatten(), nn.Linear(4, 2))
    blank = np.zeros((40, 32, 32, 3), np.uint8), np.arange(40) % 2
    config = trainer.compose(["train.head_penalty=auto", "transform=none", f"output_dir={tmp_path}"])
    summary = trainer.fit(config, train=blank, val=blank, model=model)
    few, useless = summary["cautions"]
    assert (summary["steps"], optimizer_rows(tmp_path)) == (0, [])
    assert "too few to choose between settings" in few
    assert "val_fraction" not in few  # it has validation images of its own
    assert "Try another train.head_penalty" in useless
    assert "epoch" not in useless and "optimizer" not in useless


@pytest.mark.parametrize(
    ("limit", "key"), [("train.epochs=1", "train.epochs"), ("train.max_steps=2", "train.max_steps")]
)
@pytest.mark.slow
def test_a_run_that_learned_nothing_hears_of_the_key_that_ended_it(tmp_path, limit, key):
    assert f"Raise {key}, try another optimizer.lr" in fit(tmp_path, "optimizer.lr=0", limit)["cautions"][-1]


@pytest.mark.slow
def test_a_diverged_run_hears_of_a_warm_up_only_if_its_schedule_has_one(tmp_path):
    for scheduler, has_warmup in (("cosine", True), ("plateau", False)):
        with pytest.raises(trainer.RunError, match="diverged") as failure:
            fit(tmp_path / scheduler, "optimizer.lr=1e12", f"scheduler={scheduler}")
        assert ("scheduler.warmup_fraction" in str(failure.value)) == has_warmup
