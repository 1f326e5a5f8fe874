"""Notices that a folder which this process is filling has been removed, moved or replaced."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trainer.errors import RunError


class FolderLost(RunError, OSError):
    """An OSError too, so that writes which may fail quietly do."""

    def __str__(self) -> str:
        return (
            f"The folder {self.args[0]} was removed, moved, emptied or replaced during the run, which has stopped. "
            "If it was moved, task=resume run=NEW_PLACE continues from its last checkpoint."
        )


_watched: list[tuple[Path, Callable[[], bool]]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)  # a child may close the descriptors that they rely on


@contextmanager
def watching(folder: Path, landmark: Path | None = None) -> Iterator[None]:
    """Watch that a folder stays in place.

    In here, `accessing` a file in the folder fails unless that is still this folder, and still has `landmark`.
    """
    with ExitStack() as stack:
        # Open, it keeps its number even on a network drive. Windows lets nobody move a folder with an open lock file.
        opened = os.open(folder, os.O_RDONLY) if os.name == "posix" else None
        if opened is not None:
            stack.callback(os.close, opened)

        def is_same() -> bool:
            try:
                return opened is None or os.path.samestat(os.fstat(opened), folder.stat())
            except (FileNotFoundError, NotADirectoryError):
                return False

        entry = folder, lambda: is_same() and (landmark is None or landmark.exists())
        _watched.append(entry)
        stack.callback(_watched.remove, entry)
        try:
            yield
        except Exception as error:
            if isinstance(error, FolderLost) or is_same():
                raise
            raise FolderLost(folder) from error  # the cause of whatever else went wrong
        if not is_same():
            raise FolderLost(folder)


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    """Check that a file's folder is in place, and name the file in errors.

    An OSError raised in here names `path`, which those of a write or of a draft do not.
    """
    for folder, is_in_place in list(_watched):
        if path.is_relative_to(folder) and not is_in_place():
            raise FolderLost(folder)
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise
