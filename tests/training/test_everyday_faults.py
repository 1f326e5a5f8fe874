"""A closed pipe, odd names, a folder that is locked or taken away, and a stopped task."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from rich.cells import cell_len

import trainer
from tests.loading.making import write_photos
from tests.running import TINY, environment, fit
from tests.strategies.probes import NET, Net, cue
from tests.strategies.processes import Child, launch_forking, posix_only, resuming, training
from tests.strategies.results import summary
from trainer import cli
from trainer.errors import RunError
from trainer.inference import output_file
from trainer.reporting.text import table

ITSELF = "tests.training.test_everyday_faults"
DDP = ("strategy=ddp", "strategy.devices=2")


class Chatty(trainer.Callback):
    def on_step_end(self, run):
        print("step", run.step, flush=True)
        print("step", run.step, file=sys.stderr)


CHATTY = f"+callbacks.chatty._target_={ITSELF}.Chatty"


def into_a_closed_pipe(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in (1, 2):
        os.dup2(writer, descriptor)
    sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", closefd=False) for descriptor in (1, 2))
    return launch_forking(arguments)


@posix_only
@pytest.mark.parametrize("strategy", [(), DDP])
@pytest.mark.slow
def test_a_closed_pipe_ends_no_task(tmp_path, strategy):
    run = tmp_path / "run"
    assert Child(into_a_closed_pipe, training(run, CHATTY, *strategy)).wait() == 0
    assert summary(run)["status"] == "finished"
    assert all(words in (run / "train.log").read_text(encoding="utf-8") for words in ("Epoch 1/2", "Verdict"))
    assert Child(into_a_closed_pipe, ["task=evaluate", f"run={run}", f"output={tmp_path / 'a.csv'}"]).wait() == 0
    assert (tmp_path / "a.csv").exists()


@posix_only
@pytest.mark.slow
def test_a_closed_pipe_changes_no_exit_status(tmp_path):
    assert Child(into_a_closed_pipe, ["-m", *TINY, "seed=1,2", f"hydra.sweep.dir={tmp_path}"]).wait() == 0
    assert [summary(file.parent)["status"] for file in tmp_path.glob("*/summary.json")] == ["finished"] * 2
    for arguments, status in (("--help", 0), ("sed=1", 2)):
        reader, writer = os.pipe()
        os.close(reader)
        command = [sys.executable, "-m", "trainer", arguments]
        assert subprocess.call(command, stdout=writer, stderr=writer, env=environment()) == status
        os.close(writer)


@posix_only
@pytest.mark.slow
def test_control_characters_are_shown_and_not_obeyed(tmp_path, capsys):
    name, shown = "\x1b[2Jcat\x07\r\x9b\u202e", r"\x1b[2Jcat\x07\r\x9b\u202e"
    data, run = write_photos(tmp_path / "data", [(32, 32)] * 8), tmp_path / name
    (tmp_path / "data" / "a").rename(tmp_path / "data" / name)
    train = [*data, "transform=normalize", "model=lenet", "train.epochs=1", f"output_dir={run}"]
    evaluate = ["task=evaluate", f"run={run}", f"output={tmp_path / 'a.csv'}"]
    for arguments, status in ((train, 0), (train, 2), ([*data, "task=check"], 0), (evaluate, 0)):
        assert cli.main(arguments) == status
        printed = "".join(capsys.readouterr())
        assert shown in printed and printed.replace("\n", "").isprintable()
    assert (run / "train.log").read_text(encoding="utf-8").replace("\n", "").isprintable()
    assert name in summary(run)["classes"]
    assert name.encode() in (tmp_path / "a.csv").read_bytes()


def test_a_table_keeps_its_columns_whatever_its_cells_hold():
    lines = table([["a\x1b[31m", "1"], ["b\n\tc", "2"], ["猫", "3"]]).split("\n")
    assert len(lines) == 3 and len(set(map(cell_len, lines))) == 1 and all(map(str.isprintable, lines))


class Masked(Net):
    def __init__(self, num_classes, spoils=None):
        super().__init__(num_classes)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("tally", torch.zeros(2))
        self.spoils = spoils or {}

    def forward(self, images):
        for name, value in self.spoils.items() if self.training else ():
            setattr(self, name, torch.full((2,), float(value)))
        return super().forward(images)


@pytest.mark.slow
def test_a_buffer_diverges_unless_it_was_infinite_from_the_start(tmp_path):
    model = ("model=custom", f"model._target_={ITSELF}.Masked")
    assert fit(tmp_path / "sound", *model)["status"] == "finished"
    for number, spoils in enumerate(["tally:inf", "tally:nan", "mask:nan"]):
        with pytest.raises(RunError, match="NaN or infinite"):
            fit(tmp_path / str(number), *model, f"+model.spoils={{{spoils}}}")
        assert not (tmp_path / str(number) / "checkpoints").exists()


def run_out_of_memory(*_, **__):
    return np.empty(2**60, np.uint8)


class Vast(Net):
    def __init__(self, num_classes):
        run_out_of_memory()


@pytest.mark.parametrize(
    ("where", "overrides", "advice"),
    [
        ("trainer.datasets.builtin.shapes._paint", [], "reading the data.*\n.*fewer or smaller images"),
        ("trainer.loading.buffers.BufferPool.take", [], "preparing batches.*\n.*num_workers.*batch_size=16"),
        (None, ["model=custom", f"model._target_={ITSELF}.Vast"], "building.*\nChoose a smaller model"),
        ("trainer.engine.evaluation.Evaluator.evaluate", [], "running the model.*\n.*batch_size=16"),
    ],
)
@pytest.mark.slow
def test_the_advice_fits_what_ran_out_of_memory(tmp_path, monkeypatch, where, overrides, advice):
    if where:
        monkeypatch.setattr(where, run_out_of_memory)
    with pytest.raises(RunError, match=f"Out of memory while {advice}") as caught:
        fit(tmp_path, *overrides)
    assert ("batch_size" in str(caught.value)) == ("batch_size" in advice)


def test_a_taken_folder_is_refused_in_the_words_that_were_typed(tmp_path, capsys):
    (tmp_path / "config.yaml").touch()
    for path in (tmp_path, tmp_path / "config.yaml"):
        assert cli.main([*TINY, f"output_dir={path}"]) == 2
        message = capsys.readouterr().err
        assert "output_dir" in message and "hydra" not in message


class Locking(trainer.Callback):
    def __init__(self, pattern):
        self.pattern = pattern

    def on_epoch_start(self, run):
        for path in [run.folder, *run.folder.glob("*")] if run.epoch == 2 else ():
            if path.match(self.pattern):
                path.chmod(0o555)


def as_an_ordinary_user(arguments):
    """Root may write anywhere. It steps down once a first run has read the code, which may be private to it."""
    with tempfile.TemporaryDirectory() as folder:
        fit(Path(folder, "first"), CHATTY)
    if os.getuid() == 0:
        os.setuid(65534)
    print("As an ordinary user:")
    return cli.main(arguments)


@pytest.fixture
def open_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@posix_only
@pytest.mark.parametrize("pattern", ["checkpoints", "run", "events.*"])
@pytest.mark.slow
def test_a_file_of_the_run_that_becomes_read_only(open_folder, pattern):
    locking = f"+callbacks.lock={{_target_:{ITSELF}.Locking,pattern:{pattern}}}"
    child = Child(as_an_ordinary_user, training(open_folder / "run", locking))
    assert child.wait() == 1, child.output
    assert f"Error: {open_folder / 'run'}" in child.output and "cannot be used: Permission denied" in child.output
    assert "Traceback" not in child.output + (open_folder / "run" / "train.log").read_text(encoding="utf-8")


@posix_only
@pytest.mark.parametrize("name", ["checkpoints", "train.log"])
@pytest.mark.slow
def test_a_read_only_file_is_refused_before_the_first_step(open_folder, name):
    fit(run := open_folder / "run")
    for path in [run, *run.rglob("*")]:
        path.chmod(0o555 if path.name == name else 0o777)
    child = Child(as_an_ordinary_user, resuming(run, "train.epochs=3"))
    assert child.wait() == 2, child.output
    assert f"{run / name} cannot be written: Permission denied" in child.output
    assert "Epoch 3" not in child.output and summary(run)["status"] == "finished"


def take_away(folder, how):
    if how == "emptied":
        for path in folder.glob("[!.]*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif how == "removed":
        shutil.rmtree(folder)
    else:
        moved = folder.rename(folder.with_name("moved"))
        if how == "replaced":
            shutil.copytree(moved, folder)
    return contents(folder)


def contents(folder):
    return folder.exists() and {path: path.is_file() and path.read_bytes() for path in folder.rglob("[!.]*")}


@posix_only
@pytest.mark.parametrize(
    ("how", "extra"),
    [
        *((how, ()) for how in ("removed", "moved", "replaced", "emptied")),
        ("replaced", DDP),
        ("removed", ("-m", "seed=1,2")),
    ],
)
@pytest.mark.slow
def test_a_folder_that_is_taken_away_ends_the_run(tmp_path, how, extra):
    run = tmp_path / "run"
    child = Child(launch_forking, training(run, *NET, *extra), **cue(tmp_path, "pause", 8))
    child.reaches(tmp_path / "met")
    left = take_away(run, how)
    (tmp_path / "go").touch()
    assert child.wait() == 1, child.output
    assert f"Error: The folder {run} was removed" in child.output and "Traceback" not in child.output
    assert contents(run) == left
    if how == "moved":
        assert cli.main(resuming(tmp_path / "moved")) == 0


def stopped_while_writing(number, arguments):
    output_file.move_into_place = lambda *_: os.kill(os.getpid(), number)
    return cli.main(arguments)


@posix_only
@pytest.mark.parametrize("task", ["predict", "evaluate", "export"])
@pytest.mark.slow
def test_a_stopped_task_leaves_nothing_behind(tmp_path, task):
    fit(tmp_path / "run")
    write_photos(tmp_path / "new", [(32, 32)] * 2)
    output = tmp_path / "out" / ("a.safetensors" if task == "export" else "a.csv")
    arguments = [f"task={task}", f"run={tmp_path / 'run'}", f"output={output}"]
    arguments += [f"input={tmp_path / 'new'}"] * (task == "predict")
    for number in (signal.SIGTERM, signal.SIGINT):
        child = Child(stopped_while_writing, number, arguments)
        assert child.wait() == 128 + number, child.output
        assert not list(output.parent.iterdir())
    assert Child(stopped_while_writing, signal.SIGKILL, arguments).wait() == -signal.SIGKILL
    assert list(output.parent.iterdir())
    assert cli.main(arguments) == 0
    assert list(output.parent.iterdir()) == [output]


def test_the_draft_of_a_living_writer_and_a_users_own_folder_are_kept(tmp_path):
    (tmp_path / ".partial-mine").mkdir()
    with output_file.writing(tmp_path / "a", overwrite=False) as first:
        first.touch()
        with output_file.writing(tmp_path / "b", overwrite=False) as second:
            second.touch()
    assert {path.name for path in tmp_path.iterdir()} == {"a", "b", ".partial-mine"}
