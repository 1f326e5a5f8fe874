"""Failures that are shown as one plain message, and the exit status of each."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

MOST_LISTED = 10
# The state of a file or its disk, rather than a bug in whoever asked for it.
_FILE_FAULTS = (
    "EACCES",
    "EPERM",
    "EROFS",
    "EIO",
    "ESTALE",
    "ENOTCONN",
    "EBUSY",
    "EISDIR",
    "ENOTDIR",
    "EEXIST",
    "ENOSPC",
)


class TrainerError(Exception):
    """A failure whose message names the cause and the fix, so no traceback is needed."""

    exit_status = 1


class UserError(TrainerError):
    """A mistake in the config or the input."""

    exit_status = 2


class RunError(TrainerError):
    """A run that started and could not go on."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was written."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return self.args[0]


def file_failure(error: BaseException) -> RunError | None:
    """Return what to say when the system refuses a file. None for any other error."""
    if not (isinstance(error, OSError) and error.filename and errno.errorcode.get(error.errno or 0) in _FILE_FAULTS):
        return None
    return RunError(
        f"{error.filename} cannot be used: {error.strerror}. Check it, its folder and their disk. "
        "A run that had begun then continues from its last checkpoint with task=resume."
    )


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence to append that offers the valid name nearest to `name`; empty when none is near."""
    nearest = get_close_matches(name, list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def nearest_few(name: str, valid: Iterable[str]) -> str:
    """Return the valid names as a list for a message. Of many, it has only those most like `name`."""
    names = list(valid)
    if len(names) <= MOST_LISTED:
        return ", ".join(names)
    return f"{', '.join(get_close_matches(name, names, n=MOST_LISTED // 2, cutoff=0))} and more"
