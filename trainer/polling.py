"""Watches, from a thread, for what nothing announces: another machine's file, or the load on this one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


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
