"""objective=multilabel and objective=regression, from the config to the exported file."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer
from tests.datasets.targets.tables import table
from tests.running import identical, run_example, weights
from tests.strategies.processes import posix_only, run
from trainer import cli
from trainer.config import validate
from trainer.errors import UserError
from trainer.objectives import Evaluation
from trainer.objectives.criterion import build_criterion
from trainer.objectives.multilabel import Multilabel
from trainer.objectives.regression import Regression

NAMES = ["red", "green", "blue"]
QUICK = ("model=mlp", "loader.batch_size=16", "optimizer=adamw", "optimizer.lr=0.002", "train.precision=fp32")
MIXUP = "+transform.train.mix._target_=torchvision.transforms.v2.MixUp"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def colours(objective, count, seed):
    """Plain images, and which channels are bright or how bright they are, in large units. A tenth is unknown."""
    random = np.random.default_rng(seed)
    shades = random.random((count, 3))
    if objective == "multilabel":
        shades = 0.7 * (shades > 0.6) + 0.3 * random.random((count, 3))
    labels = (shades > 0.5 if objective == "multilabel" else 5000 + shades * [1000, 100, 10]).astype(np.float32)
    labels[random.random(labels.shape) < 0.1] = np.nan
    return np.broadcast_to(255 * shades[:, None, None], (count, 8, 8, 3)).astype(np.uint8), labels


def settings(folder, objective):
    (x, y), (x_test, y_test) = colours(objective, 200, 0), colours(objective, 41, 1)
    np.savez(folder / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test, classes=NAMES)
    return [f"objective={objective}", "dataset=arrays", f"dataset.file={folder / 'data.npz'}", *QUICK]


def by_scikit_learn(objective, labels, predictions, thresholds=0.5):
    known = ~np.isnan(labels)

    def mean(function, said, **options):
        columns = zip(labels.T, said.T, known.T, strict=True)
        return np.mean([function(a[k].astype(float), b[k].astype(float), **options) for a, b, k in columns])

    if objective == "regression":
        functions = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
        return {name: mean(each, predictions) for name, each in zip(("mae", "rmse", "r2"), functions, strict=True)}
    said, rows = predictions >= np.array(thresholds), known.any(1)
    return {
        "mean_average_precision": mean(metrics.average_precision_score, predictions),
        "micro_f1": metrics.f1_score(labels[known], said[known]),
        "macro_f1": mean(metrics.f1_score, said),
        "exact_match": metrics.accuracy_score((labels == 1)[rows], (said & known)[rows]),
    }


def scored(objective, labels, predictions):
    columns = {
        "labels": labels.astype(np.float32),
        "predictions": predictions.astype(np.float32),
        "said": predictions >= 0.5,
    }
    return objective.score(Evaluation(list("abcd"), np.arange(len(labels)), columns))


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns_with_ties_absent_labels_and_constant_targets(seed):
    random = np.random.default_rng(seed)
    labels, predictions = random.random((30, 4)) < [0.5, 0.1, 0, 1], random.integers(0, 5, (30, 4)) / 4
    predictions[:, 2] *= seed % 2
    said = predictions >= 0.5
    present = labels.any(0)
    assert scored(Multilabel(), labels, predictions)["mean_average_precision"] == pytest.approx(
        metrics.average_precision_score(labels[:, present], predictions[:, present])
    )
    assert scored(Multilabel(absent_as_zero=True), labels, predictions) == pytest.approx(
        {
            "mean_average_precision": metrics.average_precision_score(labels, predictions),
            "micro_f1": metrics.f1_score(labels, said, average="micro"),
            "macro_f1": metrics.f1_score(labels, said, average="macro"),
            "exact_match": metrics.accuracy_score(labels, said),
        }
    )
    assert scored(Regression(), labels, predictions) == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(labels * 1.0, predictions),
            "rmse": metrics.root_mean_squared_error(labels * 1.0, predictions),
            "r2": metrics.r2_score(labels * 1.0, predictions),
        }
    )


@pytest.fixture(scope="module", params=["multilabel", "regression"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, trainer.fit(
        trainer.compose([*settings(folder, request.param), f"output_dir={folder / 'run'}"])
    )


def assert_scores_are_scikit_learns(objective, summary):
    images, labels = colours(objective, 41, 1)
    predictions = trainer.load(summary["run_dir"]).predict(images).probabilities
    expected = by_scikit_learn(objective, labels, predictions, summary["fitted"].get("thresholds"))
    assert {name: summary["test"][name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert summary["test"]["samples"] == 41


@pytest.mark.slow
def test_a_run_learns_and_reports_in_the_users_terms(trained):
    objective, summary = trained
    assert_scores_are_scikit_learns(objective, summary)
    test, pictures = summary["test"], EventAccumulator(summary["run_dir"]).Reload().Tags()["images"]
    if objective == "multilabel":
        assert test["mean_average_precision"] > 0.99 and list(test["per_label"]) == NAMES
        return
    means = np.broadcast_to(summary["fitted"]["mean"], (41, 3))
    assert test["mean_baseline"] == pytest.approx(by_scikit_learn(objective, colours(objective, 41, 1)[1], means))
    assert summary["fitted"]["mean"] == pytest.approx([5500, 5050, 5005], rel=0.01)
    assert test["r2"] > 0.9 and "test/predicted_against_true" in pictures


@pytest.mark.slow
def test_evaluate_and_predict(trained, tmp_path):
    objective, summary = trained
    model, (images, labels) = trainer.load(summary["run_dir"]), colours(objective, 41, 1)
    for name in ("report.json", "rows.csv"):
        assert cli.main(["task=evaluate", f"run={summary['run_dir']}", f"output={tmp_path / name}"]) == 0
    report, name = json.loads((tmp_path / "report.json").read_text(encoding="utf-8")), next(iter(summary["test"]))
    assert report[name] == pytest.approx(summary["test"][name]) == model.evaluate((images, labels))[name]
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        rows, result = list(csv.DictReader(file)), model.predict(images)
    if objective == "multilabel":
        said = result.probabilities >= summary["fitted"]["thresholds"]
        assert result.labels == [list(np.array(NAMES)[row]) for row in said]
        assert [row["predicted"] for row in rows] == [";".join(each) for each in result.labels]
    else:
        assert [float(row["predicted_red"]) for row in rows] == pytest.approx(result.columns["red"])
        assert [row["label_red"] == "" for row in rows] == np.isnan(labels[:, 0]).tolist()


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_change_no_score(trained, tmp_path, ranks):
    objective, alone = trained
    run(ranks, [*settings(tmp_path, objective), "strategy=ddp", f"output_dir={tmp_path / 'run'}"])
    summary = json.loads((tmp_path / "run" / "summary.json").read_text(encoding="utf-8"))
    assert_scores_are_scikit_learns(objective, summary)
    assert summary["test"]["loss"] == pytest.approx(alone["test"]["loss"], rel=0.02)


class Interrupt(trainer.Callback):
    def on_epoch_end(self, run, metrics):
        if run.epoch == 2 and not run.is_resumed:
            raise RuntimeError("the power is cut")


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["multilabel", "regression"])
def test_mixing_and_resuming(tmp_path, objective):
    overrides = [*settings(tmp_path, objective), MIXUP, "train.epochs=3"]
    whole = trainer.fit(trainer.compose([*overrides, f"output_dir={tmp_path / 'whole'}"]))
    cut = [*overrides, f"output_dir={tmp_path / 'cut'}", f"+callbacks.cut._target_={__name__}.Interrupt"]
    with pytest.raises(Exception, match="the power is cut"):
        trainer.fit(trainer.compose(cut))
    assert cli.main(["task=resume", f"run={tmp_path / 'cut'}"]) == 0
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "cut"))
    resumed = json.loads((tmp_path / "cut" / "summary.json").read_text(encoding="utf-8"))
    assert (resumed["test"], resumed["fitted"]) == (whole["test"], whole["fitted"])


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "score"), [("multilabel", "mean_average_precision"), ("regression", "mae")])
def test_folds(tmp_path, objective, score):
    sweep = ["-m", *settings(tmp_path, objective), "train.epochs=1", "dataset.fold=0,1", f"output_dir={tmp_path / 's'}"]
    assert cli.main(sweep) == 0
    with (tmp_path / "s" / "results.csv").open(encoding="utf-8-sig") as file:
        assert [float(row[f"val_{score}"]) * float(row[f"test_{score}"]) > 0 for row in csv.DictReader(file)] == [1, 1]


def test_check_shows_the_range(tmp_path, capsys):
    assert cli.main(["task=check", "objective=regression", *table(tmp_path, "mass", ["1,5", "2,5", "8"])]) == 0
    assert ["mass", "2", "1", "1.5", "4", "8"] in map(str.split, capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    ("objective", "loss"),
    [
        ("multilabel", "loss.class_weights=balanced"),
        ("multilabel", "loss.class_weights=null"),
        *(("regression", f"loss={name}") for name in ("huber", "l1", "l2")),
    ],
)
@pytest.mark.slow
def test_an_unknown_value_teaches_nothing(objective, loss):
    config, labels = validate(trainer.compose([f"objective={objective}", loss])), colours(objective, 50, 0)[1]
    built, labels = trainer.objectives.build_objective(config.objective), torch.from_numpy(labels)
    built.fitted, outputs = built.prepare(labels), torch.randn(50, 3, requires_grad=True)
    criterion = build_criterion(config.loss, [1] * 3, None, built)
    (value := criterion.loss(outputs, labels)).backward()
    assert value < 2 and torch.equal(outputs.grad == 0, labels.isnan()) and not list(criterion.module.parameters())
    if "balanced" in loss:
        (gradient,) = torch.autograd.grad(
            criterion.loss(zeros := torch.zeros(50, 3, requires_grad=True), labels), zeros
        )
        assert gradient.sum(0).abs().max() < 1e-6


def test_thresholds_follow_the_evidence():
    def threshold(positives, negatives):
        labels = torch.tensor([1.0] * positives + [0.0] * negatives + [np.nan] * 50)[:, None]
        return Multilabel().calibrate(torch.where(labels == 0, 0.1, 0.3).logit(), labels)["thresholds"][0]

    assert threshold(0, 100) == threshold(100, 0) == 0.5
    assert 0.5 > threshold(1, 100) > 0.4 > threshold(10, 100) > threshold(100, 100) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    "others",
    [[], ["model=mirrornet"], *([f"experiment={name}"] for name in ("finetune", "cifar10_cpu", "photos", "distill"))],
)
@pytest.mark.parametrize(
    ("objective", "loss", "monitor"),
    [("multilabel", "binary_cross_entropy", "mean_average_precision"), ("regression", "huber", "mae")],
)
@pytest.mark.slow
def test_the_objective_brings_its_defaults(objective, loss, monitor, others):
    overrides = [f"objective={objective}", "dataset=csv", "dataset.file=a.csv", *others]
    for config in map(trainer.compose, (overrides, overrides[::-1])):
        assert (config.loss._target_.rpartition(".")[2], config.train.monitor) == (loss, monitor)
        assert "label_smoothing" not in config.loss
        assert "crop" not in str(config.transform).lower()
        assert objective == "multilabel" or "Flip" not in str(config.transform)


def test_an_explicit_choice_wins():
    config = trainer.compose(["loss=l1", "transform=imagenet", "train.monitor=r2", "objective=regression"])
    assert (config.loss._target_, config.train.monitor) == (
        "torch.nn.L1Loss",
        "r2",
    ) and "crop" in config.transform.train


@pytest.mark.parametrize(
    ("overrides", "loss", "reason"),
    [
        (["objective=regression", "loss=cross_entropy"], None, "is for one class for each image.*loss=huber"),
        (["objective=regression", "loader.balanced=true"], None, "numbers have none"),
        (["objective=multilabel", "loss=l2"], None, "is for numbers.*loss=binary_cross_entropy"),
        (["objective=multilabel"], torch.nn.CrossEntropyLoss(), "is for one class"),
        (["objective=multilabel"], torch.nn.functional.binary_cross_entropy, "is for probabilities"),
        (["loss=binary_cross_entropy"], None, "objective=multilabel"),
        (["loss=huber"], None, "objective=regression"),
        (["objective=regression"], None, "one class for each image.*dataset=csv"),
    ],
)
@pytest.mark.slow
def test_what_cannot_suit_is_refused(tmp_path, overrides, loss, reason):
    with pytest.raises(UserError, match=reason):
        trainer.fit(trainer.compose([*overrides, f"output_dir={tmp_path / 'run'}"]), loss=loss)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "loss", "metric"),
    [
        ("multilabel", torch.nn.BCEWithLogitsLoss(), "classification.MultilabelAUROC"),
        ("regression", torch.nn.MSELoss(), "PearsonCorrCoef"),
    ],
)
def test_a_loss_and_a_metric_of_the_users(tmp_path, objective, loss, metric):
    images, labels = colours(objective, 200, 0)
    known, own = ~np.isnan(labels).any(1), f"+metrics.own._target_=torchmetrics.{metric}"
    config = trainer.compose(
        [f"objective={objective}", *QUICK, own, "train.epochs=4", f"output_dir={tmp_path / 'run'}"]
    )
    val = trainer.fit(config, train=(images[known], labels[known]), classes=NAMES, loss=loss)["val"]
    assert val.get("own", val.get("own/red")) > 0.9 and val.get("r2", 1) > 0.8


@pytest.mark.slow
def test_an_exported_graph_gives_what_predict_does(trained, tmp_path):
    objective, summary = trained
    model, images = trainer.load(summary["run_dir"]), colours(objective, 5, 2)[0]
    graph = onnxruntime.InferenceSession(str(model.export(tmp_path / "model.onnx")))
    pixels = images.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    outputs = torch.from_numpy(graph.run(None, {graph.get_inputs()[0].name: pixels})[0])
    outputs = outputs.sigmoid() if objective == "multilabel" else outputs
    assert outputs.numpy() == pytest.approx(model.predict(images).probabilities, rel=1e-4)


@pytest.mark.slow
def test_the_onnx_example_answers_as_predict_does(trained, tmp_path, monkeypatch, capsys):
    objective, summary = trained
    model, files = trainer.load(summary["run_dir"]), [tmp_path / f"{number}.png" for number in range(12)]
    for file, pixels in zip(files, colours(objective, 12, 2)[0], strict=True):
        Image.fromarray(pixels).save(file)
    graph, expected = model.export(tmp_path / "model.onnx", preprocess=True), model.predict(files).columns
    capsys.readouterr()
    run_example(monkeypatch, graph, *files)
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row.get("label", "") for row in rows] == list(map(str, expected.pop("label", [""] * 12)))
    for name, column in expected.items():
        assert [float(row[name]) for row in rows] == pytest.approx(column, rel=1e-3)
