"""The two launchers, trainer's own and torchrun. In the last two tests the ranks are new interpreters."""

import csv
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from torch.distributed import run as torchrun

from tests.datasets.file_server import serving
from tests.datasets.published_files import gzipped, idx_files, md5, samples
from tests.running import TINY
from tests.strategies.probes import EVERYTHING, cue, journal
from tests.strategies.processes import Child, all_end, free_port, launch_forking, posix_only, resuming, run, training
from tests.strategies.results import assert_same_run, checkpoint, shown_steps, summary

pytestmark = posix_only
TWO_RANKS = ("strategy=ddp", "strategy.devices=2")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(2, training(folder, *EVERYTHING))
    return folder


@pytest.fixture
def paused(tmp_path):
    """A launcher whose rank 1 waits in step 6, two steps after a checkpoint, and all the processes below it."""
    (tmp_path / "temp").mkdir()
    variables = {**cue(tmp_path, "pause", 6, rank=1), "TMPDIR": str(tmp_path / "temp")}
    launcher = Child(launch_forking, training(tmp_path / "run", *EVERYTHING, *TWO_RANKS), **variables)
    launcher.reaches(tmp_path / "met")
    family = launcher.family()
    assert len(family) >= 4  # two ranks, each with a worker
    yield launcher
    all_end(family)
    assert "Traceback" not in launcher.output
    assert not list((tmp_path / "temp").glob("trainer-*"))


@pytest.mark.slow
def test_a_scheduler_signals_every_process_and_the_run_saves(tmp_path, paused, unbroken):
    for process in [*paused.family(), psutil.Process(paused.pid)]:
        process.send_signal(signal.SIGINT)
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(paused.pid).wait(0.3)  # time for the launcher to pass the signal on as well
    (tmp_path / "go").touch()
    assert paused.wait() == 130, paused.output
    assert paused.output.count("Stopped by SIGINT at step 6, with a checkpoint") == 1
    assert summary(tmp_path / "run")["status"] == "interrupted"
    run(2, resuming(tmp_path / "run"))
    assert_same_run(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_a_second_ctrl_c_ends_the_ranks_at_once(tmp_path, paused):
    paused.ctrl_c_twice()
    assert paused.wait() == 130
    assert (summary(tmp_path / "run")["status"], summary(tmp_path / "run")["steps"]) == ("interrupted", 4)


@pytest.mark.slow
def test_a_killed_rank_stops_the_others_and_is_named(tmp_path, paused):
    os.kill(journal(tmp_path, rank=1)[0]["pid"], signal.SIGKILL)
    assert paused.wait(60) == 1
    result = summary(tmp_path / "run")
    assert result["status"] == "failed"
    for text in (paused.output, result["error"], (tmp_path / "run" / "train.log").read_text(encoding="utf-8")):
        assert "Rank 1 died of signal 9" in text


@pytest.mark.slow
def test_a_killed_launcher_leaves_no_rank(tmp_path, paused, unbroken):
    family = paused.family()
    os.kill(paused.pid, signal.SIGKILL)
    assert paused.wait() == -9
    all_end(family)
    assert checkpoint(tmp_path / "run")["step"] == 4
    run(2, resuming(tmp_path / "run"))
    assert_same_run(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_a_bug_on_one_rank_is_shown_and_its_echo_on_the_other_is_not(tmp_path):
    arguments = training(tmp_path / "run", *EVERYTHING, *TWO_RANKS)
    launcher = Child(launch_forking, arguments, **cue(tmp_path, "bug", 2, rank=1))
    assert launcher.wait() == 1
    assert "Rank 1 failed" in launcher.output
    assert launcher.output.count("Traceback") == 1
    assert summary(tmp_path / "run")["error"].endswith("ZeroDivisionError: a bug in the model")


@pytest.mark.slow
def test_a_mistake_that_the_ranks_find_is_shown_once_and_leaves_no_folder(tmp_path):
    launcher = Child(launch_forking, training(tmp_path / "run", *TWO_RANKS, "model=custom", "model._target_=no.Net"))
    assert launcher.wait() == 2
    assert launcher.output.count("there is no module no") == 1
    assert not (tmp_path / "run").exists()


def sweep_and_count_children(arguments):
    return launch_forking(arguments) or len(psutil.Process().children(recursive=True))


@pytest.mark.slow
def test_a_sweep_of_two_ranks_makes_a_folder_a_job_and_downloads_once(tmp_path):
    with serving() as server:
        server.files = gzipped(idx_files(samples((28, 28, 1))))
        files = ",".join(f"{{name:{name},checksum:'md5:{md5(content)}'}}" for name, content in server.files.items())
        source = (f"dataset.sources.torchvision.url='{server.url}'", f"dataset.sources.torchvision.files=[{files}]")
        data = ("dataset=mnist", f"dataset.root={tmp_path / 'data'}", "dataset.sources.lecun=null", *source)
        jobs = ("-m", "seed=0,1", f"hydra.sweep.dir={tmp_path / 'sweep'}", "model=mlp", "train.epochs=1")
        sweep = Child(sweep_and_count_children, [*data, *jobs, *TWO_RANKS, "loader.path=batched"])
        assert sweep.wait() == 0, sweep.output
    assert sorted(path for path, _ in server.requests) == sorted(f"/{name}" for name in server.files)
    with (tmp_path / "sweep" / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["finished"] * 2
    folders = [file.parent for file in tmp_path.rglob("summary.json")]
    assert [summary(folder)["strategy"]["devices"] for folder in folders] == [["cpu", "cpu"]] * 2


def agent(folder, arguments):
    os.chdir(folder)
    sys.exit(torchrun.main(arguments))


@pytest.mark.slow
def test_two_torchrun_nodes_restart_a_killed_rank_and_reach_the_end(tmp_path, unbroken):
    meeting = ("--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    options = (*meeting, "--max-restarts=1", f"--log-dir={tmp_path / 'logs'}", "-m", "trainer", *TINY, *EVERYTHING)
    variables = cue(tmp_path, "SIGKILL", 10, rank=1)
    nodes = [Child(agent, tmp_path, [f"--node-rank={node}", *options], **variables) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [0, 0], [node.output for node in nodes]
    assert "Another rank has stopped" in nodes[0].output
    assert "Resuming after step 8" in nodes[0].output
    (folder,) = (tmp_path / "outputs").iterdir()
    assert_same_run(folder, unbroken)
    assert shown_steps(folder, "train/loss") == list(range(1, 13))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_no_rank_waits_on_its_standard_input(tmp_path, paused):
    inputs = {Path(f"/proc/{journal(tmp_path, rank)[0]['pid']}/fd/0").readlink() for rank in range(2)}
    (tmp_path / "go").touch()
    assert (inputs, paused.wait()) == ({Path(os.devnull)}, 0)
