"""The user's own metrics, and train.monitor."""

import numpy as np
import pytest
import torch

import trainer
from tests.callbacks.tools import table
from tests.running import fit, loaders, scalars
from tests.strategies.probes import NET
from tests.strategies.processes import posix_only, run, training
from tests.strategies.results import checkpoint, summary

functional = pytest.importorskip("torchmetrics.functional")


def metric(name, target, *arguments):
    target = target if "." in target else f"torchmetrics.classification.{target}"
    return [f"+metrics.{name}.{each}" for each in (f"_target_={target}", *arguments)]


def brier(predictions, labels):
    return (predictions - torch.eye(predictions.shape[1])[labels]).square().sum(1).mean()


def extremes(predictions, labels):
    return {"least": predictions.min(), "most": predictions.max().numpy()}


def checksum(predictions, labels):
    """Changes if a sample is lost, repeated or moved."""
    return (labels * torch.arange(1, len(labels) + 1)).sum()


@torch.no_grad()
def predictions_on_test(folder, temperature):
    module = trainer.load(folder).module
    with loaders() as all_splits:
        batches = [((module(images) / temperature).softmax(1), labels.clone()) for images, labels in all_splits.test]
    return map(torch.cat, zip(*batches, strict=True))


AUROC = metric("auroc", "MulticlassAUROC")
BRIER = metric("brier", f"{__name__}.brier")
RECALL = metric("hits", "MulticlassRecall", "average=none")


@pytest.mark.slow
def test_values_equal_a_direct_computation(tmp_path):
    as_function = metric("ap", "torchmetrics.functional.average_precision", "task=multiclass")
    wrapper = metric("kappa", "torchmetrics.CohenKappa", "task=multiclass")
    overrides = [*AUROC, *BRIER, *RECALL, *as_function, *wrapper, *metric("ends", f"{__name__}.extremes")]
    result = fit(tmp_path, "train.precision=fp32", *overrides)
    predictions, labels = predictions_on_test(tmp_path, result["fitted"]["temperature"])
    direct = {
        name: float(function(predictions, labels, task="multiclass", num_classes=10))
        for name, function in (
            ("auroc", functional.auroc),
            ("ap", functional.average_precision),
            ("kappa", functional.cohen_kappa),
        )
    }
    recalls = functional.recall(predictions, labels, "multiclass", num_classes=10, average="none").tolist()
    direct |= {f"hits/{name}": value for name, value in zip(result["classes"], recalls, strict=True)}
    direct |= {"brier": float(brier(predictions, labels)), "ends/most": float(predictions.max())}
    for reported in (result["test"], trainer.load(tmp_path).evaluate()):
        assert {name: reported[name] for name in direct} == pytest.approx(direct, abs=1e-6)
    assert [step for step, _ in scalars(tmp_path)["val/auroc"]] == [6, 12]
    assert {f"val/{name}" for name in direct} <= table(tmp_path).keys()


@posix_only
@pytest.mark.slow
def test_values_are_the_same_on_one_rank_and_two(tmp_path):
    # So small a rate leaves both runs with their first weights. Neither split divides evenly between the ranks.
    overrides = [*NET, "optimizer.lr=1e-30", "dataset.train_size=210", "dataset.test_size=33", *AUROC, *RECALL]
    overrides += metric("checksum", f"{__name__}.checksum")
    alone = fit(tmp_path / "one", *overrides)
    run(2, training(tmp_path / "two", *overrides))
    for split in ("val", "test"):
        names = ["auroc", "checksum", *(f"hits/{name}" for name in alone["classes"])]
        assert [summary(tmp_path / "two")[split][name] for name in names] == [alone[split][name] for name in names]


@pytest.mark.slow
def test_a_binary_metric_gets_the_second_classs_probability(tmp_path):
    images, labels = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8), np.arange(40) % 2
    overrides = ["dataset=given", "model=mlp", "train.epochs=1", f"hydra.run.dir={tmp_path}"]
    overrides += [*metric("auroc", "BinaryAUROC"), *metric("f1", "BinaryF1Score"), *BRIER, "dataset.overlap=keep"]
    result = trainer.fit(trainer.compose(overrides), train=(images, labels), test=(images, labels))
    model = trainer.load(tmp_path)
    predictions, truth = torch.from_numpy(model.predict(images).probabilities), torch.from_numpy(labels)
    direct = [function(predictions[:, 1], truth, "binary") for function in (functional.auroc, functional.f1_score)]
    for reported in (result["test"], model.evaluate((images, labels), split="train")):
        found = [reported[name] for name in ("auroc", "f1", "brier")]
        assert found == pytest.approx([*map(float, direct), float(brier(predictions, truth))], abs=1e-6)


@pytest.mark.parametrize(
    ("overrides", "best"),
    [
        (metric("mine", "MulticlassCalibrationError"), min),
        (metric("mine", f"{__name__}.brier", "higher_is_better=false"), min),
        (metric("mine", f"{__name__}.brier", "higher_is_better=true"), max),
    ],
)
@pytest.mark.slow
def test_the_monitor_goes_the_metrics_way(tmp_path, overrides, best):
    result = fit(tmp_path, *overrides, "train.monitor=mine")
    values = list(map(float, table(tmp_path)["val/mine"]))
    assert min(values) < max(values)
    assert result["val"]["mine"] == checkpoint(tmp_path, "best")["score"] == best(values)


def test_one_of_a_metrics_values_can_be_the_monitor(tmp_path):
    fit(tmp_path, *metric("ends", f"{__name__}.extremes", "higher_is_better=true"), "train.monitor=ends/most")
    assert checkpoint(tmp_path, "best")["score"] == max(map(float, table(tmp_path)["val/ends/most"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*AUROC, "train.monitor=aurok"], "must be one of .*Did you mean auroc"),
        ([*BRIER, "train.monitor=brier"], r"Add \+metrics\.brier\.higher_is_better=true, or false"),
        ([*RECALL, "train.monitor=hits"], r"train\.monitor=hits is not one number.*hits/"),
        (metric("accuracy", "MulticlassAccuracy"), r"metrics\.accuracy: that name is taken"),
        (metric("auroc", "BinaryAUROC"), r"metrics\.auroc fails on predictions of shape \(\d+, 10\)"),
        (metric("matrix", "MulticlassConfusionMatrix"), "must give a number, one for each class"),
        (metric("curve", "MulticlassROC"), "must give a number, one for each class"),
        (metric("auroc", "torchmetrics.AUROC"), r"\+metrics\.auroc\.task=VALUE"),
    ],
)
@pytest.mark.slow
def test_refusals_come_before_the_first_step(tmp_path, overrides, message):
    with pytest.raises(trainer.UserError, match=message):
        fit(tmp_path, *overrides)
    assert not (tmp_path / "checkpoints" / "last.pt").exists()
