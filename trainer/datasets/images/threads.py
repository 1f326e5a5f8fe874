"""One pass over a data set on all cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from trainer import host

T = TypeVar("T")

WORKING_BYTES = 10**9
COPIES = 5  # of an image for each thread: those that decoding makes, and the results that wait


def map_rows(
    work: Callable[[int], T],
    rows: Sequence[int],
    *,
    rows_per_task: int = 256,
    advance: Callable[[int], None] | None = None,
    image_bytes: int = 1,
) -> Iterator[T]:
    """Yield `work(row)` for each row, while threads, fewer for large images, run at most two tasks each ahead."""
    threads = host.usable_cores() * host.local_ranks()  # the other ranks are waiting for this pass
    threads = max(1, min(threads, WORKING_BYTES // (COPIES * image_bytes)))
    pending: deque[Future[list[T]]] = deque()

    def collect() -> list[T]:
        results = pending.popleft().result()
        if advance:
            advance(len(results))
        return results

    pool = ThreadPoolExecutor(threads, thread_name_prefix="read")
    try:
        for start in range(0, len(rows), rows_per_task):
            pending.append(pool.submit(lambda part: [work(row) for row in part], rows[start : start + rows_per_task]))
            if len(pending) >= 2 * threads:
                yield from collect()
        while pending:
            yield from collect()
    finally:
        pool.shutdown(cancel_futures=True)
