import optuna
import pytest

from tests.sweeps.tools import column, job_folders, results, resume, summary, sweep

pytestmark = pytest.mark.slow
QUICK = ("model=mlp", "model.hidden=[4]", "train.epochs=1", "dataset.train_size=60", "dataset.test_size=10")
METRIC = ("+metrics.miss._target_=tests.sweeps.test_search.miss", "train.monitor=miss")


def miss(probabilities, labels):
    return 1 - probabilities[range(len(labels)), labels].mean()


def search(folder, trials, *overrides):
    return sweep(folder, *QUICK, "hydra/sweeper=optuna", f"hydra.sweeper.n_trials={trials}", *overrides)


def test_random_draws_within_the_ranges_and_an_extension_goes_on_with_the_same_draws(tmp_path):
    ranges = {"seed": "int(interval(3,9))", "loader.batch_size": "range(16,33,8)", "optimizer.lr": "interval(0.01,0.1)"}
    space = ["hydra/sweeper/sampler=random", *(f"{key}={values}" for key, values in ranges.items())]
    assert search(tmp_path / "whole", 4, *space) == search(tmp_path / "parts", 1, *space) == 0
    assert resume(tmp_path / "parts", "hydra.sweeper.n_trials=4") == 0
    seeds, sizes, rates = drawn = [column(tmp_path / "whole", key) for key in ranges]
    assert drawn == [column(tmp_path / "parts", key) for key in ranges]
    assert set(seeds) <= set("3456789")
    assert set(sizes) <= {"16", "24", "32"}
    assert len({rate for rate in rates if 0.01 <= float(rate) <= 0.1}) == 4


def test_a_grid_tries_each_point_once_and_then_ends(tmp_path):
    assert search(tmp_path, 3, "hydra/sweeper/sampler=grid", "seed=range(1,3)", "optimizer=sgd,adamw") == 0
    assert resume(tmp_path, "hydra.sweeper.n_trials=9") == 0
    points = sorted((row["seed"], row["optimizer"]) for row in results(tmp_path))
    assert points == [("1", "adamw"), ("1", "sgd"), ("2", "adamw"), ("2", "sgd")]


def test_a_grid_takes_a_range_of_fractions(tmp_path):
    assert search(tmp_path, 9, "hydra/sweeper/sampler=grid", "optimizer.lr=range(0.1,0.35,0.1)") == 0
    assert sorted(map(float, column(tmp_path, "optimizer.lr"))) == [0.1, 0.2, 0.3]


def test_a_grid_refuses_an_interval(tmp_path, capsys):
    assert search(tmp_path / "sweep", 2, "hydra/sweeper/sampler=grid", "optimizer.lr=interval(0.01,0.1)") == 2
    assert "the grid sampler needs a list" in capsys.readouterr().err


def test_a_misspelt_argument_of_the_sampler_is_refused(tmp_path, capsys):
    assert search(tmp_path, 1, "+hydra.sweeper.sampler.sead=3", "seed=1,2") == 2
    assert "hydra.sweeper.sampler.sead is not an argument" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hydra.sweeper.storage=sqlite:///a.db", "Drop hydra.sweeper.storage"),
        ("+hydra.sweeper.search_space.seed.type=int", "hydra.sweeper.search_space"),
        ("hydra.sweeper.n_jobs=0", "hydra.sweeper.n_jobs"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, capsys, setting, message):
    assert search(tmp_path / "sweep", 1, "hydra.sweeper.direction=minimize", setting, "seed=1,2") == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sampler", ["tpe", "motpe", "nsgaii", "cmaes", "random"])
def test_each_sampler_proposes_jobs(tmp_path, sampler):
    if sampler == "cmaes":
        pytest.importorskip("cmaes")
    chosen = ["hydra/sweeper=search", f"hydra/sweeper/sampler={sampler}", "hydra.sweeper.sampler.n_startup_trials=1"]
    assert search(tmp_path, 2, *chosen, "optimizer.lr=tag(log,interval(0.01,0.1))") == 0
    assert len(set(column(tmp_path, "optimizer.lr"))) == 2


@pytest.mark.parametrize("sweeper", [[], ["hydra/sweeper=search", "hydra.sweeper.n_trials=3"]])
def test_a_users_metric_ranks_the_lowest_first(tmp_path, monkeypatch, sweeper):
    studies, create = [], optuna.create_study
    monkeypatch.setattr(optuna, "create_study", lambda **keys: studies.append(create(**keys)) or studies[-1])
    assert sweep(tmp_path, *QUICK, *METRIC, "+metrics.miss.higher_is_better=false", *sweeper, "seed=range(3)") == 0
    scores = [summary(job)["val"]["miss"] for job in job_folders(tmp_path)]
    assert list(map(float, column(tmp_path, "val_miss"))) == pytest.approx(scores, abs=1e-4)
    ranked = [score for _, score in sorted(zip(column(tmp_path, "rank"), scores, strict=True))]
    assert ranked == sorted(scores)
    assert ranked[0] < ranked[-1]
    assert [study.best_value for study in studies] == ([min(scores)] if sweeper else [])


def test_a_metric_without_a_direction_cannot_rank(tmp_path, capsys):
    assert search(tmp_path / "sweep", 2, *METRIC, "seed=1,2") == 2
    assert "+metrics.miss.higher_is_better" in capsys.readouterr().err
