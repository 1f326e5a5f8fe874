"""The recipes that scale a sweep, through the real plug-ins and real processes."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from tests.running import ROOT, environment, fit, identical, weights
from tests.sweeps.tools import column, job_folders, resume, summary, sweep, tripwire
from trainer.config.composition import assemble_job
from trainer.host import usable_cores

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return tmp_path / "sweep"


def log(run):
    return (run / "train.log").read_text(encoding="utf-8")


@posix
@pytest.mark.slow
def test_parallel_jobs_share_the_cores_and_stop_with_a_checkpoint(folder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    swept = ["loader=stock", "loader.num_workers=1", *tripwire(tmp_path / "flag", "none", "stop_sweep")]
    assert sweep(folder, "hydra/launcher=parallel", "hydra.launcher.n_jobs=2", *swept) == 128 + signal.SIGTERM
    stopped = job_folders(folder)[1]
    assert (summary(stopped)["status"], summary(stopped)["steps"]) == ("interrupted", 8)
    assert summary(stopped)["hardware"]["cores"] == max(1, usable_cores() // 2)
    assert summary(stopped)["strategy"]["threads"] <= max(1, usable_cores() // 2)

    assert resume(folder, "hydra/launcher=basic") == 0
    assert "Resuming after step 8" in log(stopped)


@posix
@pytest.mark.slow
def test_a_worker_that_dies_does_not_end_the_sweep(folder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    swept = tripwire(tmp_path / "flag", "SIGKILL", "none", "none")
    assert sweep(folder, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", *swept) == 1
    statuses = column(folder, "status")
    assert statuses[0] == "failed"
    assert "finished" in statuses
    assert set(statuses) == {"failed", "finished"}
    assert "A worker died" in column(folder, "error")[0]


def test_each_worker_sees_its_own_gpu(tmp_path):
    script = (
        "import os, pathlib, sys; from trainer.sweeps.workers import take_share; "
        "take_share(pathlib.Path(sys.argv[1]), 2, 2); print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment(CUDA_VISIBLE_DEVICES="3,5")}
    workers = [subprocess.Popen([sys.executable, "-c", script, tmp_path], text=True, **pipes) for _ in range(2)]
    seen = {worker.stdout.readline().strip() for worker in workers}
    for worker in workers:
        worker.communicate("\n")
    assert seen == {"3", "5"}


@posix
@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_continues_from_the_step_it_had_reached(folder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    overrides = [*tripwire(tmp_path / "flag", "SIGUSR2"), "train.threads=1", "strategy=cpu"]
    assert sweep(folder, "hydra/launcher=submitit_local", *overrides) == 0
    (preempted,) = job_folders(folder)
    assert "Resuming after step 8" in log(preempted)
    fit("unbroken", *overrides)
    assert identical(weights("unbroken"), weights(preempted))


def test_the_slurm_recipe_allows_requeuing():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = assemble_job(["hydra/launcher=slurm", "hydra.launcher.partition=gpu"], None)[1]["launcher"]
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert launcher["partition"] == "gpu"
    assert launcher["max_num_timeout"] > 0


@pytest.mark.slow
def test_a_search_that_is_stopped_and_extended_tries_what_an_unbroken_one_does(folder, tmp_path):
    pytest.importorskip("optuna")
    search = ["hydra/sweeper=search", "hydra.sweeper.sampler.n_startup_trials=2", "train.monitor=loss"]
    search += ["optimizer.lr=tag(log,interval(0.001,0.3))", "model=lenet,mlp", *tripwire(tmp_path / "flag", "SIGINT")]
    assert sweep(folder, *search, "hydra.sweeper.n_trials=2") == 130
    assert resume(folder) == 0
    assert resume(folder, "hydra.sweeper.n_trials=4") == 0
    assert sweep("unbroken", *search, "hydra.sweeper.n_trials=4") == 0
    for name in ("optimizer.lr", "model", "val_loss"):
        assert column(folder, name) == column(tmp_path / "unbroken", name)
    assert len(set(column(folder, "optimizer.lr"))) == 4
    found = yaml.safe_load((folder / "optimization_results.yaml").read_text(encoding="utf-8"))
    assert found["best_value"] == min(map(float, column(folder, "val_loss")))


@pytest.mark.slow
def test_a_search_goes_on_after_failures_and_checks_its_ranges_first(folder, capsys):
    pytest.importorskip("optuna")
    assert sweep(folder, "hydra/sweeper=optuna", "optimizer.momentum=interval(0.5,1.5)") == 2
    assert "optimizer.momentum=1.5" in capsys.readouterr().err
    assert sweep(folder, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "optimizer.lr=interval(1e12,1e13)") == 1
    assert column(folder, "status") == ["failed"] * 3


@pytest.mark.slow
def test_two_jobs_on_two_ranks_leave_no_process(folder):
    before = set(psutil.Process().children(recursive=True))
    assert sweep(folder, "strategy=ddp", "strategy.devices=2", "train.epochs=1", "seed=0,1") == 0
    assert [len(summary(run)["strategy"]["devices"]) for run in job_folders(folder)] == [2, 2]
    assert set(psutil.Process().children(recursive=True)) <= before
