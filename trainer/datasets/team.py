"""Ranks that read the same data at the same moment, and so can divide a pass over it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Team(NamedTuple):
    rank: int = 0
    ranks: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]


_current = ContextVar[Team]("team")


@contextmanager
def reading_together(team: Team) -> Iterator[None]:
    """Share the reading among a team, every rank of which must read the same data inside this block."""
    token = _current.set(team)
    try:
        yield
    finally:
        _current.reset(token)


def current_team() -> Team:
    return _current.get(Team())
