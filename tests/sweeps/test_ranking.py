import csv
import io
from functools import cache
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from trainer import compose
from trainer.compare.result import Result
from trainer.config.stored import to_store
from trainer.objectives.classification import Classification
from trainer.objectives.metrics import known_scores
from trainer.sweeps.report import Report
from trainer.sweeps.state import Job, Sweep


@cache
def config_with(*overrides):
    return OmegaConf.to_yaml(to_store(compose(overrides)))


def report(objective, scores):
    """For jobs with these validation scores, which the test scores and the speeds contradict."""
    results = []
    for number, (line, score) in enumerate(scores.items()):
        choices = line.split()
        config = config_with(*(text for text in choices if text.startswith(("seed", "dataset", "model"))))
        job = Job(number=number, folder=str(number), choices=choices, overrides=choices, config=config)
        summary, status, error = {}, "failed", "=diverged"
        if score is not None:
            summary = {"val": {"accuracy": score, "loss": score}, "test": {"accuracy": 1 - score}, "seconds": {}}
            summary, status, error = (
                summary | {"steps": 9, "throughput": {"samples_per_sec": 1 - score}},
                "finished",
                "",
            )
        results.append((job, Result.of(Path(job.folder), config, summary, status, {}, Path("s")), error))
    scores = known_scores(Classification(), [])
    return Report(Sweep.model_construct(scores=scores, config_dir=None, objective=objective), Path("s"), results)


def rows(objective, scores):
    return list(csv.DictReader(io.StringIO(report(objective, scores).csv())))


@pytest.mark.parametrize(("objective", "order"), [("accuracy", "cbda"), ("loss", "dbca"), ("throughput", "dbca")])
def test_jobs_are_ranked_by_the_objective_and_failures_come_last(objective, order):
    table = rows(objective, {"x=a": None, "x=b": 0.5, "x=c": 0.9, "x=d": 0.0})
    assert [row["x"] for row in table] == list(order)
    assert [row["rank"] for row in table] == ["1", "2", "3", ""]


@pytest.mark.parametrize("key", ["seed", "dataset.fold"])
def test_luck_does_not_win(key):
    scores = {"lucky": (0.9, 0.3), "fragile": (0.95, None), "steady": (0.7, 0.8)}
    table = rows("accuracy", {f"x={x} {key}={n}": score for x in scores for n, score in enumerate(scores[x])})
    assert [(row["rank"], row["x"], row["jobs_failed"]) for row in table[::2]] == [
        ("1", "steady", "0"),
        ("2", "lucky", "0"),
        ("3", "fragile", "1"),
    ]
    assert float(table[0]["val_accuracy_mean"]) == pytest.approx(0.75)
    assert float(table[0]["val_accuracy_std"]) == pytest.approx(0.1 / 2**0.5)
    assert float(table[0]["test_accuracy_mean"]) == pytest.approx(0.25)
    assert table[-1]["val_accuracy_std"] == ""


def test_text_is_no_formula_and_numbers_stay_numbers():
    (row,) = rows("accuracy", {"+a='=SUM(1)' b=-1": None})
    assert (row["a"], row["b"], row["error"]) == ("'=SUM(1)", "-1", "'=diverged")


@pytest.mark.parametrize(
    ("first", "second", "caution"),
    [
        ([0.9], [0.8], "could be chance"),
        ([0.95, 0.75], [0.8, 0.8], "is within the noise"),
        ([0.86, 0.84], [0.8, 0.8], "is within the noise between runs (p = 0.13)"),
        ([0.7, 0.8, 0.9], [0.69, 0.788, 0.889], None),
    ],
)
def test_a_winner_that_paired_seeds_do_not_bear_out_is_called_so(first, second, caution):
    scores = {f"x={x} seed={n}": score for x, own in (("a", first), ("b", second)) for n, score in enumerate(own)}
    closing = report("accuracy", scores).closing()
    assert (f"Its lead over rank 2 {caution or ''}" in closing) == bool(caution)
    assert ("-m task=resume run=s seed=0,1,2,3,4,5,6,7,8,9\n" in closing) == bool(caution)


def test_more_seeds_are_advised_only_once():
    scores = {f"x={x} seed={n}": 0.8 + (n + len(x)) % 3 / 100 for x in ("a", "bb") for n in range(10)}
    closing = report("accuracy", scores).closing()
    assert "within the noise" in closing and "task=resume" not in closing


@pytest.mark.parametrize(("key", "is_clear"), [("seed", True), ("dataset.fold", False)])
def test_folds_are_weaker_evidence_than_seeds(key, is_clear):
    leads = [0.01, 0.02, 0.03, 0.04, 0.06]  # t is 3.7, and 2.5 once corrected for five folds
    scores = {f"x={x} {key}={n}": 0.8 + lead * (x == "a") for x in "ab" for n, lead in enumerate(leads)}
    closing = report("accuracy", scores).closing()
    assert ("within the noise" in closing) != is_clear
    assert ("seed=0,1\n" in closing) != is_clear


@pytest.mark.parametrize(
    ("jobs", "method", "is_fair"),
    [(["x=a"], "last epoch", True), (["x=a"], "last epoch, steered", False), (["x=a", "x=b"], "last epoch", False)],
)
def test_validation_that_chose_the_winner_is_no_score_to_report(jobs, method, is_fair):
    found = report("accuracy", dict.fromkeys(jobs, 0.9))
    for _, group in found.ranking.ranked():
        group.results[0].summary["headline"] = {"split": "val", "method": method, "accuracy": 0.8}
    closing = found.closing()
    assert ("evaluate it on new images" in closing) != is_fair
    (best,) = (line for line in closing.splitlines() if line.startswith("Best"))
    assert ("%" in best) == (len(jobs) == 1)


def test_scores_on_other_images_are_not_ranked_together():
    table = rows("accuracy", {"dataset=mnist x=a": 0.9, "dataset=mnist x=b": 0.8, "dataset=cifar10 x=a": 0.5})
    assert [row["rank"] for row in table] == ["1", "2", "1"]


def test_what_came_with_a_model_is_a_column():
    table = rows("accuracy", {"model=lenet": 0.9, "model=speednet_small": 0.8})
    assert table[0]["optimizer"] != table[1]["optimizer"]
    assert not [name for name in table[0] if name.startswith(("model.", "optimizer."))]
