"""Stored searches that used the keys of Hydra's Optuna plug-in. Each is the first release's, with such keys set."""

import json
import shutil
from pathlib import Path

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tests.running import write_data
from tests.sweeps.tools import column, resume
from trainer.objectives.classification import Classification
from trainer.objectives.metrics import known_scores
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.search import _distribution, settings_of
from trainer.sweeps.space import Space

STORED = Path(__file__).parents[1] / "runs" / "format_1_sweep"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data("images.npz")


def search_with(*arguments, **keys):
    file = shutil.copytree(STORED, Path("sweep").absolute()) / "sweep.json"
    stored = json.loads(file.read_text(encoding="utf-8"))
    stored["hydra"]["sweeper"] |= keys
    stored["arguments"] += arguments
    file.write_text(json.dumps(stored), encoding="utf-8")
    return SweepFolder(file.parent)


def test_it_gets_the_scores_of_a_classifier_and_a_sampler_that_optuna_still_has():
    sampler = {"_target_": "optuna.samplers.MOTPESampler", "seed": 3, "n_ehvi_candidates": 24, "consider_prior": True}
    sweep = search_with(sampler=sampler | {"prior_weight": 2.0}).read()
    assert list(sweep.scores.items()) == list(known_scores(Classification(), []).items())
    sampler = settings_of(sweep).sampler
    assert (sampler.target, sampler.arguments) == ("optuna.samplers.TPESampler", {"seed": 3, "prior_weight": 2})


@pytest.mark.parametrize(
    ("kind", "limits"),
    [
        (IntDistribution, {"low": 1, "high": 100_000}),
        (IntDistribution, {"low": 1, "high": 9, "step": 1, "log": True}),
        (IntDistribution, {"low": -6, "high": 9, "step": 3}),
        (FloatDistribution, {"low": 0, "high": 1}),
        (FloatDistribution, {"low": 1e-5, "high": 0.1, "log": True}),
        (FloatDistribution, {"low": 0.1, "high": 0.3, "step": 0.1}),
        (CategoricalDistribution, {"choices": ["a", "b"]}),
    ],
)
def test_a_search_space_becomes_arguments_with_the_same_distributions(kind, limits):
    entry = {"type": kind.__name__.removesuffix("Distribution").lower(), **limits}
    axes = Space.of(search_with(search_space={"+model.x": entry}).read().arguments, None).axes
    assert list(axes) == ["model.x", "optimizer.lr"]
    assert _distribution(axes["model.x"]) == kind(**limits)


@pytest.mark.slow
def test_new_jobs_draw_from_the_search_space():
    space = {"optimizer.momentum": {"type": "float", "low": 0.5, "high": 0.7, "step": 0.1}}
    folder = search_with("hydra.sweeper.study_name=mine", study_name="mine", search_space=space).path
    assert resume(folder) == 0
    assert float(column(folder, "optimizer.momentum")[2]) in (0.5, 0.6, 0.7)


@pytest.mark.slow
def test_a_custom_search_space_finishes_its_jobs_and_proposes_no_more(capsys):
    folder = search_with(custom_search_space="my_space.suggest").path
    assert resume(folder) == 2
    assert "hydra.sweeper.custom_search_space" in capsys.readouterr().err
    assert column(folder, "status") == ["finished"] * 2
    assert resume(folder, "hydra.sweeper.n_trials=2") == 0
    assert resume(folder, "hydra.sweeper.n_trials=3") == 2
