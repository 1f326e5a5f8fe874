"""Tells the user's own runs from other people's, whose code is not run without trust=true.

Starting a run leaves a mark for each piece of code that it names in a folder of the user's, which a file from
elsewhere cannot bring along. A run that still lies where it was written is known without those marks, and so
are its copies.
"""

import hashlib
import json
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from trainer.config.harmless import Risk, is_defined_by_user, risks_in
from trainer.config.stored import read_summary
from trainer.config.tree import Tree
from trainer.errors import UserError

LONGEST_START_SECONDS = 60  # from writing config.yaml to the first event
NEWEST_EVENT_FILES = 3  # each one more is another guess for a forger


def remember(*contents: Any) -> None:
    """Mark these parts of a config, or the bytes of a file, as the user's own."""
    with suppress(OSError):  # without a home folder, runs are still known where they were written
        for content in contents:
            (mark := _mark_of(content)).parent.mkdir(0o700, parents=True, exist_ok=True)
            mark.touch()


def remember_config(tree: Tree) -> None:
    """Mark the code and the folder that an unresolved config names as the user's own."""
    remember(tree["working_dir"], *(risk.content for risk in risks_in(tree)))


def is_remembered(content: Any) -> bool:
    return os.path.exists(_mark_of(content))  # noqa: PTH110, as Path.exists raises on a folder that is closed to us


def is_own_file(file: Path) -> bool:
    """Tell whether a file in a run's folder was written by the user's own run, there or in the folder's original."""
    if is_written_here(file, file.parent):
        return True
    with suppress(OSError, KeyError, TypeError):
        original = Path(read_summary(file.parent)["run_dir"], file.name)
        return is_written_here(original, original.parent) and original.read_bytes() == file.read_bytes()
    return False


def is_written_here(file: Path, run: Path) -> bool:
    """Tell whether this user's `run` wrote the file, which has not been copied or changed since.

    The system stamps a file when it arrives or changes, and no archive can set that time. A run writes its config
    just before its first event, which holds the time too.
    """
    with suppress(OSError, struct.error):
        configured = _changed_at(run / "config.yaml")
        if _changed_at(file) > configured or (hasattr(os, "getuid") and file.stat().st_uid != os.getuid()):
            return False
        for events in sorted(run.glob("events.out.tfevents.*"))[-NEWEST_EVENT_FILES:]:
            with events.open("rb") as stream:
                (began,) = struct.unpack("<13xd", stream.read(21))  # a record's header, and its first field
            if 0 <= began - configured <= LONGEST_START_SECONDS:
                return True
    return False


def vouch_for(tree: Tree, stored: Tree, source: Path) -> None:
    """Refuse what `tree` takes over from the config that `source` stores, unless it is harmless or the user's own.

    A stranger's `working_dir` is dropped from `tree`, since a module there could stand in for a library.
    """
    if tree.get("trust") is True or is_own_file(source):
        return
    if tree.get("working_dir") == stored.get("working_dir") and not is_remembered(stored.get("working_dir")):
        tree["working_dir"] = None
    kept = {(risk.key, risk.name) for risk in risks_in(tree)}
    foreign = [
        risk
        for risk in risks_in(stored)
        if "${" in risk.name or (risk.key, risk.name) in kept
        if not is_remembered(risk.content) and not _is_users_code(risk, stored, source)
    ]
    refuse_foreign(foreign, source)


def refuse_foreign(names: Iterable[object], source: Path) -> None:
    if listed := ", ".join(map(str, names)):
        raise UserError(
            f"{source} is not known as your own, and opening it would run what it names: {listed}. "
            "If you made it, or trust whoever did, add trust=true."
        )


def _is_users_code(risk: Risk, stored: Tree, source: Path) -> bool:
    """Tell whether a risk is a module of the user's own, in a file that may name one.

    An exported file, or a run from before the marks, has none to show. It may name the user's own modules.
    """
    folder = source.parent if source.suffix in (".yaml", ".json") else source
    is_marked = (stored.get("record") or {}).get("is_marked")
    return not is_marked and risk.key.endswith("_target_") and is_defined_by_user(risk.name, folder)


def _mark_of(content: Any) -> Path:
    if not isinstance(content, bytes | memoryview):
        # A reference is escaped while its variable is unset.
        content = json.dumps(content, default=str).replace("\\\\${", "${").encode()
    return platformdirs.user_state_path("trainer", appauthor=False) / "own" / hashlib.sha256(content).hexdigest()


def _changed_at(file: Path) -> float:
    status = file.stat()
    return max(status.st_ctime, status.st_mtime)  # on Windows the first is the time of creation
