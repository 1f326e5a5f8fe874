import re
import signal
import sys
from typing import get_args

import pytest
import yaml

import trainer
from tests.running import ROOT, TINY, command
from tests.sweeps.tools import tripwire
from trainer.cli import main
from trainer.config import Config
from trainer.config.checking import field_types
from trainer.config.groups import list_options, open_loader


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    return lambda *overrides: main([*TINY, "output_dir=run", *overrides])


@pytest.mark.parametrize(
    ("argument", "status", "answer"),
    [
        ("--help", 0, "cifar10, cifar100"),
        ("loader.batchsize=1", 2, "loader.batch_size?"),
        ("model=lenett", 2, "lenet?"),
    ],
)
@pytest.mark.slow
def test_help_and_misspellings_are_answered_without_torch(tmp_path, argument, status, answer):
    result = command(argument, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "hydra" in imported
    assert "torch" not in imported
    assert result.returncode == status
    assert answer in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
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


def test_cfg_shows_the_first_job_of_a_sweep(capsys):
    assert main(["seed=1", "-m", "optimizer.lr=0.1,0.2", "--cfg", "job"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["optimizer"]["lr"]) == (1, 0.1)


def test_the_help_and_the_manual_name_every_task_option_and_key(capsys):
    assert main(["--help"]) == 0
    shown, manual = capsys.readouterr().out, (ROOT / "docs/reference/config.md").read_text(encoding="utf-8")
    tasks = get_args(field_types(Config)["task"])
    assert [task for task in tasks if f"\n  {task} " not in shown] == []
    with open_loader() as loader:
        options = [name for names in list_options(loader).values() for name in names]
    keys = [key for name, kind in field_types(Config).items() for key in field_types(kind) or [name]]
    names = {*tasks, *options, *keys} - {"name"}
    assert [name for name in names if not re.search(rf"[`.]{name}[`.]", manual)] == []


def test_a_run_finds_the_users_modules(train, tmp_path):
    (tmp_path / "beside_the_command.py").write_text("from trainer.models.lenet import LeNet as Net")
    assert train("model=custom", "model._target_=beside_the_command.Net", "seed=3") == 0
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text(encoding="utf-8"))["seed"] == 3


@pytest.mark.parametrize(
    ("overrides", "status", "shown"),
    [
        (["model._target_=nowhere.Net"], 2, "Error: model._target_=nowhere.Net: there is no module"),
        (["optimizer.lr=1e12"], 1, "Error: The training loss is nan"),
        (tripwire("flag", "SIGTERM"), 128 + signal.SIGTERM, "Stopped by SIGTERM at step 8"),
    ],
)
@pytest.mark.slow
def test_a_known_failure_is_one_message(train, capsys, overrides, status, shown):
    assert train(*overrides) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(shown)


def test_ctrl_c_outside_a_run_is_one_word(train, tmp_path, capsys):
    (tmp_path / "slow_to_import.py").write_text("raise KeyboardInterrupt")
    assert train("-m", "model._target_=slow_to_import.Net") == 130
    assert capsys.readouterr() == ("trainer 0.1.0: sweep. Loading PyTorch...\n", "Interrupted.\n")


@pytest.mark.slow
def test_the_first_line_comes_before_torch_is_imported(tmp_path):
    (tmp_path / "torch.py").write_text("print('torch is imported')\nraise SystemExit(7)")
    result = command("dataset=cifar10", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (7, "trainer 0.1.0: train. Loading PyTorch...\ntorch is imported\n")


@pytest.mark.slow
def test_a_run_ends_quietly(tmp_path):
    result = command(*TINY, "loader.num_workers=4", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_tracebacks_are_for_bugs_and_for_those_who_ask(train, capsys, monkeypatch):
    assert train(*tripwire("flag", "raise")) == 1
    assert "Traceback" in capsys.readouterr().err
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    assert main(["seed=-1"]) == 2
    assert "Traceback" in capsys.readouterr().err
