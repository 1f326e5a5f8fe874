"""What a job does about the launcher that started its process: share the machine, and stop in good order."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from itertools import cycle
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from trainer.errors import Interrupted
from trainer.polling import polling

POLL_SECONDS = 0.2
# SLURM's usual wait between SIGTERM and SIGKILL.
KILL_WAIT_SECONDS = 30


@cache
def take_share(folder: Path, workers: int, gpus: int) -> BaseFileLock:
    """Take one worker's share of the cores and the memory, and one GPU, for as long as this process lives."""
    for slot in cycle(range(workers)):
        with suppress(Timeout):
            # Each command has slots of its own, so nothing that an earlier one left can keep it waiting.
            lock = FileLock(folder / ".status" / f"worker-{os.getppid()}-{slot}.lock")
            lock.acquire(timeout=0.01)
            break
    os.environ["LOCAL_WORLD_SIZE"] = str(workers)  # what trainer.host divides the machine by
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[slot % gpus] if visible else str(slot % gpus)
    multiprocessing.set_start_method(None, force=True)  # joblib's own cannot start loader workers
    # If Ctrl-C ended a worker between two jobs, joblib would kill the others before their checkpoints.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return lock


def stopping_with(request: Path) -> AbstractContextManager[None]:
    """Signal this process once the file `request` appears."""

    def look() -> bool:
        if called_off := request.exists():
            signal.raise_signal(signal.SIGTERM)
        return called_off

    return polling(look, POLL_SECONDS)


@contextmanager
def checkpoint_before_requeue() -> Iterator[None]:
    """Hold back submitit's handler, which requeues the job and exits at once, until the run has stopped."""
    from submitit import JobEnvironment

    number = JobEnvironment._usr_sig()
    received = threading.Event()

    def stop_run(*_: object) -> None:
        received.set()
        signal.raise_signal(signal.SIGTERM)

    requeue = signal.signal(number, stop_run)
    assert callable(requeue)
    try:
        yield
    except Interrupted as stop:
        # A pre-emption may begin with SIGTERM, and so does scancel. Only the first is followed by submitit's signal.
        deadline = time.monotonic() + KILL_WAIT_SECONDS
        while stop.exit_status == 128 + signal.SIGTERM and not received.is_set() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        if received.is_set() or stop.exit_status == 128 + number:
            requeue(number, None)
        raise
    finally:
        signal.signal(number, requeue)
