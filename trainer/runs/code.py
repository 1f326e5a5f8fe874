"""What a run keeps of its code: the command, the versions, the commit, and a copy of the user's own modules."""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainer.config import Config, importing_from
from trainer.config.own_modules import own_sources, source_at
from trainer.config.trust import is_remembered, remember
from trainer.console import console
from trainer.errors import UserError
from trainer.runs.files import write_atomically

FOLDER, RECORD = "code", "code/record.json"
GIT_SECONDS = 5
_MODULE_PATH = re.compile(r"([\w-]+/)*[\w-]+\.py")


def read_record(run: Path) -> dict[str, Any]:
    """Return the record of a run's code, which is empty if the run has none."""
    file = run / RECORD
    if not file.exists():
        return {}
    try:
        record = json.loads(file.read_bytes())
        if all(_MODULE_PATH.fullmatch(path) for path, _ in record["files"].items()):
            return record
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(f"{file} is damaged. Restore it, or add code=current to use your modules as they are today.")


def start_record(run: Path, command: str | None, versions: dict[str, Any], modules: Iterable[str], place: str) -> None:
    """Begin a run's record. The commit is that of the repository around the folder `place`."""
    sources, command = own_sources(modules), command or read_record(run).get("command")  # it may have been resumed
    commit = _git(place, "rev-parse", "HEAD")
    changes = commit and _git(place, "status", "--porcelain", "--untracked-files=no")
    untracked = commit and sources and _git(place, "ls-files", "--others", "--", *sources)
    dirty = bool(changes or untracked) if commit else None
    _write(run, {"command": command, "versions": versions, "commit": commit, "dirty": dirty, "files": {}}, sources)


def update_record(run: Path, modules: Iterable[str]) -> None:
    """Add the modules that a run has imported since, and replace those that it was told to take as they are today."""
    if record := read_record(run):
        files = record["files"]
        sources = {path: text for path, text in own_sources(modules).items() if files.get(path) != _digest(text)}
        if record.get("commit") and sources.keys() & files:
            record["dirty"] = True
        if sources:
            _write(run, record, sources)


def refuse_changed_code(run: Path, config: Config) -> None:
    """Refuse a run whose modules, as this process imports them, are not those that it had."""
    if config.code == "stored" and (changed := _changed(run, or_missing=False)):
        raise UserError(
            f"{_since(changed, run)}, and may give other results. Put back the copy in {run / FOLDER}, or add "
            "code=current to use your modules as they are today."
        )


@contextmanager
def stored_code(run: Path, config: Config) -> Iterator[None]:
    """Have the run's copy of its modules imported, where today's differ and the copy is whole and trusted."""
    changed = _changed(run, or_missing=True) if config.code == "stored" else []
    sources = _copies(run) if changed else {}
    if not sources or not (config.trust or all(map(is_remembered, sources.values()))):
        yield
        return
    console.print(f"{_since(changed, run)}, so the run's copy is used. code=current takes today's.")
    imported, packages = set(sys.modules), {Path(path).parts[0].removesuffix(".py") for path in sources}
    # In a folder of their own, since somebody else's run may hold further files.
    with tempfile.TemporaryDirectory(prefix="trainer-code-") as folder, importing_from([folder]):
        for path, source in sources.items():
            write_atomically(Path(folder, path), source)
        try:
            yield
        finally:
            for name in sys.modules.keys() - imported:
                if name.partition(".")[0] in packages:
                    del sys.modules[name]


def _changed(run: Path, *, or_missing: bool) -> list[str]:
    changed = []
    for path, digest in read_record(run).get("files", {}).items():
        source = source_at(path)
        is_changed = or_missing if source is None else _digest(source) != digest
        if is_changed:
            changed.append(path)
    return changed


def _since(changed: list[str], run: Path) -> str:
    return f"{', '.join(changed)} {'has' if len(changed) == 1 else 'have'} changed since the run in {run}"


def _copies(run: Path) -> dict[str, bytes]:
    """Return the run's copies of its modules, or none if one is lost or edited."""
    digests = read_record(run)["files"]
    sources = {path: (run / FOLDER / path).read_bytes() for path in digests if (run / FOLDER / path).is_file()}
    return sources if {path: _digest(source) for path, source in sources.items()} == digests else {}


def _write(run: Path, record: dict[str, Any], sources: dict[str, bytes]) -> None:
    record["files"] |= {path: _digest(source) for path, source in sorted(sources.items())}
    files = {run / FOLDER / path: source for path, source in sources.items()}
    for file, content in (files | {run / RECORD: json.dumps(record, indent=2).encode()}).items():
        if not file.parent.resolve().is_relative_to(run.resolve()):
            raise UserError(f"{file.parent} leads out of the run's folder through a link. Remove the link.")
        write_atomically(file, content)
    remember(*sources.values())


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


def _git(place: str, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", place, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, timeout=GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):  # there is no git, or no repository
        return None
    return done.stdout.decode(errors="replace").strip()
