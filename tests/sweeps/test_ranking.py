import csv
import io

import pytest

from trainer.objectives.classification import Classification
from trainer.objectives.metrics import known_scores
from trainer.sweeps.folder import Outcome
from trainer.sweeps.ranking import Ranking
from trainer.sweeps.report import closing, results_csv
from trainer.sweeps.state import Goal, Job, Sweep


def rows(objective, scores):
    """results.csv for jobs with these validation scores, which the test scores and the speeds contradict."""
    outcomes = []
    for number, (choices, score) in enumerate(scores.items()):
        job = Job(number=number, folder=str(number), choices=choices.split(), overrides=choices.split(), config="")
        if score is None:
            outcomes.append((job, Outcome("failed", "=diverged")))
            continue
        figures = {"val": {"accuracy": score, "loss": score}, "test": {"accuracy": 1 - score}, "seconds": {}}
        outcomes.append((job, Outcome("finished", summary=figures | {"throughput": {"samples_per_sec": 1 - score}})))
    return list(
        csv.DictReader(
            io.StringIO(results_csv(Ranking.of(outcomes, Goal(objective, known_scores(Classification(), [])))))
        )
    )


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
    assert table[-1]["val_accuracy_std"] == ""


def test_text_is_no_formula_and_numbers_stay_numbers():
    (row,) = rows("accuracy", {"+a='=SUM(1)' b=-1": None})
    assert (row["a"], row["b"], row["error"]) == ("'=SUM(1)", "-1", "'=diverged")


@pytest.mark.parametrize(
    ("samples", "scores", "rivals"),
    [
        (20, {"x=a": 0.9, "x=b": 0.8, "x=c": 0.3}, [2]),
        (5000, {"x=a": 0.9, "x=b": 0.8}, []),
        (5000, {"x=a seed=0": 0.95, "x=a seed=1": 0.75, "x=b seed=0": 0.8, "x=b seed=1": 0.8}, [2]),
        (5000, {"x=a seed=0": 0.86, "x=a seed=1": 0.84, "x=b seed=0": 0.8, "x=b seed=1": 0.8}, []),
    ],
)
def test_a_winner_within_the_noise_is_called_so(tmp_path, samples, scores, rivals):
    outcomes = [
        (
            Job(number=number, folder=str(number), choices=choices.split(), overrides=choices.split(), config=""),
            Outcome("finished", summary={"val": {"accuracy": score, "samples": samples}, "seconds": {}}),
        )
        for number, (choices, score) in enumerate(scores.items())
    ]
    sweep = Sweep.model_construct(
        scores=known_scores(Classification(), []), arguments=[], config_dir=None, objective="accuracy"
    )
    ranking = Ranking.of(outcomes, sweep.goal)
    assert ranking.rivals() == rivals
    assert ("its lead over rank 2 is within the noise" in closing(ranking, sweep, tmp_path)) == bool(rivals)
