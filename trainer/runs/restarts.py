"""Lets workers that torchrun has restarted find the folder that they were writing."""

import os
import socket
import uuid
from contextlib import suppress
from pathlib import Path

from trainer.runs.files import write_atomically
from trainer.runs.folder import OUTPUTS, RunFolder


def launcher_name() -> str:
    """The same for every worker that one torchrun agent starts, and for no other."""
    # Each agent makes one temporary folder, and puts <attempt>/<rank>/error.json in it.
    parents = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
    return f"{socket.gethostname()}:{parents[2].name}" if len(parents) > 3 else uuid.uuid4().hex


def note_launchers(folder: RunFolder, launchers: set[str]) -> None:
    write_atomically(folder.launchers, "\n".join(sorted(launchers)))


def folder_to_continue(path: Path | None, launchers: set[str], config_text: str) -> RunFolder | None:
    """The run of this config, at `path` or else under outputs/, that one of `launchers` began."""
    for candidate in [path] if path else sorted(OUTPUTS.absolute().glob("*"), reverse=True):
        folder = RunFolder(candidate)
        with suppress(OSError):
            noted = folder.launchers.read_text(encoding="utf-8").splitlines()
            if launchers.intersection(noted) and folder.config.read_text(encoding="utf-8") == config_text:
                return folder
    return None
