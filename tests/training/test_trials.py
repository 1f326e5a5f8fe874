"""Short trials, the control of evaluation, and the user's own words for a run."""

import csv

import numpy as np
import pytest

import trainer
from tests.running import TINY, fit, identical, loaders, weights
from trainer.config import load_stored
from trainer.config.migration import upgrade_config
from trainer.errors import UserError


def resume(folder, *overrides):
    return trainer.fit(trainer.compose(["task=resume", f"run={folder}", *overrides]))


@pytest.mark.slow
def test_a_trial_takes_a_few_batches_and_neither_the_test_split_nor_a_logger(tmp_path):
    summary = fit(tmp_path, "debug=quick", "dataset.train_size=2000", "+logger._target_=no_such.Logger")
    assert (summary["steps"], summary["train"]["samples"], summary["val"]["samples"]) == (4, 64, 64)
    assert summary["test"]["samples"] is None
    assert resume(tmp_path, "train.epochs=3", "train.max_steps=6")["steps"] == 6


def test_fractions_are_nested_keep_each_class_and_leave_validation_whole():
    def read(fraction):
        with loaders(f"dataset.fraction={fraction}", "transform=none") as built:
            splits = (list(loader) for loader in (built.train, built.val))
            return [
                {(x.numpy().tobytes(), int(y)) for batch in split for x, y in zip(*batch, strict=True)}
                for split in splits
            ]

    (tiny, _), (small, val), (half, _), (whole, whole_val) = map(read, (0.001, 0.25, 0.5, 1))
    assert [len(each) for each in (tiny, small, half, whole)] == [10, 45, 90, 180]
    assert tiny < small < half < whole and val == whole_val
    assert np.ptp(np.bincount([label for _, label in half])) <= 1


@pytest.mark.slow
def test_a_run_on_a_fraction_resumes_on_it(tmp_path):
    settings = ("dataset.fraction=0.5", "scheduler=constant")
    assert fit(tmp_path / "whole", *settings)["train"]["samples"] == 90
    fit(tmp_path / "parts", *settings, "train.epochs=1")
    resume(tmp_path / "parts", "train.epochs=2")
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "parts"))


@pytest.mark.slow
def test_only_some_epochs_and_the_last_are_validated(tmp_path):
    summary = fit(tmp_path, "train.epochs=5", "train.validate_every=2", "scheduler=plateau", "train.test=false")
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert [row["epoch"] for row in rows if row["val/loss"]] == ["2", "4", "5"]
    assert summary["test"]["samples"] is None and summary["headline"]["split"] == "val"


@pytest.mark.slow
def test_a_run_is_named_and_can_be_renamed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = trainer.fit(trainer.compose([*TINY, "name=my idée/2", "tags=[a,b]"]))
    (folder,) = (tmp_path / "outputs").iterdir()
    assert folder.name.endswith("_my-idée-2_a_b")
    before = load_stored(folder)
    assert resume(folder, "tags=[paper]", "notes=costs ${5")["steps"] == summary["steps"]
    after = load_stored(folder)
    assert (after.name, after.tags, after.notes) == ("my idée/2", ["paper"], "costs ${5")
    assert {key for key in before if before[key] != after[key]} == {"tags", "notes"}


class Share:
    def __init__(self, fraction=1.0):
        self.count = int(40 * fraction)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.full((8, 8, 3), index, np.uint8), index % 2


def test_a_datasets_own_argument_is_never_taken_for_our_key():
    custom = ["dataset=custom", f"dataset._target_={__name__}.Share", "dataset.val_fraction=0"]
    with pytest.raises(UserError, match=r"\+dataset\.args\.fraction=VALUE"):
        trainer.build_loaders(trainer.compose([*custom, "+dataset.fraction=0.5"]))
    with trainer.build_loaders(trainer.compose([*custom, "+dataset.args.fraction=0.5"])) as built:
        assert built.train.samples == 20

    released = {"dataset": {"_target_": "mine.Share", "fraction": 0.5, "overlap": 3}}
    dataset = upgrade_config(released)["dataset"]
    assert (dataset["args"], dataset["overlap"]) == ({"fraction": 0.5, "overlap": 3}, "keep")
