import json
import shutil

import pytest

import trainer
from tests.models.own_parts import checkpoint, fit_sides, write_photos
from tests.objectives.evaluations import made_up
from tests.running import fit, loaders
from trainer.errors import UserError
from trainer.inference.scoring import describe_report
from trainer.models.lenet import LeNet
from trainer.objectives.classification import Classification
from trainer.tasks import evaluate


def scores(run, *overrides):
    return evaluate.run(trainer.compose(["task=evaluate", f"run={run}", *overrides]))


@pytest.fixture(scope="module")
def grey_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    fit_sides(run, "+dataset.channels=1")
    return run


@pytest.mark.slow
def test_the_runs_own_scores_come_out_again(tmp_path, capsys):
    extras = ("train.ema_decay=0.9", "loss.class_weights=balanced", "transform.normalize.mean=auto")
    summary = fit(tmp_path, *extras)
    for split, report in (("test", scores(tmp_path)), ("val", scores(tmp_path, "split=val"))):
        assert (report["split"], report["samples"]) == (split, summary[split]["samples"])
        assert report["accuracy"] == summary[split]["accuracy"]
        assert report["loss"] == pytest.approx(summary[split]["loss"])
    assert "Weights: the best by validation accuracy" in capsys.readouterr().out

    last = scores(tmp_path, "weights=last", f"output={tmp_path / 'scores.json'}")
    assert json.loads((tmp_path / "scores.json").read_text("utf-8")) == last
    assert last["weights"] == {"file": "checkpoints/last.pt", "step": summary["steps"], "ema": True}
    model = LeNet(10, 3, (32, 32))
    model.load_state_dict(checkpoint(tmp_path)["ema"])
    with loaders(*extras) as made:
        hits = sum((model(images).topk(5).indices == labels[:, None]).sum() for images, labels in made.test)
    assert last["top5_accuracy"] == int(hits) / 50


@pytest.mark.slow
def test_other_data_is_scored_whole_with_classes_matched_by_name(grey_run, tmp_path):
    photos = write_photos(tmp_path, ["right", "top"], count=10)
    report = scores(grey_run, "dataset=folder", f"dataset.root={photos}")
    assert (report["split"], report["confusion"]) == ("all", [[0, 0, 0], [0, 10, 0], [0, 0, 10]])


@pytest.mark.slow
def test_a_folder_of_one_class_is_scored(grey_run, tmp_path):
    photos = write_photos(tmp_path / "photos", ["top"], count=3)
    only_test = write_photos(tmp_path / "splits" / "test", ["top"], count=3).parent
    for root in (photos, only_test):
        for report in (
            scores(grey_run, "dataset=folder", f"dataset.root={root}"),
            trainer.load(grey_run).evaluate(root),
        ):
            assert (report["samples"], report["per_class"]["top"]["samples"], report["trained_on"]) == (3, 3, 0)


@pytest.mark.slow
def test_the_runs_own_data_keeps_its_held_out_rows_when_it_moves(tmp_path, capsys):
    photos, run = write_photos(tmp_path / "photos", count=4), tmp_path / "run"
    folder = ("dataset=folder", f"dataset.root={photos}", "dataset.val_fraction=0.5", "dataset.split_seed=3")
    summary = fit_sides(run, *folder, "transform=imagenet", "train.epochs=1")
    moved = shutil.copytree(photos, tmp_path / "moved")
    report = scores(run, "dataset=folder", f"dataset.root={moved}")
    assert (report["split"], report["samples"], report["loss"]) == ("val", 6, pytest.approx(summary["val"]["loss"]))

    capsys.readouterr()
    assert scores(run, "dataset.split_seed=1")["loss"] == report["loss"]
    assert "whatever dataset.split_seed says" in capsys.readouterr().out

    (photos / "top" / "0.jpg").unlink()
    scores(run)
    assert "have changed since the run" in capsys.readouterr().out


@pytest.mark.slow
def test_another_tta_is_calibrated_anew_or_refused(tmp_path):
    photos, run = write_photos(tmp_path / "photos", count=8), tmp_path / "run"
    data = (
        "dataset=folder",
        f"dataset.root={photos}",
        "dataset.val_fraction=0.5",
        "transform=imagenet",
        "train.epochs=1",
    )
    plain, flipped = fit_sides(run, *data), fit_sides(tmp_path / "flipped", *data, "tta=flip")
    assert scores(run, "tta=flip")["temperature"] == flipped["fitted"]["temperature"] != plain["fitted"]["temperature"]
    assert scores(run)["headline"] == plain["headline"]
    shutil.rmtree(photos)
    with pytest.raises(UserError, match=r"calibrated with tta=none.*train\.calibrate=false"):
        trainer.load(run, ["tta=flip"])
    assert trainer.load(run, ["tta=flip", "train.calibrate=false"]).classes == plain["classes"]


@pytest.mark.slow
def test_mistakes_are_refused(grey_run, tmp_path):
    photos = ("dataset=folder", f"dataset.root={write_photos(tmp_path, names={'top': 'tops'})}")
    for overrides, message in (
        (photos, "not trained on: tops. Did you mean top"),
        ((*photos, "split=test"), "has only train"),
        (("dataset.channels=4",), "1 channels, and these have 4"),
        ((f"input={tmp_path}",), "dataset=folder"),
        ((f"output={grey_run / 'summary.json'}",), "already exists"),
    ):
        with pytest.raises(UserError, match=message):
            scores(grey_run, *overrides)
    with pytest.raises(UserError, match="run=FOLDER"):
        evaluate.run(trainer.compose(["task=evaluate"]))


def report_of(classes, labels, predicted):
    evaluation = made_up(classes, labels, predicted)
    return {"samples": evaluation.samples, **evaluation.scores, **Classification().report(evaluation)}


def test_precision_recall_and_f1():
    report = report_of(list("abcd"), [0, 0, 0, 1, 2], [0, 0, 1, 1, 1])
    assert {name: list(each.values()) for name, each in report["per_class"].items()} == {
        "a": [1, 2 / 3, 0.8, 3],
        "b": [1 / 3, 1, 0.5, 1],
        "c": [None, 0, 0, 1],
        "d": [None, None, None, 0],
    }
    assert ["0", "a", "2", "1", "0", "0"] in [
        line.split() for line in describe_report(report, Classification(), []).splitlines()
    ]


def test_many_classes_show_the_weakest_and_the_commonest_mistakes():
    report = report_of([f"c{index}" for index in range(50)], [*range(50), 49], [*range(49), 7, 7])
    lines = [line.split() for line in describe_report(report, Classification(), []).splitlines()]
    assert lines[-1] == ["c49", "as", "c7", "2"]
    assert next(line for line in lines if line and line[0].startswith("c"))[0] == "c49"
