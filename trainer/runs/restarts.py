"""Lets workers that torchrun has restarted find the folder that they were writing."""

import hashlib
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from trainer.runs.folder import RunFolder

# A script may train one config several times, and each time is a run of its own.
_runs_begun: Counter[str] = Counter()


class RestartNote:
    """The path of a run's folder, left in torchrun's own folder, which lasts as long as its agent does."""

    def __init__(self, config_text: str) -> None:
        name = hashlib.sha256(ascii((sys.argv, config_text)).encode()).hexdigest()
        _runs_begun[name] += 1
        # The variable names <the agent's folder>/<attempt>/<rank>/error.json.
        parents = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
        rank = os.environ.get("LOCAL_RANK")
        self._file = parents[2] / f"trainer-{name}-{_runs_begun[name]}-{rank}" if len(parents) > 3 else None

    def read(self) -> RunFolder | None:
        with suppress(FileNotFoundError):
            if self._file and (path := self._file.read_bytes()):
                return RunFolder(Path(os.fsdecode(path)))
        return None

    def write(self, folder: RunFolder) -> None:
        if self._file:
            self._file.write_bytes(os.fsencode(folder.path))
