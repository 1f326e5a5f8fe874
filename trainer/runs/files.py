"""Writes that leave either the old file or the new one, whenever the process or the disk gives out."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """The caller must be the only writer of `path`. That way a killed write leaves one stray file at most."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
