"""`DataLoader` worker processes, for steps that hold the GIL or draw from the global generators."""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from pathlib import Path
from time import perf_counter
from types import TracebackType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from trainer.config import importing_from
from trainer.config.schema import LoaderConfig
from trainer.datasets.base import Pixels
from trainer.errors import TrainerError, UserError
from trainer.host import local_ranks
from trainer.loading.ahead import holding
from trainer.loading.finishing import Staged
from trainer.loading.order import Chunk, SampleOrder, Selection
from trainer.loading.reading import Effort, Gathered, Reader
from trainer.loading.workers import Itinerary, Workers
from trainer.polling import end_with
from trainer.reporting.text import counted
from trainer.signals import STOP_SIGNALS, held_back

SHARED_MEMORY = Path("/dev/shm")
SHUTDOWN_SECONDS = 1.0
HANG_UPS = (ConnectionError, EOFError)  # what one side of a batch's hand-over sees when the other stops

Parcel = tuple[Tensor | Pixels, Effort] | TrainerError
# By row, the image files of a chunk that the parent has fetched, and the seconds that it waited for them.
Delivery = tuple[dict[int, bytes], float] | TrainerError


def shared_memory_shortage(needed: int) -> str | None:
    """Return a warning if `needed` bytes for each rank would not fit, which would end in a bus error."""
    needed *= local_ranks()
    if not SHARED_MEMORY.is_dir() or (free := shutil.disk_usage(SHARED_MEMORY).free) >= needed:
        return None
    return (
        f"The loader's workers need {needed / 1e6:,.0f} MB of shared memory and {SHARED_MEMORY} has "
        f"{free / 1e6:,.0f} MB free, so batches take the slower way through pipes. "
        "Enlarge it (docker run --shm-size) or lower loader.num_workers."
    )


@dataclass
class ChunkReader(Dataset[Parcel]):
    """The data set that a worker holds, whose items are whole chunks."""

    order: SampleOrder
    reader: Reader
    through_shared_memory: bool

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle classes by value, since a spawned worker cannot import what a notebook or a script defines."""
        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def delivery(self, chunk: Chunk) -> Delivery:
        """Fetch a chunk's files in the parent, once for all workers, since each needs some of every block."""
        if not (blocks := self.order.blocks):
            return {}, 0.0
        began = perf_counter()
        try:
            with holding(self.order, rows := self.order.own_rows(chunk)):
                return {row: blocks.encoded(row) for row in rows.tolist()}, perf_counter() - began
        except TrainerError as error:
            return error  # to be raised in its turn

    def __getitem__(self, job: tuple[Chunk, Delivery]) -> Parcel:
        chunk, delivery = job
        if isinstance(delivery, TrainerError):
            return delivery
        files, waited = delivery
        if self.order.blocks:
            self.order.blocks.delivered = files
        try:
            pixels, _, effort = self.reader(self.order.select(chunk))
        except TrainerError as error:
            return error  # raised, DataLoader would wrap its message in a traceback
        effort = effort.plus(Effort(seconds=waited, storage=waited))
        return torch.from_numpy(pixels) if self.through_shared_memory else pixels, effort


def _unpickled(fields: bytes) -> ChunkReader:
    return ChunkReader(**pickle.loads(fields))


@dataclass
class _Route:
    """DataLoader's sampler. Each of its passes starts where the consumer is."""

    itinerary: Itinerary
    source: ChunkReader
    start: Chunk

    def chunks(self) -> Iterator[Chunk]:
        return self.itinerary.starting_at(self.start)

    def __iter__(self) -> Iterator[tuple[Chunk, Delivery]]:
        return ((chunk, self.source.delivery(chunk)) for chunk in self.chunks())


