"""A run knows its code: an edit of the user's modules never changes a stored run in silence."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

import trainer
from tests.running import identical, weights
from trainer.cli import main
from trainer.errors import UserError

pytestmark = pytest.mark.slow

NET = """
from torch import nn
from .settings import SCALE

class Net(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3 * 32 * 32, num_classes)

    def forward(self, images):
        return SCALE * super().forward(images.flatten(1))
"""
SMALL = ["dataset.train_size=100", "dataset.test_size=40", "train.epochs=1", "scheduler=constant", "optimizer.lr=0.001"]
OWN = ["model=custom", "model._target_=lab.net.Net", *SMALL]


def forget():
    """As a new process would."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "unrelated")]:
        del sys.modules[name]


def run(*arguments):
    forget()
    return main(list(arguments))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "lab").mkdir()
    for name, text in {"lab/net.py": NET, "lab/settings.py": "SCALE = 1\n", "lab/keys.py": "KEY = 'k'\n"}.items():
        (tmp_path / name).write_text(text)
    yield tmp_path
    forget()


def edit(project):
    (project / "lab" / "settings.py").write_text("SCALE = -1\n")


def record(folder):
    return json.loads((folder / "code" / "record.json").read_text())


def loss_of(project, *overrides):
    assert run("task=evaluate", "run=run", "output=scores.json", "overwrite=true", *overrides) == 0
    return json.loads((project / "scores.json").read_text())["loss"]


def test_a_run_copies_the_modules_that_it_imported_and_no_other(project, monkeypatch):
    (project / "unrelated.py").write_text("")
    monkeypatch.syspath_prepend(project)
    __import__("unrelated")
    trainer.fit(trainer.compose([*OWN, "output_dir=run"]))
    kept = project / "run" / "code"
    names = {file.relative_to(kept).as_posix() for file in kept.rglob("*") if file.is_file()}
    assert names == {"record.json", "lab/net.py", "lab/settings.py"}
    assert (kept / "lab" / "net.py").read_text() == NET
    assert "model._target_=lab.net.Net" in record(project / "run")["command"]
    assert record(project / "run")["versions"]["trainer"] == trainer.__version__


def test_the_commit_is_recorded_with_whether_the_tree_was_dirty(project):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=True).stdout.strip()

    def state(name):
        assert run(*OWN, f"output_dir={name}") == 0
        return record(project / name)["commit"], record(project / name)["dirty"]

    git("init")
    git("add", "lab/net.py")
    git("commit", "-m", "One")
    assert state("untracked") == (git("rev-parse", "HEAD"), True)
    git("add", "lab")
    git("commit", "-m", "Two")
    assert state("clean") == (git("rev-parse", "HEAD"), False)
    edit(project)
    assert state("edited")[1] is True


def test_commands_use_the_stored_code_after_an_edit_or_a_loss(project, capsys):
    assert run(*OWN, "output_dir=run") == 0
    assert run(*OWN, "train.epochs=2", "output_dir=whole") == 0
    before = loss_of(project)
    edit(project)
    capsys.readouterr()
    assert loss_of(project) == before
    assert "lab/settings.py has changed" in capsys.readouterr().out
    assert loss_of(project, "code=current") != before
    shutil.rmtree(project / "lab")
    assert run("task=resume", "run=run", "train.epochs=2") == 0
    assert identical(weights(project / "run"), weights(project / "whole"))
    assert "lab.net" not in sys.modules


def test_a_resume_with_todays_code_records_it(project):
    assert run(*OWN, "output_dir=run") == 0
    edit(project)
    assert run("task=resume", "run=run", "train.epochs=2", "code=current") == 0
    assert (project / "run" / "code" / "lab" / "settings.py").read_text() == "SCALE = -1\n"


def test_python_is_stopped_by_the_name_of_the_changed_file(project):
    assert run(*OWN, "output_dir=run") == 0
    edit(project)
    trainer.load("run")  # this process still has what the run had
    forget()
    with pytest.raises(UserError, match=r"lab/settings\.py has changed.*code=current"):
        trainer.load("run")
    assert trainer.load("run", ["code=current"]).classes


def test_a_copy_that_is_not_the_users_own_is_not_run(project, capsys):
    assert run(*OWN, "output_dir=run") == 0
    theirs = b"SCALE = 1\nopen('ran', 'w').close()\n"
    (project / "run" / "code" / "lab" / "settings.py").write_bytes(theirs)
    changed = record(project / "run")
    changed["files"]["lab/settings.py"] = hashlib.sha256(theirs).hexdigest()
    (project / "run" / "code" / "record.json").write_text(json.dumps(changed))
    assert run("task=evaluate", "run=run") == 2
    assert "lab/settings.py has changed" in capsys.readouterr().err
    assert not (project / "ran").exists()
    assert run("task=evaluate", "run=run", "trust=true") == 0
    assert (project / "ran").exists()
