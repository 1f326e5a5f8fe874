"""A contender's process, seen from outside: asked, frozen with its children, woken and ended."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

PROJECT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 600
SPIN = """
import sys, threading
def spin():
    while True: pass
threading.Thread(target=spin, daemon=True).start()
sys.stdin.read()
"""


class Unavailable(Exception):
    """The contender is `missing`, or it `failed`."""

    def __init__(self, status: str, error: str) -> None:
        super().__init__(error)
        self.status = status


class Worker:
    def __init__(self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str]) -> None:
        self.log = log
        search_path = os.pathsep.join(filter(None, [str(PROJECT), os.environ.get("PYTHONPATH")]))
        with log.open("wb") as stderr:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                encoding="utf-8",
                env={**os.environ, **environment, "PYTHONPATH": search_path},
            )
        self.process = psutil.Process(self.popen.pid)
        self.children: list[psutil.Process] = []

    def send(self, **request: Any) -> None:
        assert self.popen.stdin
        # A process that has died is reported when its reply is read.
        with suppress(OSError):
            print(json.dumps(request), file=self.popen.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        """Wait for the reply, then freeze the process and its children."""
        assert self.popen.stdout
        watchdog = threading.Timer(TIMEOUT_SECONDS, self._kill)
        started = perf_counter()
        watchdog.start()
        try:
            line = self.popen.stdout.readline()
            _each(psutil.Process.suspend, [self.process] if line else [])
            _each(psutil.Process.suspend, self._find_children())
        finally:
            watchdog.cancel()
        if not line:
            timed_out = perf_counter() - started >= TIMEOUT_SECONDS
            cause = f"no answer in {TIMEOUT_SECONDS} s" if timed_out else f"exit status {self.popen.wait()}"
            last_words = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
            raise Unavailable("failed", ": ".join([cause, *last_words]))
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise Unavailable(reply["status"], reply["error"])
        return reply

    def ask(self, **request: Any) -> tuple[dict[str, Any], float]:
        """The reply, and for how long any of the processes could have worked on it."""
        self.send(**request)
        woken = perf_counter()
        _each(psutil.Process.resume, [*self.children, self.process])
        return self.receive(), perf_counter() - woken

    def memory(self) -> dict[str, int]:
        """Resident bytes of the main process: now, and at their peak where the system records it."""
        info = self.process.memory_info()
        peak = getattr(info, "peak_wset", info.rss)
        if psutil.LINUX:
            status = Path(f"/proc/{self.process.pid}/status").read_text(encoding="utf-8")
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
        return {"steady": info.rss, "peak": peak}

    def close(self) -> None:
        self._kill()
        with suppress(OSError), self.popen:
            pass

    def _kill(self) -> None:
        _each(psutil.Process.kill, [self.process, *self._find_children()])

    def _find_children(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            self.children = self.process.children(recursive=True)
        return self.children


@contextmanager
def busy_process() -> Iterator[None]:
    """It ends with this process too, however that ends."""
    with subprocess.Popen([sys.executable, "-c", SPIN], stdin=subprocess.PIPE):
        yield


def _each(action: Callable[[psutil.Process], None], processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)
