"""The recipes that scale a sweep, through the real plug-ins and real processes."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import pytest

import trainer
from tests.running import ROOT, environment, fit, identical, weights
from tests.strategies.probes import wait_until
from tests.strategies.processes import all_end
from tests.sweeps.tools import arguments, column, job_folders, resume, summary, sweep, tripwire
from trainer.config.composition import assemble_job
from trainer.host import usable_cores
from trainer.sweeps.workers import take_share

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


class Stuck(trainer.Callback):
    """Once there is a checkpoint, marks the run's folder and stays in that step, as long as the file `hold` exists."""

    def on_step_end(self, run):
        while run.step == 8 and Path("hold").exists():
            (run.folder / "stuck").touch()
            time.sleep(0.1)


@pytest.mark.slow
def test_workers_and_their_loaders_end_with_a_killed_sweep_which_then_resumes(folder):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    overrides = ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2", "seed=0,1,2", "train.threads=1"]
    overrides += ["loader=stock", "loader.num_workers=1", f"+callbacks.stuck._target_={__name__}.Stuck"]
    Path("hold").touch()
    with psutil.Popen([sys.executable, "-m", "trainer", *arguments(folder, *overrides)], env=environment()) as main:
        try:
            wait_until(lambda: len(list(folder.glob("*/stuck"))) == 2 or main.poll() is not None, 300)
            family = main.children(recursive=True)
            main.kill()
            all_end(family)
        finally:
            Path("hold").unlink()
    assert resume(folder) == 0
    assert column(folder, "status") == ["finished"] * 3
    assert ["Resuming after step 6" in log(run) for run in job_folders(folder)] == [True, True, False]


def gpu_taken(folder):
    take_share(folder, 2, 2)
    return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.slow
def test_each_worker_sees_its_own_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        jobs = [worker.submit(gpu_taken, tmp_path) for worker in (first, second)]
        assert {job.result() for job in jobs} == {"3", "5"}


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


@posix
@pytest.mark.slow
def test_slurm_is_asked_for_one_array_with_the_launchers_settings(folder, tmp_path, monkeypatch, capsys):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    for command in ("sbatch", "srun"):
        Path(command).write_text('#!/bin/sh\ncp "$1" asked\nexit 1\n')
        Path(command).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    settings = ["hydra.launcher.partition=gpu", "hydra.launcher.comment=${dataset.name}"]
    assert sweep(folder, "hydra/launcher=slurm", *settings, "seed=0,1,2") == 1
    assert "The launcher failed" in capsys.readouterr().err
    asked = {line.removeprefix("#SBATCH --") for line in Path("asked").read_text().splitlines()}
    assert {"array=0-2%3", "partition=gpu", "comment=shapes", "job-name=trainer", "time=240", "mem=32GB"} <= asked
    assert f"output={folder}/.submitit/%A_%a/%A_%a_0_log.out" in asked


class NoteEnvironment(trainer.Callback):
    def on_start(self, run):
        Path(f"noted-{run.config.seed}").write_text(f"{os.environ['SET']} {os.environ['COPIED']}")


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "seeds"), [("basic", "4,5"), pytest.param("submitit_local", "4", marks=posix)])
def test_jobs_get_their_variables_and_no_file_holds_one(folder, monkeypatch, launcher, seeds):
    secret = "s3cr3t".upper()  # a job copies this module, which must not hold it
    monkeypatch.setenv("COPIED", f"{secret}-token")
    overrides = [f"hydra/launcher={launcher}", f"+callbacks.note._target_={__name__}.NoteEnvironment", "train.epochs=1"]
    overrides += ["+hydra.job.env_set.SET=${hydra:job.num}-${seed}-${oc.env:COPIED}", "hydra.job.env_copy=[COPIED]"]
    assert sweep(folder, *overrides, f"seed={seeds}") == 0
    for number, seed in enumerate(seeds.split(",")):
        assert Path(f"noted-{seed}").read_text() == f"{number}-{seed}-{secret}-token {secret}-token"
    assert "SET" not in os.environ
    assert not [file for file in folder.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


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
