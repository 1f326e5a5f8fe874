import json
import shlex
import shutil
import signal
import sys
from functools import wraps

import pytest
import yaml

from tests.running import fit, identical, scalars, weights
from tests.strategies import processes
from tests.sweeps.tools import arguments, column, job_folders, results, resume, summary, sweep, tripwire
from tests.training.photos import add_photos
from trainer.cli import main
from trainer.datasets.builtin import shapes

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def files(folder):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_jobs_are_single_runs_that_share_the_data_and_the_winner_can_be_repeated(tmp_path, capsys, monkeypatch):
    reads, load_shapes = [], shapes.load_shapes
    monkeypatch.setattr(
        shapes, "load_shapes", wraps(load_shapes)(lambda **keys: reads.append(keys) or load_shapes(**keys))
    )
    folder = tmp_path / "a, b 照"
    assert sweep(folder, "optimizer.lr=0.0001,0.03", "transform=cifar,none", "train.monitor=loss") == 0
    assert len(reads) == 1

    table, shown = results(folder), capsys.readouterr().out
    assert [row["folder"] for row in table[:2]] == ["0_lr-0.0001_transform-cifar", "1_lr-0.0001_transform-none"]
    for row, run in zip(table, job_folders(folder), strict=True):
        assert float(row["val_loss"]) == summary(run)["val"]["loss"]
        assert float(row["test_accuracy"]) == summary(run)["test"]["accuracy"]
    best = min(table, key=lambda row: float(row["val_loss"]))
    assert best["rank"] == "1"

    (repeat,) = (line for line in shown.splitlines() if line.startswith("Repeat"))
    assert main([*shlex.split(repeat)[4:], "output_dir=again"]) == 0
    assert identical(weights("again"), weights(folder / best["folder"]))
    assert (tmp_path / "again/config.yaml").read_bytes() == (folder / best["folder"] / "config.yaml").read_bytes()
    fit("alone", "optimizer.lr=0.03", "transform=none", "train.monitor=loss")
    assert identical(weights("alone"), weights(job_folders(folder)[-1]))


@pytest.mark.slow
def test_failures_are_reported_at_once_and_the_rest_go_on(tmp_path, capsys):
    folder = tmp_path / "sweep"
    assert sweep(folder, "optimizer.lr=0.01,1e12,1e13,0.02") == 1
    out, err = capsys.readouterr()
    assert column(folder, "status") == ["finished", "failed", "failed", "finished"]
    assert "diverged" in out.split("Job 1 ")[2].split("Job 2 ")[0]
    assert out.index("Job 2 (optimizer.lr=10000000000000.0) failed") < out.index("Job 3 ")
    closing = out[out.rindex("\nrank ") :]
    assert (closing.count(" finished "), closing.count(" failed ")) == (2, 2)
    assert "2 of 4 jobs did not finish" in err
    assert "Traceback" not in err


@pytest.mark.slow
def test_a_resume_tries_failed_jobs_again_with_what_may_change(tmp_path, capsys):
    folder = tmp_path / "sweep"
    assert sweep(folder, *tripwire(tmp_path / "flag", "raise", "none")) == 1
    assert "a bug of the user's" in results(folder)[0]["error"]
    for change in ("train.epochs=3", "optimizer.lr=0.3", "hydra.sweep.dir=x"):
        assert resume(folder, change) == 2
        assert f"cannot change {change.partition('=')[0]}" in capsys.readouterr().err
    assert resume(folder, "loader.num_workers=0") == 0
    first, second = job_folders(folder)
    assert identical(weights(first), weights(second))
    assert summary(first)["loader"]["workers"] == 0


@pytest.mark.slow
def test_no_job_begins_on_other_data_than_the_first_saw(tmp_path, capsys):
    folder, photos = tmp_path / "sweep", add_photos(tmp_path / "photos", range(20))
    data = ["dataset=folder", f"dataset.root={photos}", "transform.size=16", "model=mlp", "train.epochs=1"]
    assert main(["-m", *data, f"output_dir={folder}", "seed=0,1"]) == 0
    shutil.rmtree(second := job_folders(folder)[1])
    shutil.rmtree(folder / ".status")
    original = shutil.copytree(photos, tmp_path / "original")
    next(photos.rglob("*.png")).unlink()
    assert resume(folder) == 2 and not second.exists()
    assert "The data has changed since this sweep began" in capsys.readouterr().err
    assert resume(folder, f"dataset.root={original}") == 0


@processes.posix_only
@pytest.mark.slow
def test_a_killed_sweep_goes_on_from_a_moved_folder(tmp_path):
    swept = ["optimizer.lr=0.01,0.03", *tripwire(tmp_path / "flag", "none", "SIGKILL")]
    processes.run(1, arguments(tmp_path / "killed", *swept), -signal.SIGKILL)
    folder = (tmp_path / "killed").rename(tmp_path / "moved ${here}")
    assert column(folder, "status") == ["finished", "running", "pending", "pending"]
    finished = files(job_folders(folder)[0])

    assert resume(folder) == 0
    assert files(job_folders(folder)[0]) == finished
    assert "Resuming after step 6" in (job_folders(folder)[1] / "train.log").read_text(encoding="utf-8")
    assert sweep("unbroken", *swept) == 0
    for resumed, unbroken in zip(job_folders(folder), job_folders(tmp_path / "unbroken"), strict=True):
        assert identical(weights(resumed), weights(unbroken))
        assert scalars(resumed)["val/loss"] == scalars(unbroken)["val/loss"]
        assert scalars(resumed)["hparams/val_accuracy"] == [(12, pytest.approx(summary(resumed)["val"]["accuracy"]))]


