"""Writes that leave either the old file or the new one, whenever the process or the disk gives out."""

import os
import time
from contextlib import suppress
from pathlib import Path

from trainer.places import accessing

# On Windows a file cannot be replaced while a virus scanner, an indexer or a sync client has it open.
RETRY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4) if os.name == "nt" else ()


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Replace a file with new content, whole or not at all.

    The caller must be the only writer of `path`. That way a killed write leaves one stray file at most.
    """
    partial = path.with_name(f".{path.name}.partial")
    with accessing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)  # it could be a link
            with partial.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            move_into_place(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def move_into_place(draft: Path, final: Path) -> None:
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            draft.replace(final)
            return
        time.sleep(seconds)
    draft.replace(final)
