"""The one folder that a run writes, and the lock that keeps a second process out of it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainer.errors import UserError
from trainer.runs.files import write_atomically

OUTPUTS = Path("outputs")
LOCK = ".lock"
SUMMARY_FORMAT_VERSION = 1
# Long enough for the processes of a run that was just killed to be gone.
LOCK_WAIT_SECONDS = 1.0
RESERVE_BYTES = 256 << 10


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.pt"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.pt"

    @property
    def result(self) -> Path:
        """The checkpoint with the weights that the run is judged by."""
        return self.best if self.best.exists() else self.last

    @property
    def given(self) -> Path:
        return self.path / "given.pt"

    @property
    def _reserve(self) -> Path:
        return self.path / ".reserve"

    @property
    def resume_command(self) -> str:
        words = ["python", "-m", "trainer", "task=resume", f"run={self.path}"]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def holds_a_run(self) -> bool:
        return self.config.exists() or self.summary.exists() or self.last.exists() or self.best.exists()

    def read_summary(self) -> dict[str, Any]:
        """Empty when the run has not written one, or it is not readable or lacks what every summary has."""
        with suppress(OSError, ValueError):
            summary = json.loads(self.summary.read_text(encoding="utf-8"))
            if isinstance(summary, dict) and summary.keys() >= {"status", "steps", "seconds"}:
                return summary
        return {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps({"format_version": SUMMARY_FORMAT_VERSION, **summary}, indent=2, allow_nan=False) + "\n"
        try:
            write_atomically(self.summary, text)
        except OSError:
            self._reserve.unlink(missing_ok=True)
            write_atomically(self.summary, text)

    @contextmanager
    def locked(self) -> Iterator["RunFolder"]:
        """The system releases the lock when the process ends, so a killed run never leaves a stale one."""
        lock = FileLock(self.path / LOCK)
        try:
            with _writing_to(self.path):
                lock.acquire(timeout=LOCK_WAIT_SECONDS)
            # Room for the summary that reports a full disk. Random, since a file system may compress zeros.
            with suppress(OSError):
                self._reserve.write_bytes(os.urandom(RESERVE_BYTES))
            yield self
        finally:
            if lock.is_locked:
                self._reserve.unlink(missing_ok=True)
                lock.release()

    def withdraw(self) -> None:
        """Remove what marks the folder as a run's, so that the corrected command can use it."""
        for file in (self.config, self.summary, self.given):
            file.unlink(missing_ok=True)


@contextmanager
def claim(path: Path | None, label: str, config_text: str) -> Iterator[RunFolder]:
    """Lock `path`, or a fresh folder named after the time and `label`, for a new run."""
    with _writing_to(path or OUTPUTS.absolute()):
        made = not (path and path.is_dir())
        folder = RunFolder(path or fresh_folder(OUTPUTS.absolute(), label))
        folder.path.mkdir(parents=True, exist_ok=True)
    try:
        with folder.locked():
            if folder.holds_a_run():
                raise UserError(
                    f"{folder.path} already holds a run. Choose another hydra.run.dir, or continue that run with: "
                    f"{folder.resume_command}"
                )
            with _writing_to(folder.path):
                write_atomically(folder.config, config_text)
            yield folder
    finally:
        with suppress(OSError):
            if made and {entry.name for entry in folder.path.iterdir()} <= {LOCK, folder.log.name}:
                shutil.rmtree(folder.path)


def fresh_folder(parent: Path, label: str) -> Path:
    """Making a folder is atomic, so runs that start in the same second each get their own."""
    parent.mkdir(parents=True, exist_ok=True)
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{re.sub(r'[^A-Za-z0-9_]+', '-', label)[:60]}"
    for attempt in count(1):
        path = parent / (name if attempt == 1 else f"{name}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise UserError(f"Another process is writing the run in {path}. Stop it, or wait until it ends.") from None
    except OSError as error:
        cause = "a file is in its way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        raise UserError(
            f"The output folder {path} cannot be written: {cause}. Mend that, or use another place: "
            "hydra.run.dir=PATH for a new run, or a copy of the folder to resume."
        ) from error
