"""A sweep's folder: its stored state, and how far each job in it has come."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trainer.config.environment import with_references
from trainer.config.migration import refuse_later, upgrade_sweep
from trainer.config.stored import SWEEP_FILE
from trainer.errors import UserError
from trainer.runs.files import write_atomically
from trainer.runs.folder import OUTPUTS, RunFolder, fresh_folder
from trainer.sweeps.state import Job, Sweep

Status = Literal["pending", "running", "finished", "failed", "interrupted"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    error: str = ""
    is_mistake: bool = False  # the job failed on its config or its input
    summary: dict[str, Any] = field(default_factory=dict)  # of a finished job


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def results(self) -> Path:
        return self.path / "results.csv"

    @property
    def stop_request(self) -> Path:
        """Exists while the jobs in other processes are asked to save a checkpoint and stop."""
        return self.path / ".stop"

    @property
    def resume_command(self) -> str:
        return RunFolder(self.path).resume_command

    def run_of(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

    def read(self) -> Sweep:
        file = self.path / SWEEP_FILE
        try:
            stored = json.loads(file.read_text(encoding="utf-8"))
            refuse_later(stored["format_version"], file)
            return Sweep.model_validate(upgrade_sweep(stored))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{file} cannot be read: {error}\nEach job can still be continued alone: task=resume run=ITS_FOLDER"
            ) from error

    def write(self, sweep: Sweep) -> None:
        write_atomically(self.path / SWEEP_FILE, sweep.model_dump_json(indent=2) + "\n")

    def outcome(self, job: Job) -> Outcome:
        # The note is read first, because a job that finishes writes its summary and then removes the note.
        noted = Outcome("pending")
        with suppress(OSError, ValueError, TypeError):
            noted = Outcome(**json.loads(self._note(job).read_text(encoding="utf-8")))
        summary = self.run_of(job).read_summary()
        if summary.get("status") != "finished":
            return noted
        return Outcome("finished", self.run_of(job).lost_result(summary) or "", summary=summary)

    def note(self, job: Job, status: Status, error: str = "", *, is_mistake: bool = False) -> None:
        """Record what a summary cannot: that the job is running, or that it failed before it had a run."""
        if status == "finished":
            self._note(job).unlink(missing_ok=True)
        else:
            note = {"status": status, "error": with_references(error), "is_mistake": is_mistake}
            write_atomically(self._note(job), json.dumps(note))

    @contextmanager
    def locked(self) -> Iterator["SweepFolder"]:
        with RunFolder(self.path).locked():
            self.stop_request.unlink(missing_ok=True)
            yield self

    def _note(self, job: Job) -> Path:
        return self.path / ".status" / f"{job.number}.json"


@contextmanager
def claim(path: Path | None, label: str, sweep: Sweep, mode: int) -> Iterator[SweepFolder]:
    """Lock `path`, or a fresh folder named after the time and `label`, for a new sweep."""
    try:
        folder = SweepFolder(path or fresh_folder(OUTPUTS.absolute(), label, mode))
        folder.path.mkdir(mode, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"The sweep's folder {path or OUTPUTS.absolute()} cannot be made: {error.strerror}. "
            "Mend that, or name another with output_dir=PATH."
        ) from error
    _refuse_taken(folder, sweep)  # before locking writes anything
    RunFolder(folder.path).refuse_taken(())
    with folder.locked():
        _refuse_taken(folder, sweep)
        folder.write(sweep)
        yield folder


def _refuse_taken(folder: SweepFolder, sweep: Sweep) -> None:
    if (folder.path / SWEEP_FILE).exists():
        raise UserError(
            f"{folder.path} already holds a sweep. Choose another output_dir, or continue that sweep with: "
            f"{folder.resume_command}"
        )
    for run in (RunFolder(folder.path), *map(folder.run_of, sweep.jobs)):
        if run.holds_a_run():
            raise UserError(f"{run.path} already holds a run. Choose another output_dir.")
    for name in (folder.results.name, folder.stop_request.name, ".status"):
        if os.path.lexists(folder.path / name):
            raise UserError(f"The sweep would replace {folder.path / name}. Choose another output_dir.")
