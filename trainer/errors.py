"""Failures that are shown as one plain message, and the exit status of each."""

from collections.abc import Iterable
from difflib import get_close_matches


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


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence to append that offers the valid name nearest to `name`; empty when none is near."""
    nearest = get_close_matches(name, list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
