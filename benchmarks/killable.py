"""`python -m trainer` in a process of its own, followed through the files that it writes, and killed on cue."""

import multiprocessing
import os
import random
import runpy
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from trainer.runs.folder import RunFolder

STEPS = 40
POLL_SECONDS = 0.002
TIMEOUT_SECONDS = 600
# In their order. Training takes in the validations, and the closing test the last checkpoint before it.
PHASES = ("start-up", "caching", "training", "the test")
WRITING = "a checkpoint"
# The share of the kills that is aimed at each. By time alone, most would fall in the ranks' imports.
MOMENTS = {"start-up": 0.1, "caching": 0.15, "training": 0.45, WRITING: 0.15, "the test": 0.15}

if "forkserver" in multiprocessing.get_all_start_methods():
    PROCESSES = multiprocessing.get_context("forkserver")
    PROCESSES.set_forkserver_preload(["trainer.cli", "trainer.tasks.resume", "torchvision", __name__])
else:
    PROCESSES = multiprocessing.get_context("spawn")
# Starting a process reads the exit status of the others, which only one thread may do.
_STATUS = threading.Lock()


class Failed(Exception):
    """The run did not end as an unbroken one does."""


class Command:
    """`folder` gets the run, a cache of its own and the output. Leaving the context kills what still runs."""

    def __init__(self, folder: Path, overrides: Sequence[str]) -> None:
        self.folder, self.run = folder, folder / "run"
        folder.mkdir(exist_ok=True)
        self._earlier = set(self.run.glob("events.*"))
        self._began = time.time()
        self._process = PROCESSES.Process(target=_be_trainer, args=(folder, overrides))
        with _STATUS:
            self._process.start()

    @classmethod
    def start(cls, folder: Path, overrides: Sequence[str]) -> "Command":
        return cls(folder, [*overrides, f"output_dir={folder / 'run'}"])

    @classmethod
    def resume(cls, folder: Path) -> "Command":
        return cls(folder, ["task=resume", f"run={folder / 'run'}"])

    def __enter__(self) -> "Command":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill(self._family())

    def has_finished(self) -> bool:
        return RunFolder(self.run).read_summary().get("status") == "finished"

    def watch(self) -> dict[str, float]:
        """Let it run to its end. Return when each phase began, and lastly when the summary was written."""
        starts: dict[str, float] = {}
        while self._lives_for(POLL_SECONDS) and not self.has_finished():
            if phase := self._phase():
                starts.setdefault(phase, time.monotonic())
        starts["the end"] = time.monotonic()
        while self._lives_for(1):
            pass
        self._require_success()
        return starts

    def kill_at_random(self, seconds: Mapping[str, float], draws: random.Random) -> list[str]:
        """`seconds` has each phase's usual length. Return the moment that was hit, or none if it came too late."""
        weights = [share * (moment in seconds or moment == WRITING) for moment, share in MOMENTS.items()]
        (aim,) = draws.choices(list(MOMENTS), weights)
        phase = "training" if aim == WRITING else aim
        while self._phase() not in PHASES[PHASES.index(phase) :] and self._lives_for(POLL_SECONDS):
            pass
        self._lives_for(draws.random() * seconds.get(phase, 0))
        family = self._family()  # now, as finding them takes longer than writing a checkpoint
        while aim == WRITING and not self._is_writing() and self._lives_for(0):
            time.sleep(POLL_SECONDS / 20)
        if not self._lives_for(0):
            self._require_success()
        self._kill(family)
        if self.has_finished():
            return []
        return [WRITING if self._is_writing() else self._phase()]

    def _phase(self) -> str | None:
        """None until the folder holds a run."""
        if set(self.run.glob("events.*")) - self._earlier:
            with suppress(OSError):
                if f",{STEPS}," in (self.run / "metrics.csv").read_text(encoding="utf-8"):
                    return "the test"
            return "training"
        if not self._earlier and any(self.folder.glob("cache/trainer/*")):
            return "caching"
        return "start-up" if (self.run / "config.yaml").exists() else None

    def _is_writing(self) -> bool:
        """A draft that an earlier kill left does not count."""
        for draft in self.run.glob("checkpoints/.*.partial"):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime > self._began:
                    return True
        return False

    def _lives_for(self, seconds: float) -> bool:
        if time.time() > self._began + TIMEOUT_SECONDS:
            raise Failed(f"it did not end in {TIMEOUT_SECONDS} s")
        return not wait([self._process.sentinel], seconds)

    def _require_success(self) -> None:
        with _STATUS:
            self._process.join()
        if self._process.exitcode or not self.has_finished():
            raise Failed(f"it ended with exit status {self._process.exitcode}; see {self.folder / 'output.log'}")

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            if not wait([self._process.sentinel], 0):
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []

    def _kill(self, family: Sequence[psutil.Process]) -> None:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        with _STATUS:
            self._process.join()


def _be_trainer(folder: Path, overrides: Sequence[str]) -> None:
    with (folder / "output.log").open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    os.environ.update(XDG_CACHE_HOME=str(folder / "cache"), CUDA_VISIBLE_DEVICES="-1")
    tempfile.tempdir = str(folder)  # for what a killed run cannot clear away
    multiprocessing.set_start_method(None, force=True)
    sys.argv = ["trainer", *overrides]
    runpy.run_module("trainer", run_name="__main__")