@pytest.mark.slow
def test_ctrl_c_stops_the_whole_sweep_and_its_folder_is_kept_from_harm(tmp_path, capsys):
    folder = tmp_path / "sweep"
    swept = tripwire(tmp_path / "flag", "SIGINT", "none")
    assert sweep(folder, *swept) == 130
    assert f"Continue the sweep with: python -m trainer task=resume run={folder}" in capsys.readouterr().err
    assert column(folder, "status") == ["interrupted", "pending"]

    assert sweep(folder, *swept) == 2
    assert "already holds a sweep" in capsys.readouterr().err
    assert main(["task=evaluate", f"run={folder}"]) == 2
    assert "is a sweep" in capsys.readouterr().err
    state = folder / "sweep.json"
    stored = json.loads(state.read_text(encoding="utf-8"))
    for content, message in (
        (json.dumps(stored | {"format_version": 3}), "Upgrade trainer"),
        ("{", "cannot be read"),
        (json.dumps(stored | {"hydra": {"launcher": {}}}), "the launcher has no _target_"),
        (json.dumps(stored | {"jobs": [stored["jobs"][0] | {"overrides": []}]}), "job 0 lack loss.action"),
    ):
        state.write_text(content, encoding="utf-8")
        assert resume(folder) == 2
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_summary_that_lost_a_key_is_written_again_from_the_checkpoint(tmp_path):
    assert sweep(tmp_path / "sweep", "seed=0,1") == 0
    runs, accuracies = job_folders(tmp_path / "sweep"), column(tmp_path / "sweep", "val_accuracy")
    for run, lost in zip(runs, ("steps", "seconds"), strict=True):
        kept = {key: value for key, value in summary(run).items() if key != lost}
        (run / "summary.json").write_text(json.dumps(kept), encoding="utf-8")
    assert resume(tmp_path / "sweep") == 0
    assert [summary(run)["steps"] for run in runs] == [12, 12]
    assert column(tmp_path / "sweep", "val_accuracy") == accuracies


@pytest.mark.slow
def test_folds_from_an_experiments_file_are_averaged(tmp_path, capsys):
    experiment = {"hydra": {"sweeper": {"params": {"dataset.fold": "range(2)"}}}, "dataset": {"folds": 2}}
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/folds.yaml").write_text(f"# @package _global_\n{yaml.safe_dump(experiment)}")
    folder = tmp_path / "sweep"
    assert sweep(folder, "--config-dir", ".", "experiment=folds", "hydra.sweep.subdir=f${hydra.job.num}") == 0
    assert column(folder, "folder") == ["f0", "f1"]
    assert [summary(run)["val"]["samples"] for run in job_folders(folder)] == [100, 100]
    mean = sum(map(float, column(folder, "val_accuracy"))) / 2
    assert float(results(folder)[0]["val_accuracy_mean"]) == pytest.approx(mean)
    assert "standard deviation over dataset.fold" in capsys.readouterr().out


@pytest.mark.parametrize(("objective", "ranks"), [("monitor", {""}), ("throughput", {"1", "2"})])
@pytest.mark.slow
def test_without_validation_data_only_speed_can_rank(tmp_path, objective, ranks):
    overrides = ["dataset.val_fraction=0", "train.epochs=1", "loader.num_workers=0,1", f"sweep.objective={objective}"]
    assert sweep("", *overrides) == 0
    (folder,) = (tmp_path / "outputs").iterdir()
    assert set(column(folder, "rank")) == ranks


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loader.batch_size=8,0"], "In the job with loader.batch_size=0"),
        (["model=mlp,lenett"], "Did you mean lenet?"),
        (["model=mlp,lenet", "model.dropuot=0.1"], "model.dropuot is not a key"),
        (["optimizer.lr=0.1,-1"], "optimizer.lr=-1: must be at least 0"),
        (["model._target_=trainer.models.lenet.LeNet,nowhere.Net"], "there is no module nowhere"),
        (["transform.train.flip.p=0.5,2"], "transform.train.flip"),
        (["strategy=cpu", "strategy.devices=1,2"], "use strategy=ddp"),
        (["dataset.fold=4,5"], "below dataset.folds=5"),
        (["task=train,check"], "without -m"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "two jobs"),
        (["hydra.sweep.subdir=../out"], "not a folder inside"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_any_job_is_found_before_anything_is_written(tmp_path, capsys, overrides, message):
    assert sweep("sweep", *overrides) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("group", ["dataset", "transform", "model", "optimizer", "scheduler"])
@pytest.mark.slow
def test_the_check_before_a_sweep_passes_every_shipped_option(tmp_path, capsys, group):
    (tmp_path / "taken").touch()
    paths = ["dataset.root=here", "+dataset.file=here"]
    lines = [[f"{group}=glob(*,exclude=[custom,csv,arrays,torch])", paths[0]]]
    lines += [["dataset=csv,arrays", *paths]] if group == "dataset" else []
    for line in lines:
        assert main(["-m", *line, "hydra.sweep.dir=taken"]) == 2
        assert "cannot be made" in capsys.readouterr().err  # which is found only after all jobs have passed