class Processes(Workers):
    """Reads chunks in DataLoader's worker processes, and stages them in the consumer's thread."""

    def __init__(
        self,
        source: ChunkReader,
        stage: Callable[[Selection, Gathered], Staged],
        itinerary: Itinerary,
        count: int,
        config: LoaderConfig,
        ignored_signals: tuple[int, ...],
    ) -> None:
        """Prepare for `count` workers. They outlive `ignored_signals`, so that the run can save a checkpoint."""
        self.description = counted(count, "process")
        self._source, self._stage, self._count, self._config = source, stage, count, config
        self._ignored_signals = ignored_signals
        self._import_path = list(sys.path)  # workers may start once the user's folders have left it
        self._route = _Route(itinerary, source, Chunk(0, range(0)))
        self._loader: DataLoader[Parcel] | None = None
        self._parcels: Iterator[Parcel] = iter(())
        self._upcoming: Iterator[Chunk] = iter(())
        self._workers: set[BaseProcess] = set()
        self._stop: Callable[[], object] | None = None

    def get(self, chunk: Chunk) -> Staged:
        try:
            if next(self._upcoming, None) != chunk:
                self._start(chunk)
            parcel = next(self._parcels)
        except BaseException as error:
            self._upcoming = iter(())  # whether the parcel was taken is unknown, so the next call starts afresh
            if isinstance(error, HANG_UPS) and (dead := _dying(self._workers)):
                raise RuntimeError(f"DataLoader worker (pid {dead.pid}) exited unexpectedly") from error
            raise
        if isinstance(parcel, TrainerError):
            raise parcel
        pixels, effort = np.asarray(parcel[0]), parcel[1]
        gathered = Gathered(pixels, np.arange(len(pixels), dtype=np.int64), effort)
        return self._stage(self._source.order.select(chunk), gathered)

    def close(self) -> None:
        stop, self._stop = self._stop, None
        self._loader, self._parcels, self._upcoming, self._workers = None, iter(()), iter(()), set()
        if stop:
            stop()

    def _start(self, chunk: Chunk) -> None:
        self._route.start = chunk
        if self._loader is None:
            self._launch()
        else:
            self._parcels = iter(self._loader)
        self._upcoming = self._route.chunks()
        next(self._upcoming)

    def _launch(self) -> None:
        others = set(multiprocessing.active_children())
        with warnings.catch_warnings(), importing_from(self._import_path):
            warnings.filterwarnings("ignore", "This DataLoader will create")  # start-up shows workers and cores
            loader = DataLoader(
                self._source,
                batch_size=None,
                sampler=self._route,
                num_workers=self._count,
                collate_fn=_unchanged,
                worker_init_fn=partial(_prepare_worker, self._ignored_signals, os.getpid()),
                multiprocessing_context=self._start_method(),
                generator=torch.Generator(),  # or it would draw from the global one
                prefetch_factor=self._config.prefetch_factor,
                persistent_workers=True,
            )
            # Under spawn the first lock starts a helper process, which would lift the block below.
            multiprocessing.get_context(self._start_method()).Lock()
            try:
                with held_back():  # until the workers have chosen which to ignore
                    self._loader, self._parcels = loader, iter(loader)
                    self._workers = set(multiprocessing.active_children()) - others
                    # Also runs when this object is collected, and at exit, but never in a forked child.
                    self._stop = Finalize(self, _shut_down, (self._parcels, self._workers), exitpriority=20)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise UserError(
                    f"The transform or the data set cannot be sent to a worker process: {error}. "
                    "Have it open files and connections only when it is used, or set loader.num_workers=0."
                ) from error

    def _start_method(self) -> str | None:
        method, available = self._config.start_method, multiprocessing.get_all_start_methods()
        if method and method not in available:
            raise UserError(f"loader.start_method={method} does not exist on this platform. Use {available[0]}.")
        return method


def _dying(workers: set[BaseProcess]) -> BaseProcess | None:
    """Return the worker that has died, if any. Its sockets close a moment before DataLoader can tell, so wait."""
    ended = wait([worker.sentinel for worker in workers], SHUTDOWN_SECONDS)
    dead = next((worker for worker in workers if worker.sentinel in ended), None)
    if dead:
        dead.join()  # or DataLoader's signal handler would report it again, in the midst of the clean-up
    return dead


def _shut_down(parcels: Any, workers: set[BaseProcess]) -> None:
    """Stop the workers, and kill those that are busy, for each of which DataLoader would wait five seconds."""

    def kill() -> None:
        for worker in workers:
            worker.kill()

    impatience = threading.Timer(SHUTDOWN_SECONDS, kill)
    with suppress(RuntimeError):  # no thread can start once Python is exiting
        impatience.start()
    with suppress(RuntimeError):  # how DataLoader reports the kill
        parcels._shutdown_workers()
    impatience.cancel()
    kill()
    for worker in workers:
        worker.join()


def _unchanged(parcel: Any) -> Parcel:
    return parcel


def _prepare_worker(signals: tuple[int, ...], parent: int, _worker: int) -> None:
    for number in (signal.SIGINT, *signals):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # or Python could not end the worker at exit
    sys.excepthook = _report_unless_hung_up
    end_with(parent)


def _report_unless_hung_up(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print a worker's traceback, unless the run has hung up. The run says why itself, and this would bury it."""
    if not isinstance(error, HANG_UPS):
        sys.__excepthook__(kind, error, trace)
