"""The one folder that a run writes, and the lock that keeps a second process out of it."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainer.config import Config
from trainer.config.commands import command_line
from trainer.config.environment import with_references
from trainer.config.migration import upgrade_summary
from trainer.config.stored import read_summary
from trainer.errors import UserError
from trainer.places import FolderLost, accessing, watching
from trainer.runs.files import write_atomically

OUTPUTS = Path("outputs")
LOCK = ".lock"
SUMMARY_FORMAT_VERSION = 1
# Long enough for the processes of a run that was just killed to be gone.
LOCK_WAIT_SECONDS = 1.0
RESERVE_BYTES = 256 << 10
# Besides those that mark a run. A folder that has one of them from somebody else is refused.
OTHER_FILES = ("metrics.csv", "given.pt", "manifest.npz", "code", "trace.json")


@dataclass
class RunFolder:
    """The files of one run."""

    path: Path

    def __post_init__(self) -> None:
        path = self.path
        self.config = path / "config.yaml"
        self.log = path / "train.log"
        self.summary = path / "summary.json"
        self.last = path / "checkpoints" / "last.pt"
        self.best = path / "checkpoints" / "best.pt"
        self.given = path / "given.pt"
        self.manifest = path / "manifest.npz"
        self._reserve = path / ".reserve"

    @property
    def result(self) -> Path:
        """The checkpoint with the weights that the run is judged by."""
        return self.best if self.best.exists() else self.last

    @property
    def resume_command(self) -> str:
        return command_line("task=resume", f"run={self.path}")

    def holds_a_run(self) -> bool:
        return self.config.exists() or self.summary.exists() or self.last.exists() or self.best.exists()

    def lost_result(self, summary: dict[str, Any]) -> str | None:
        """Return a message if the weights that a finished run's summary describes are gone."""
        name = (summary.get("weights") or {}).get("file")
        if not name or (self.path / name).exists():
            return None
        return (
            f"{self.path / name} is missing, and the run's scores are those of its weights. Restore it from a copy, "
            f"or train again with: {command_line('task=train', f'run={self.path}')}"
        )

    def refuse_taken(self, names: Iterable[str]) -> None:
        """Refuse a folder in which somebody else's file has one of these names, or one that locking uses."""
        lock = self.path / LOCK
        was_locked = lock.is_file() and not lock.stat().st_size
        for name in names if was_locked else (*names, LOCK, self._reserve.name):
            if os.path.lexists(self.path / name):
                raise UserError(
                    f"{self.path / name} exists, and a run writes a file of that name. Choose another output_dir."
                )

    def read_summary(self) -> dict[str, Any]:
        return upgrade_summary(read_summary(self.path), self.path / "metrics.csv")

    def write_summary(self, summary: dict[str, Any]) -> None:
        # These must stay usable, and whoever reads the file knows them anyway.
        plain = {key: summary[key] for key in ("run_dir", "status", "classes") if key in summary}
        content = {"format_version": SUMMARY_FORMAT_VERSION, **with_references(summary), **plain}
        text = json.dumps(content, indent=2, allow_nan=False) + "\n"
        try:
            write_atomically(self.summary, text)
        except OSError:
            self._free_reserve()
            write_atomically(self.summary, text)

    @contextmanager
    def locked(self) -> Iterator["RunFolder"]:
        """Lock the folder for this process.

        The system releases the lock when the process ends, so a killed run never leaves a stale one.
        """
        lock = FileLock(self.path / LOCK)
        with ExitStack() as stack:
            with _writing_to(self.path):
                stack.enter_context(lock.acquire(timeout=LOCK_WAIT_SECONDS))
                stack.enter_context(watching(self.path))
                stack.callback(self._free_reserve)  # whether or not the config is still there
                stack.enter_context(self.watched())
            self._try_writing()
            # Room for the summary that reports a full disk. Random, since a file system may compress zeros.
            self._free_reserve()
            with suppress(OSError), self._reserve.open("xb") as reserve:
                reserve.write(os.urandom(RESERVE_BYTES))
            yield self

    def watched(self) -> AbstractContextManager[None]:
        """Watch that the folder stays in place.

        In here, nothing is written to the folder once it has been removed, moved, emptied or replaced.
        """
        return watching(self.path, self.config if self.config.exists() else None)

    def _try_writing(self) -> None:
        """Now, rather than after the first epoch."""
        with _writing_to(self.last.parent):
            if self.last.parent.exists():
                tempfile.TemporaryFile(dir=self.last.parent).close()
        if self.log.is_symlink():
            raise UserError(f"{self.log} is a link, and the run would write to the file behind it. Remove the link.")
        with _writing_to(self.log):
            if self.log.exists():
                self.log.open("ab").close()

    def _free_reserve(self) -> None:
        with suppress(OSError), accessing(self._reserve):
            self._reserve.unlink()

    def withdraw(self) -> None:
        """Remove what marks the folder as a run's, so that the corrected command can use it."""
        with accessing(self.path):
            for file in (self.config, self.summary, self.given, self.manifest):
                file.unlink(missing_ok=True)


