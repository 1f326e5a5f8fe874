"""One pass over a data set on all cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

from trainer import host
from trainer.console import progress_bar

T = TypeVar("T")

WORKING_BYTES = 10**9
COPIES = 5  # of an image for each thread: those that decoding makes, and the results that wait


def map_rows(
    work: Callable[[int], T],
    rows: Sequence[int],
    *,
    rows_per_task: int = 256,
    image_bytes: int = 1,
    in_threads: bool = True,
    title: str = "",
) -> Generator[T, None, None]:
    """Yield `work(row)` for each row, under a progress bar if there is a `title`.

    The threads are fewer for large images, and run at most two tasks each ahead.
    """
    threads = host.usable_cores() * host.local_ranks()  # the other ranks are waiting for this pass
    threads = max(1, min(threads, WORKING_BYTES // (COPIES * image_bytes)))
    parts = (rows[start : start + rows_per_task] for start in range(0, len(rows), rows_per_task))

    def task(part: Sequence[int]) -> list[T]:
        return [work(row) for row in part]

    with progress_bar(title, len(rows)) if title else nullcontext(lambda _: None) as advance:
        for results in _map_ahead(task, parts, threads) if in_threads else map(task, parts):
            advance(len(results))
            yield from results


def _map_ahead(work: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """Map in threads and in order. The pool's own map would hold every result at once."""
    pool, pending = ThreadPoolExecutor(threads, "read"), deque[Future[T]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
