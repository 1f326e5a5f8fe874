"""A run leads with a score that chose nothing."""

import csv
import json

import numpy as np
import pytest

import trainer
from trainer.engine.progress import Progress
from trainer.reporting.scores import SCORES
from trainer.runs.folder import RunFolder


def fit_noise(folder, *overrides, tags=False, test=False):
    """Train on images that say nothing about their labels."""
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (300, 6, 6, 1), np.uint8)
    labels = (random.random((300, 20)) < 0.3).astype(np.float32) if tags else np.arange(300) % 2
    arrays = {"x_train": images[:240], "y_train": labels[:240]}
    if test:
        arrays |= {"x_test": images[240:], "y_test": labels[240:]}
    np.savez(file := folder.with_suffix(".npz"), **arrays)
    data = ["dataset=arrays", f"dataset.file={file}", "dataset.val_fraction=0.25", "transform=normalize"]
    model = ["model=mlp", "model.hidden=[16]", "optimizer=adamw", "optimizer.lr=0.03", "loader.batch_size=64"]
    objective = ["objective=multilabel"] if tags else []
    return trainer.fit(
        trainer.compose([*objective, *data, *model, "train.threads=1", f"output_dir={folder}", *overrides])
    )


def last_row(run):
    return list(csv.DictReader((run / "metrics.csv").read_text("utf-8").splitlines()))[-1]


class StopWhenLucky(trainer.Callback):
    def on_epoch_end(self, run, metrics):
        if metrics["val/accuracy"] >= 0.45:
            run.stop()


@pytest.mark.parametrize("steering", [[], ["train.patience=2"], ["scheduler=plateau"]])
@pytest.mark.slow
def test_without_a_test_split_the_last_epoch_leads(tmp_path, capsys, steering):
    summary = fit_noise(run := tmp_path / "run", *steering)
    headline, said = summary["headline"], capsys.readouterr().out
    assert (headline["split"], headline["method"]) == ("val", "last epoch, cross-fitted")
    assert "Report that score" in said
    assert headline["accuracy"] == float(last_row(run)["val/accuracy"]) < summary["val"]["accuracy"]
    assert f"\n\nAccuracy {headline['accuracy']:.2%} on 60 validation images (last epoch" in said

    (run / "summary.json").unlink()  # as if it was killed after its last checkpoint
    again = trainer.fit(trainer.compose(["task=resume", f"run={run}"]))
    assert (again["headline"], again["val"]) == (headline, summary["val"])


def luck_when_patience_ends(monitor, runs=4000):
    """Return the mean validation accuracy, less chance, of linear models that wander over images of no class."""
    random = np.random.default_rng(0)
    start, end = random.standard_normal((2, runs, 30, 1))
    angles = np.linspace(0, np.pi, 30)
    margins = start * np.cos(angles) + end * np.sin(angles)
    accuracies, losses = (margins > 0).mean(1), np.logaddexp(0, -margins).mean(1)
    found = []
    for accuracy, loss in zip(accuracies, losses, strict=True):
        progress = Progress()
        for epoch, value in enumerate(accuracy if monitor == "accuracy" else loss):
            progress.record_score(value, SCORES[monitor], loss[epoch])
            if progress.stale_epochs == 2:
                break
        found.append(accuracy[epoch])
    return np.mean(found) - 0.5


def test_patience_flatters_the_last_epoch_only_if_it_follows_a_smooth_score():
    assert luck_when_patience_ends("accuracy") < 0.003 < 0.02 < luck_when_patience_ends("loss")


@pytest.mark.parametrize(
    "steering",
    [
        [f"+callbacks.stop._target_={__name__}.StopWhenLucky", "train.patience=9"],
        ["train.monitor=loss", "train.patience=2"],
        ["train.monitor=loss", "scheduler=plateau"],
    ],
)
@pytest.mark.slow
def test_a_score_that_steering_flatters_is_not_offered_for_a_report(tmp_path, capsys, steering):
    summary, said = fit_noise(tmp_path / "run", *steering), capsys.readouterr().out
    assert summary["stopped_early"] == ("scheduler=plateau" not in steering)
    assert summary["headline"]["method"].endswith("steered")
    assert "Report that score" not in said and "report a test split's score" in said
    assert fit_noise(tmp_path / "tested", *steering, test=True)["headline"]["method"] == "test split"


@pytest.mark.slow
def test_thresholds_are_not_scored_on_the_images_that_fitted_them(tmp_path):
    summary = fit_noise(tmp_path / "run", "train.epochs=1", tags=True)
    headline, val = summary["headline"], summary["val"]
    assert headline["method"] == "validation, cross-fitted"
    assert headline["mean_average_precision"] == pytest.approx(val["mean_average_precision"], abs=1e-3)
    assert headline["macro_f1"] < val["macro_f1"] - 0.02


@pytest.mark.slow
def test_a_test_split_leads_and_nothing_else_stands_in_for_held_out_images(tmp_path, capsys):
    summary = fit_noise(tmp_path / "tested", "train.epochs=2", test=True)
    assert summary["headline"] == {"split": "test", "method": "test split", **summary["test"]}
    headline = fit_noise(tmp_path / "alone", "train.epochs=1", "dataset.val_fraction=0")["headline"]
    assert headline == dict.fromkeys(summary["headline"]) and "there is no score" in capsys.readouterr().out


@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.slow
def test_a_released_summary_gets_its_headline_from_the_last_epoch(tmp_path, tags):
    summary = fit_noise(run := tmp_path / "run", tags=tags)
    headline = summary.pop("headline")
    (run / "summary.json").write_text(json.dumps(summary), "utf-8")
    found, name = RunFolder(run).read_summary()["headline"], "mean_average_precision" if tags else "accuracy"
    assert (found["method"], found["samples"], found[name]) == ("last epoch", 60, headline[name])
    assert ("macro_f1" in found) != tags