@contextmanager
def claim(path: Path | None, label: str, config_text: str, mode: int = 0o777) -> Iterator[RunFolder]:
    """Lock `path`, or a fresh folder named after the time and `label`, for a new run."""
    with _writing_to(path or OUTPUTS.absolute()), accessing(path or OUTPUTS):
        made = not (path and path.is_dir())
        folder = RunFolder(path or fresh_folder(OUTPUTS.absolute(), label, mode))
        folder.path.mkdir(mode, parents=True, exist_ok=True)
    try:
        if not (folder.path / LOCK).exists():  # or its run may be under way, which locking says
            _refuse_run(folder)
        if not folder.holds_a_run():
            folder.refuse_taken(OTHER_FILES)
        with folder.locked():
            _refuse_run(folder)
            with _writing_to(folder.path):
                write_atomically(folder.config, config_text)
            with folder.watched():
                yield folder
    except FolderLost:
        made = False  # what is there now is somebody else's
        raise
    finally:
        with suppress(OSError):
            if made and {entry.name for entry in folder.path.iterdir()} <= {LOCK, folder.log.name}:
                shutil.rmtree(folder.path)


def _refuse_run(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise UserError(
            f"{folder.path} already holds a run. Choose another output_dir, or continue that run with: "
            f"{folder.resume_command}"
        )


def folder_mode(config: Config) -> int:
    """Return permissions that keep out whoever cannot reach the data, since a run's pictures show it."""
    mode = 0o777
    for place in filter(None, map(config.dataset.arguments.get, ("root", "file"))):
        with suppress(OSError):
            path = Path(str(place)).resolve(strict=True)
            for each in (path, *path.parents):
                bits = each.stat().st_mode
                if not bits & 0o005:
                    mode &= 0o770 if bits & 0o050 else 0o700
    return mode


def fresh_folder(parent: Path, label: str, mode: int = 0o777) -> Path:
    """Make a new folder that is named after the time and `label`.

    Making a folder is atomic, so runs that start in the same second each get their own.
    """
    parent.mkdir(parents=True, exist_ok=True)
    words = re.sub(r"\W+", "-", with_references(label))[:56]  # at four bytes each, they fit in a file name
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{words}"
    for attempt in count(1):
        path = parent / (name if attempt == 1 else f"{name}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir(mode)
            break
    return path


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except FolderLost:
        raise
    except Timeout:
        raise UserError(f"Another process is writing the run in {path}. Stop it, or wait until it ends.") from None
    except OSError as error:
        cause = "a file is in its way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        raise UserError(
            f"{path} cannot be written: {cause}. Mend that, or use another place: "
            "output_dir=PATH for a new run, or a copy of the folder to resume."
        ) from error
