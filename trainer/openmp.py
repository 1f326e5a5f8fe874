"""Has torch's threads spin between operations while they have their cores to themselves, and sleep while they do not.

Spinning starts the next operation sooner. But a thread that shares its core spins away its turn, and then holds the
whole team up until its next one. How threads wait changes no result, whereas their number would.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from trainer.contention import WINDOW_SECONDS, Gauge
from trainer.host import allowed_cpus
from trainer.polling import polling

USERS_CHOICE = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}
# torch runs an operation on fewer elements in the calling thread alone.
PARALLEL_ELEMENTS = 1 << 16


def torch_threads_here(count: int) -> AbstractContextManager[object]:
    """Set the size of the team that torch operations in this thread start, until the context, if entered, ends.

    OpenMP keeps that number for each thread, whereas torch.set_num_threads would also reach the model.
    """
    torch.get_num_threads()  # torch sets the number on a thread's first call, which would undo the limit
    return _runtimes().limit(limits=count)


@contextmanager
def giving_way(threads: int) -> Iterator[None]:
    """Watch the machine in the background, for a team of this many threads."""
    if threads == 1 or USERS_CHOICE & os.environ.keys() or not _runtimes().select(prefix="libgomp"):
        yield
        return
    gauge, sleeping = Gauge(), False

    def look() -> None:
        nonlocal sleeping
        contention = gauge.read()
        if sleeping != (contention.crowds(threads) or contention.throttled):
            sleeping = not sleeping
            if sleeping:
                stack.enter_context(sleeping_between_operations())
            else:
                stack.close()

    with ExitStack() as stack, polling(look, WINDOW_SECONDS):
        yield


@contextmanager
def sleeping_between_operations() -> Iterator[None]:
    """GNU OpenMP reads its wait policy only when it is loaded. But it all but stops spinning whenever it has more
    threads than the process has CPUs, so a second team that does nothing switches the policy for as long as it lives.
    """
    with ThreadPoolExecutor(1, "idle-team") as keeper:
        keeper.submit(torch_threads_here, len(allowed_cpus()) + 1)
        keeper.submit(torch.ones, PARALLEL_ELEMENTS).result()
        yield


@cache
def _runtimes() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
