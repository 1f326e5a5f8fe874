"""Watches, from a thread, for what nothing announces: another machine's file, or the end of a process."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

# Well within the time that a resume waits for a run's lock, even if several generations must end in turn.
ORPHAN_SECONDS = 0.1


@contextmanager
def polling(look: Callable[[], bool | None], seconds: float) -> Iterator[None]:
    """Call `look` again and again in the background, until it returns true or the block ends."""
    done = threading.Event()

    def poll() -> None:
        while not done.wait(seconds):
            with suppress(OSError):
                if look():
                    return

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def end_with(pid: int) -> None:
    """End this process as soon as that one is gone. An orphan would keep its locks, its sockets and its GPU."""

    def follow() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
