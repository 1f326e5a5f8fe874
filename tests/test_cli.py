import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import trainer
from trainer.cli import main
from trainer.config import import_target
from trainer.errors import Interrupted, RunError, UserError


@pytest.fixture
def set_task(monkeypatch):
    """Put a function in a task's place, to see what the command line hands over and makes of the outcome."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    return lambda name, run: monkeypatch.setitem(sys.modules, f"trainer.tasks.{name}", SimpleNamespace(run=run))


def raising(error):
    def run(config):
        raise error

    return run


def command(*arguments, cwd, python_flags=(), **variables):
    env = os.environ | {"PYTHONPATH": str(Path(trainer.__file__).parents[1])} | variables
    line = [sys.executable, *python_flags, "-m", "trainer", *arguments]
    return subprocess.run(line, cwd=cwd, env=env, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize(
    ("argument", "status", "answer"),
    [
        ("--help", 0, "cifar10, cifar100"),
        ("loader.batchsize=1", 2, "loader.batch_size?"),
        ("model=lenett", 2, "lenet?"),
    ],
)
def test_help_and_misspellings_are_answered_without_torch(tmp_path, argument, status, answer):
    result = command(argument, cwd=tmp_path, python_flags=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "hydra" in imported
    assert "torch" not in imported
    assert result.returncode == status
    assert answer in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


def test_a_terminal_that_lacks_the_letters(tmp_path):
    result = command("dataset.root=照片", "--cfg", "job", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert result.returncode == 0
    assert r"root: \u7167\u7247" in result.stdout


def test_flags_and_overrides_come_in_any_order(tmp_path, capsys):
    (tmp_path / "loader").mkdir()
    (tmp_path / "loader" / "small.yaml").write_text("batch_size: 2")
    assert main(["seed=4", "--cfg", "job", "loader=small", "--config-dir", str(tmp_path), "train.epochs=1"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["loader"]["batch_size"], shown["train"]["epochs"]) == (4, 2, 1)
    assert main(["--help", "--config-dir", str(tmp_path)]) == 0
    assert "default, small, stock" in capsys.readouterr().out


def test_cfg_shows_what_an_option_still_needs_but_not_a_wrong_value(capsys):
    assert main(["model=custom", "--cfg", "job"]) == 0
    assert "_target_: ???" in capsys.readouterr().out
    assert main(["loader.batch_size=0", "--cfg", "job"]) == 2


def test_version_and_a_misspelt_flag(capsys):
    assert main(["--version"]) == 0
    assert trainer.__version__ in capsys.readouterr().out
    assert main(["--config-dri", "conf"]) == 2
    assert "Did you mean --config-dir?" in capsys.readouterr().err


def test_the_task_gets_the_config_and_the_users_modules(set_task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beside_the_command.py").write_text("value = 7")
    seen = []
    set_task("train", lambda config: seen.extend([config.seed, import_target("beside_the_command.value", "model")]))
    assert main(["seed=3"]) == 0
    assert seen == [3, 7]


def test_multirun_hands_over_the_overrides_as_typed(set_task):
    seen = []
    set_task("sweep", lambda *arguments: seen.extend(arguments))
    assert main(["seed=1", "-m", "optimizer.lr=0.1,0.2"]) == 0
    assert seen == [["seed=1", "optimizer.lr=0.1,0.2"], None]


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (UserError("no such file"), 2, "Error: no such file\n"),
        (RunError("the loss is NaN"), 1, "Error: the loss is NaN\n"),
        (Interrupted("Stopped at step 3.", signal.SIGTERM), 143, "Stopped at step 3.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_a_known_failure_is_one_message(set_task, capsys, error, status, shown):
    set_task("train", raising(error))
    assert main([]) == status
    assert capsys.readouterr() == ("", shown)


def test_tracebacks_are_for_bugs_and_for_those_who_ask(set_task, capsys, monkeypatch):
    set_task("train", raising(KeyError("bug")))
    assert main([]) == 1
    assert "Traceback" in capsys.readouterr().err
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    assert main(["seed=-1"]) == 2
    assert "Traceback" in capsys.readouterr().err
