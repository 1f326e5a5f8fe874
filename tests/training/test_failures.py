import multiprocessing.connection
import os
import shutil
import signal
import time
from importlib.util import find_spec
from multiprocessing import reduction

import pytest
import torch

from tests.running import fit
from tests.strategies.probes import EVERYTHING, NET, Net, cue
from tests.strategies.processes import Child, all_end, posix_only, resuming, training
from tests.strategies.results import assert_same_run, checkpoint, summary
from trainer import cli, compose
from trainer.config import validate
from trainer.errors import RunError, UserError
from trainer.runs.folder import RunFolder
from trainer.training.failures import ACTIVITIES, explained


def assert_failed(folder, output, *advice):
    result = summary(folder)
    assert result["status"] == "failed"
    assert all(words in output and words in result["error"] for words in advice), output
    assert "Traceback" not in output, output


def test_out_of_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROBE", cue(tmp_path, "memory", 2)["PROBE"])
    assert cli.main(training(tmp_path / "run", *NET)) == 1
    assert_failed(tmp_path / "run", capsys.readouterr().err, "Out of memory", "loader.batch_size=16 train.accumulate=2")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB)"),
        MemoryError(),
    ],
)
def test_out_of_memory_in_other_words_and_with_no_batch_to_halve(error):
    with pytest.raises(RunError, match="a smaller model"), explained(validate(compose(["loader.batch_size=1"]))):
        raise error


def test_the_modules_that_choose_the_advice_exist():
    assert [name for owners in ACTIVITIES.values() for name in owners if not find_spec(name.rstrip("."))] == []


def with_file_limit(size, arguments):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return cli.main(arguments)


@posix_only
@pytest.mark.slow
def test_a_full_disk_keeps_the_previous_checkpoint(tmp_path):
    folder = tmp_path / "run"
    # Only a checkpoint, of 6 MB, meets the limit. At this rate the first epoch stays the best.
    fit(folder, "model=mlp", "optimizer.lr=1e-12", "strategy=cpu")
    spared = shutil.copytree(folder, tmp_path / "spared")
    child = Child(with_file_limit, 1 << 20, resuming(folder, "train.epochs=3"))
    assert child.wait() == 1, child.output
    assert_failed(folder, child.output, "The disk is full", "task=resume")
    assert (summary(folder)["steps"], checkpoint(folder)["step"]) == (18, 12)
    assert {file.name for file in (folder / "checkpoints").iterdir()} == {"last.pt", "best.pt"}
    assert cli.main(resuming(folder)) == cli.main(resuming(spared, "train.epochs=3")) == 0
    assert_same_run(folder, spared)


@posix_only
@pytest.mark.slow
def test_a_disk_that_fills_under_the_curves(tmp_path):
    long = (*NET, "loader.batch_size=2", "train.log_every=1")
    child = Child(with_file_limit, 12_000, training(tmp_path, *long))
    assert child.wait() == 1, child.output
    assert_failed(tmp_path, child.output, "The disk is full")


@posix_only
@pytest.mark.slow
def test_a_dead_worker(tmp_path):
    overrides = (*EVERYTHING, "loader.num_workers=2", "loader.start_method=fork")
    child = Child(cli.main, training(tmp_path / "run", *overrides), **cue(tmp_path, "pause", 2))
    child.reaches(tmp_path / "met")
    workers = child.family()
    workers[0].send_signal(signal.SIGKILL)
    (tmp_path / "go").touch()
    assert child.wait() == 1, child.output
    assert_failed(tmp_path / "run", child.output, "A loader worker died", "loader.num_workers")
    all_end(workers)


def with_the_sender_killed(arguments):
    def hang_up_and_die(connection, *_):
        connection.close()
        time.sleep(0.2)  # a killed process, too, loses its sockets before it counts as dead
        os.kill(os.getpid(), signal.SIGKILL)

    reduction.send_handle = hang_up_and_die
    return cli.main(arguments)


def with_the_receiver_interrupted(arguments):
    def hang_up_for_a_death(connection, _key):
        connection.close()
        time.sleep(0.2)  # for the sender to notice
        multiprocessing.active_children()[0].kill()
        time.sleep(60)  # until DataLoader's signal handler raises

    multiprocessing.connection.answer_challenge = hang_up_for_a_death
    return cli.main(arguments)


@posix_only
@pytest.mark.parametrize("run", [with_the_sender_killed, with_the_receiver_interrupted])
@pytest.mark.parametrize("loader", ["default", "stock"])
@pytest.mark.slow
def test_a_worker_that_dies_while_a_batch_is_handed_over(tmp_path, loader, run):
    overrides = (*EVERYTHING, f"loader={loader}", "loader.num_workers=2", "loader.start_method=fork")
    child = Child(run, training(tmp_path, *overrides))
    assert child.wait() == 1, child.output
    assert_failed(tmp_path, child.output, "A loader worker died", "loader.num_workers")


def test_a_bug_keeps_its_traceback(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROBE", cue(tmp_path, "bug", 2)["PROBE"])
    assert cli.main(training(tmp_path / "run", *NET)) == 1
    assert "probes.py" in capsys.readouterr().err
    assert (summary(tmp_path / "run")["status"], summary(tmp_path / "run")["steps"]) == ("failed", 1)


class Unrepeatable(Net):
    def forward(self, images):
        if self.training:
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.tensor([1.0, 2.0]))
        return super().forward(images)


def test_determinism_names_its_obstacle(tmp_path):
    model = ("model=custom", "model._target_=tests.training.test_failures.Unrepeatable")
    with pytest.raises(UserError, match="no repeatable form of put_"):
        fit(tmp_path, *model, "train.deterministic=true", "strategy=cpu")
    assert not torch.are_deterministic_algorithms_enabled()


def as_nobody_if_root(arguments):
    """Root may write anywhere. It steps down only once the code, which may be private to it, has been read."""
    lock = RunFolder.locked

    def locked(folder):
        if os.getuid() == 0:
            os.setuid(65534)
        return lock(folder)

    RunFolder.locked = locked
    return cli.main(arguments)


@posix_only
@pytest.mark.slow
def test_a_folder_that_cannot_be_written(tmp_path, capsys):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "run"):
        assert cli.main(training(path)) == 2
        assert f"{path} cannot be written: a file is in its way" in capsys.readouterr().err

    (tmp_path / "closed").mkdir(mode=0o555)
    child = Child(as_nobody_if_root, training(tmp_path / "closed"))
    assert child.wait() == 2, child.output
    assert "cannot be written: Permission denied" in child.output
    assert "Traceback" not in child.output
