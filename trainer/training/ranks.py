"""Starts a process for each DDP rank on this machine, and watches over them."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import psutil

from trainer.callbacks.summary import Record
from trainer.engine.state import load_last
from trainer.errors import Interrupted, RunError, TrainerError, UserError
from trainer.host import available_memory
from trainer.objectives import build_objective
from trainer.reporting.log import log, logging_to
from trainer.runs.files import write_atomically
from trainer.signals import Signals, interruption
from trainer.strategies.group import open_strategy
from trainer.training.failures import explained
from trainer.training.request import RunRequest
from trainer.training.session import Session

POLL_SECONDS = 0.05
# After one rank stops, the time that the others get to say why, or to write the summary.
GRACE_SECONDS = 10.0
RANK_BYTES = 300_000_000  # what importing torch takes, before any data

Rank = subprocess.Popen[bytes]
Stop = TrainerError | Interrupted


class RankResult(NamedTuple):
    value: dict[str, Any] | Stop
    started: bool = True
    at: float = 0.0


def run_in_ranks(request: RunRequest, signals: Signals) -> dict[str, Any]:
    try:
        with explained(request.config), tempfile.TemporaryDirectory(prefix="trainer-") as exchange:
            value, started, _ = _launch(request, signals, Path(exchange))
    except (RunError, Interrupted) as error:
        value, started = error, True
    if isinstance(value, dict):
        return value
    with suppress(OSError):
        if started or not isinstance(value, UserError):
            _record_stop(request, value)
        elif not request.resumes:
            request.folder.withdraw()
    raise value


def _launch(request: RunRequest, signals: Signals, exchange: Path) -> RankResult:
    try:
        (exchange / "request").write_bytes(cloudpickle.dumps(request))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        return RankResult(_unsendable(error), started=False)
    count, fitting = len(request.placement.devices), max(2, available_memory() // RANK_BYTES)
    if count > fitting:
        message = f"strategy.devices={count}: each rank is a process, and the free memory holds at most {fitting}."
        return RankResult(UserError(message), started=False)
    running: dict[int, Rank] = {}
    try:
        with signals.deferred():
            for rank in range(count):
                running[rank] = _start(rank, count, exchange)
            statuses = _watch(running, signals)
    finally:
        for process in running.values():
            _end(process)
    outcomes = [_outcome(rank, status, exchange, signals.received) for rank, status in statuses.items()]
    # One failure makes the other ranks fail in their next exchange, so the first one is the cause.
    return min(outcomes, key=lambda outcome: (isinstance(outcome.value, dict), outcome.at))


def _start(rank: int, ranks: int, exchange: Path) -> Rank:
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    # Gloo would listen on whatever the host name resolves to, if it resolves.
    names = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    loopback = {"GLOO_SOCKET_IFNAME": names[0]} if names else {}
    environment = {**loopback, **os.environ, **{key: str(value) for key, value in places.items()}}
    # Not multiprocessing, which would run the caller's script again in each rank.
    start = (
        "import sys; sys.path[:] = sys.argv[2:]; import trainer.host; trainer.host.collect_garbage_rarely(); "
        f"import {__name__} as ranks; ranks.serve(sys.argv[1])"
    )
    command = [sys.executable, "-c", start, str(exchange), *sys.path]
    # In a session of its own, a rank hears each Ctrl-C once: from this process.
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True)


def _watch(running: dict[int, Rank], signals: Signals) -> dict[int, int]:
    """Take ranks out of `running` as they exit, and return their exit statuses."""
    statuses: dict[int, int] = {}
    deadline, told = float("inf"), False
    while running and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        if signals.received and not told:
            told = True
            for process in running.values():
                assert process.stdin
                with suppress(OSError):
                    os.write(process.stdin.fileno(), bytes([signals.received]))
        for rank, process in list(running.items()):
            if (status := process.poll()) is not None:
                statuses[rank] = status
                _end(running.pop(rank))
        if any(statuses.values()):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    return statuses


def _end(process: Rank) -> None:
    _kill_with_workers(process.pid)
    process.communicate()


def _kill_with_workers(pid: int) -> None:
    with suppress(OSError, psutil.Error):
        if hasattr(os, "killpg"):
            os.killpg(pid, signal.SIGKILL)
        else:
            for member in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
                member.kill()


def _outcome(rank: int, status: int, exchange: Path, received: int) -> RankResult:
    if (file := exchange / f"outcome-{rank}").exists():
        return pickle.loads(file.read_bytes())
    if received and status in (-received, 128 + received):  # it was still importing
        return RankResult(interruption(received, "outside training"))
    cause = f"exited with status {status}" if status >= 0 else f"died of signal {-status} ({signal.strsignal(-status)})"
    return RankResult(
        RunError(
            f"Rank {rank} {cause}, so the others were stopped. The system kills a process when memory runs out; if "
            "that was it, lower strategy.devices or loader.num_workers. task=resume continues from the last checkpoint."
        )
    )


def _record_stop(request: RunRequest, stop: Stop) -> None:
    """Rank 0 may have died first, or have seen only that another rank was gone."""
    folder, summary = request.folder, request.folder.read_summary()
    if summary.get("status") == "finished" or summary.get("error") == str(stop):
        return
    summary = summary or Record(folder.path, build_objective(request.config.objective)).summary("failed")
    with suppress(UserError):
        if checkpoint := load_last(folder):
            summary["steps"] = max(summary["steps"], checkpoint["step"])
    status = "interrupted" if isinstance(stop, Interrupted) else "failed"
    folder.write_summary({**summary, "status": status, "error": str(stop)})
    with logging_to(folder.log):
        log.error(str(stop))


def _unsendable(error: Exception) -> UserError:
    return UserError(
        f"What was passed to fit cannot be sent to the ranks: {error}. Have it open files and connections only when "
        "it is used, or start your script with torchrun."
    )


def serve(exchange: str) -> NoReturn:
    """Be one rank."""
    rank, folder, session = int(os.environ["RANK"]), Path(exchange), None
    value: dict[str, Any] | Stop
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    try:
        with Signals().handled() as signals:
            threading.Thread(target=_follow_launcher, args=(_take_stdin(), signals, folder), daemon=True).start()
            try:
                request: RunRequest = pickle.loads((folder / "request").read_bytes())
            except (AttributeError, ImportError) as error:
                raise _unsendable(error) from error
            with (
                request.folder.watched(),
                open_strategy(request.config.strategy, request.placement, store_file=str(folder / "store")) as ddp,
            ):
                session = Session(request, ddp, signals)
                value = session.run()
    except (TrainerError, Interrupted) as error:
        value = error
    except BaseException:
        value = RunError(f"Rank {rank} failed, so the others were stopped.\n{traceback.format_exc().rstrip()}")
    outcome = RankResult(value, session is not None and session.started, time.time())
    write_atomically(folder / f"outcome-{rank}", pickle.dumps(outcome))
    os._exit(0 if isinstance(value, dict) else 1)  # a normal exit could wait for a rank that is gone


def _take_stdin() -> int:
    """Move the launcher's pipe away from standard input.

    The launcher's pipe, under another number. On Windows, a pending read of standard input blocks whatever else
    looks at it, as a library does when it is loaded and Python does when it starts a worker.
    """
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def _follow_launcher(pipe: int, signals: Signals, exchange: Path) -> None:
    """Signals come down a pipe, which works on every platform. When it closes the launcher is gone."""
    while number := os.read(pipe, 1):
        if not signals.received:  # a scheduler signals every process, and that is still one Ctrl-C
            signal.raise_signal(number[0])
    shutil.rmtree(exchange, ignore_errors=True)
    _kill_with_workers(os.getpid())
