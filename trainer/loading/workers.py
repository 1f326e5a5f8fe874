"""Who runs the jobs: the consumer itself, or threads that keep ahead of it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from threading import Event

from trainer.loading.finishing import Staged
from trainer.loading.order import Chunk
from trainer.openmp import torch_threads_here
from trainer.reporting.text import counted

Job = Callable[[Chunk], Staged]


@dataclass(frozen=True)
class Itinerary:
    """The chunks that a consumer is expected to ask for."""

    batches: int  # in an epoch
    chunk_length: int
    across_epochs: bool

    def epoch_from(self, epoch: int, batch: int) -> Iterator[Chunk]:
        for start in range(batch, self.batches, self.chunk_length):
            yield Chunk(epoch, range(start, min(start + self.chunk_length, self.batches)))

    def starting_at(self, chunk: Chunk) -> Iterator[Chunk]:
        epoch = chunk.epoch
        yield from self.epoch_from(epoch, chunk.batches.start)
        while self.across_epochs:
            epoch += 1
            yield from self.epoch_from(epoch, 0)


class Workers(ABC):
    """Runs the job for each chunk that is asked for."""

    description: str

    @abstractmethod
    def get(self, chunk: Chunk) -> Staged:
        """Return the result for any chunk. It is quickest for the next one on the itinerary."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers. A later `get` starts new ones."""


class Inline(Workers):
    """Runs each job in the consumer's thread, when it is asked for."""

    description = "inline"

    def __init__(self, job: Job) -> None:
        self._job = job

    def get(self, chunk: Chunk) -> Staged:
        # As in a worker, because a float sum depends on how many threads share it.
        with torch_threads_here(1):
            return self._job(chunk)

    def close(self) -> None:
        pass


class Threads(Workers):
    """Runs jobs in a pool of threads, up to `prefetch` for each ahead of the consumer."""

    def __init__(self, job: Job, itinerary: Itinerary, count: int, prefetch: int, *, joins: bool = True) -> None:
        """Prepare for `count` threads. Unless it `joins`, closing leaves the jobs under way to end by themselves."""
        self._joins = joins
        self.description = counted(count, "thread")
        self._job, self._itinerary, self._count, self._depth = job, itinerary, count, count * prefetch
        self._executor: ThreadPoolExecutor | None = None
        self._upcoming: Iterator[Chunk] = iter(())
        self._pending: deque[tuple[Chunk, Future[Staged]]] = deque()

    def get(self, chunk: Chunk) -> Staged:
        if not self._pending or self._pending[0][0] != chunk:
            self._cancel()
            self._upcoming = self._itinerary.starting_at(chunk)
            self._submit(self._depth)
        result = self._pending.popleft()[1].result()
        self._submit(1)
        return result

    def close(self) -> None:
        self._cancel()
        if self._executor:
            self._executor.shutdown(wait=self._joins)
            self._executor = None

    def _submit(self, jobs: int) -> None:
        self._executor = self._executor or _started(self._count)
        self._pending += [(chunk, self._executor.submit(self._job, chunk)) for chunk in islice(self._upcoming, jobs)]

    def _cancel(self) -> None:
        while self._pending:
            self._pending.pop()[1].cancel()


def _started(count: int) -> ThreadPoolExecutor:
    """Return a pool with all of its threads running. By itself it starts one only while the others are busy."""
    executor, all_started = ThreadPoolExecutor(count, "loader", torch_threads_here, (1,)), Event()
    try:
        for _ in range(count):
            executor.submit(all_started.wait)
    finally:
        all_started.set()
    return executor
