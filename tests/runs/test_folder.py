import errno
import os
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import pytest
from omegaconf import OmegaConf

from trainer.config import compose
from trainer.errors import UserError
from trainer.runs import folder as folders
from trainer.runs.files import write_atomically
from trainer.runs.folder import RunFolder, claim


def test_eight_runs_in_one_second_get_eight_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(folders, "datetime", Mock(now=lambda: datetime(2030, 1, 2, 3, 4, 5)))
    together = threading.Barrier(8, timeout=60)

    def start(number):
        together.wait()
        with claim(None, "a=b,猫/c", f"seed: {number}") as folder:
            together.wait()
            return folder

    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(start, range(8)))
    assert [folder.config.read_text() for folder in made] == [f"seed: {number}" for number in range(8)]
    names = {"2030-01-02_03-04-05_a-b-猫-c" + ending for ending in ("", *(f"_{number}" for number in range(2, 9)))}
    assert {path.name for path in (tmp_path / "outputs").iterdir()} == names


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "checkpoints/last.pt", "checkpoints/best.pt"])
def test_a_folder_that_holds_a_run_is_refused_and_kept(tmp_path, name):
    write_atomically(tmp_path / name, "earlier")
    with pytest.raises(UserError, match=r"already holds a run.*task=resume"), claim(tmp_path, "", "new"):
        pass
    assert (tmp_path / name).read_text() == "earlier"


def test_a_run_has_one_writer_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "LOCK_WAIT_SECONDS", 0)
    with claim(tmp_path / "run", "", "first") as folder:
        for second in (RunFolder(folder.path).locked(), claim(folder.path, "", "second")):
            with pytest.raises(UserError, match="Another process is writing"), second:
                pass
    with folder.locked():
        assert folder.config.read_text() == "first"


def test_a_run_that_never_started_leaves_only_what_was_there(tmp_path):
    (tmp_path / "train.log").write_text("the user's own")
    for path in (tmp_path / "new", tmp_path):
        with claim(path, "", "config") as folder:
            folder.withdraw()
    assert {path.name for path in tmp_path.iterdir()} - {".lock"} == {"train.log"}
    assert (tmp_path / "train.log").read_text() == "the user's own"


def test_room_is_kept_for_the_summary_until_the_disk_is_full(tmp_path, monkeypatch):
    def fsync(_descriptor):
        if (tmp_path / ".reserve").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with RunFolder(tmp_path).locked() as folder:
        folder.write_summary({"status": "interrupted"})
        assert (tmp_path / ".reserve").stat().st_size > 100_000
        monkeypatch.setattr(os, "fsync", fsync)
        folder.write_summary({"status": "failed", "steps": 1, "seconds": {}})
    assert folder.read_summary() == {"format_version": 1, "status": "failed", "steps": 1, "seconds": {}}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.skipif(os.name != "posix", reason="quotes for a POSIX shell")
@pytest.mark.parametrize("name", ["my run", "猫", "lr=0.1,wd=0", "it's $HOME; (1)", "[a]", "${seed}"])
@pytest.mark.slow
def test_the_resume_command_that_is_shown_opens_the_folder(tmp_path, name):
    with claim(tmp_path / name, "", OmegaConf.to_yaml(compose([]))) as folder:
        assert compose(shlex.split(folder.resume_command)[3:]).run == str(folder.path)


@pytest.mark.parametrize(("held_for", "content"), [(2, "new"), (3, "old")])
def test_a_file_that_a_scanner_holds_is_replaced_once_it_lets_go(tmp_path, monkeypatch, held_for, content):
    (file := tmp_path / "last.pt").write_text("old")
    refusals, replace = [PermissionError()] * held_for, Path.replace

    def replace_unless_held(*paths):
        if refusals:
            raise refusals.pop()
        return replace(*paths)

    monkeypatch.setattr(Path, "replace", replace_unless_held)
    monkeypatch.setattr("trainer.runs.files.RETRY_SECONDS", (0, 0))
    with pytest.raises(PermissionError) if content == "old" else nullcontext():
        write_atomically(file, "new")
    assert file.read_text() == content
