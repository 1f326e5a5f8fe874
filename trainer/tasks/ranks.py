"""Starts a process for each DDP rank on this machine, and watches over them."""

import os
import pickle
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

import psutil

from trainer.errors import Interrupted, RunError, TrainerError
from trainer.reporting.summary import Record
from trainer.runs.files import write_atomically
from trainer.signals import Signals, interruption
from trainer.strategies.group import open_strategy
from trainer.tasks.session import Job, Session

POLL_SECONDS = 0.05
# After one rank fails, the time that the others get to say why, or to write the summary.
GRACE_SECONDS = 5.0


class Outcome(NamedTuple):
    at: float
    value: dict[str, Any] | TrainerError | Interrupted


def run_in_ranks(job: Job, signals: Signals) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="trainer-") as scratch:
        exchange = Path(scratch)
        (exchange / "job").write_bytes(pickle.dumps(job))
        ranks: list[subprocess.Popen[bytes]] = []
        try:
            with signals.deferred():
                for rank in range(len(job.placement.devices)):
                    ranks.append(_start(rank, len(job.placement.devices), exchange))
                _watch(ranks, signals)
            ended = {rank: each.returncode for rank, each in enumerate(ranks) if each.returncode is not None}
        finally:
            for process in ranks:
                _end(process)
        result = _result(ended, exchange, signals.received)
    if isinstance(result, dict):
        return result
    if isinstance(result, RunError):
        with suppress(OSError):
            summary = job.folder.read_summary() or Record(job.folder.path).summary("failed")
            job.folder.write_summary({**summary, "status": "failed", "error": str(result)})
    raise result


def _start(rank: int, ranks: int, exchange: Path) -> subprocess.Popen[bytes]:
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    # Gloo would listen on whatever the host name resolves to, if it resolves.
    names = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    loopback = {"GLOO_SOCKET_IFNAME": names[0]} if names else {}
    environment = {**loopback, **os.environ, **{key: str(value) for key, value in places.items()}}
    start = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as ranks; ranks.serve(sys.argv[1])"
    # In a session of its own, a rank hears each Ctrl-C once: from this process.
    command = [sys.executable, "-c", start, str(exchange), *sys.path]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True)


def _watch(ranks: list[subprocess.Popen[bytes]], signals: Signals) -> None:
    deadline, told = float("inf"), False
    while None in (statuses := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        if signals.received and not told:
            told = True
            for rank in ranks:
                assert rank.stdin
                with suppress(OSError):
                    os.write(rank.stdin.fileno(), bytes([signals.received]))
        time.sleep(POLL_SECONDS)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End the rank and its loader workers, which outlive it when it is killed."""
    with suppress(OSError, psutil.Error):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            for member in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
                member.kill()
    process.communicate()


def _result(ended: dict[int, int], exchange: Path, received: int) -> dict[str, Any] | TrainerError | Interrupted:
    """One failure makes the other ranks fail in their next exchange, so the first one is the cause."""
    outcomes: dict[int, Outcome] = {
        rank: pickle.loads(file.read_bytes()) for rank in ended if (file := exchange / f"outcome-{rank}").exists()
    }
    for rank, status in ended.items():
        if rank in outcomes:
            continue
        if received:
            return interruption(received, "outside training")
        cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return RunError(
            f"Rank {rank} {cause}, so the others were stopped. If the system did that, memory ran out: lower "
            "strategy.devices or loader.num_workers. task=resume continues from the last checkpoint."
        )
    return min(outcomes.values(), key=lambda outcome: (isinstance(outcome.value, dict), outcome.at)).value


def serve(exchange: str) -> NoReturn:
    """Be one rank."""
    rank, folder = int(os.environ["RANK"]), Path(exchange)
    job: Job = pickle.loads((folder / "job").read_bytes())
    config, session = job.config, None
    value: dict[str, Any] | TrainerError | Interrupted
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with Signals().handled() as signals:
            threading.Thread(target=_follow_launcher, daemon=True).start()
            with open_strategy(config.strategy, job.placement, config.train.precision, str(folder / "store")) as ddp:
                session = Session(job, ddp, signals)
                value = session.run()
    except (TrainerError, Interrupted) as error:
        value = error
    except BaseException:
        value = RunError(f"Rank {rank} failed, so the others were stopped.\n{traceback.format_exc().rstrip()}")
    write_atomically(folder / f"outcome-{rank}", pickle.dumps(Outcome(time.time(), value)))
    sys.stdout.flush()
    # Ranks that were interrupted together all finish saving. A normal exit could wait for a rank that is gone.
    saved = isinstance(value, Interrupted) and session is not None and session.started
    os._exit(0 if isinstance(value, dict) or saved else 1)


def _follow_launcher() -> None:
    """Signals come down a pipe, which works on every platform. When it closes the launcher is gone."""
    while number := os.read(sys.stdin.fileno(), 1):
        signal.raise_signal(number[0])
    os._exit(1)
