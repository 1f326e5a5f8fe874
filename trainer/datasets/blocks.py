"""Images that can only be had in blocks of neighbouring rows: fetches blocks in threads, and keeps those in use."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.errors import RunError

Indices = NDArray[np.int64]
Load = Callable[[int], Sequence[bytes]]  # from a block's number to its rows' image files

REQUESTS_AT_ONCE = 10
RECENT_BYTES = 64 << 20  # of blocks that were read unannounced
MOST_RECENT = 32


class Blocks:
    """A block stays in memory while something holds it, or while it is among the last that were read unannounced."""

    def __init__(self, starts: Indices, sizes: Indices, mixed_bytes: int, load: Load) -> None:
        self.starts = starts  # the first row of each block, then the number of rows
        self.sizes = sizes  # in bytes
        self.mixed_bytes = mixed_bytes  # how much a shuffle may draw from at a time
        self.delivered: dict[int, bytes] = {}  # by row, to a worker process, which fetches nothing itself
        self._load = load
        self._fetcher: _Fetcher | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fetcher": None}

    @property
    def typical_size(self) -> int:
        """Of the block that a byte lies in, so that the short ends of files do not count."""
        return int(np.average(self.sizes, weights=self.sizes + 1)) + 1

    def of(self, rows: Indices) -> Indices:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def hold(self, rows: Indices, most_bytes: float) -> object:
        """Start to fetch the blocks of the first `rows`, in turn. They stay for as long as the result is kept."""
        numbers, firsts = np.unique(self.of(rows), return_index=True)
        numbers = numbers[np.argsort(firsts)]
        sizes, fetcher = self.sizes[numbers], self._own_fetcher()
        return [fetcher.start(number) for number in numbers[sizes.cumsum() - sizes < most_bytes].tolist()]

    def encoded(self, row: int) -> bytes:
        if row in self.delivered:
            return self.delivered[row]
        number = int(self.starts.searchsorted(row, side="right")) - 1
        return self._own_fetcher().get(number)[row - int(self.starts[number])]

    def sample(self, rows: Indices, blocks: int) -> Indices:
        """Those of `rows` that lie in a few blocks, spread evenly, to look at the data without fetching it all."""
        numbers = self.of(rows)
        present = np.unique(numbers)
        return rows[np.isin(numbers, present[:: -(-len(present) // blocks)])]

    def release(self) -> None:
        """Let go of the blocks that were read unannounced."""
        self._fetcher = None

    def _own_fetcher(self) -> "_Fetcher":
        if self._fetcher is None or self._fetcher.process != os.getpid():  # threads do not survive a fork
            recent = min(MOST_RECENT, max(2, RECENT_BYTES // self.typical_size))
            self._fetcher = _Fetcher(self._load, len(self.sizes), recent)
        return self._fetcher


class _Fetch:
    """A block on its way or in memory. It is called off when the last holder lets go."""

    def __init__(self, pool: ThreadPoolExecutor, load: Load, number: int) -> None:
        self.future = pool.submit(load, number)
        self.is_guess = False

    def __del__(self) -> None:
        self.future.cancel()


class _Fetcher:
    def __init__(self, load: Load, count: int, recent: int) -> None:
        self.process, self._load, self._count, self._ahead = os.getpid(), load, count, recent // 2
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "fetch")
        self._lock = threading.RLock()
        self._held = weakref.WeakValueDictionary[int, _Fetch]()
        self._recent = deque[_Fetch](maxlen=recent)

    def start(self, number: int) -> _Fetch:
        with self._lock:
            if (fetch := self._held.get(number)) is None:
                fetch = self._held[number] = _Fetch(self._pool, self._load, number)
            fetch.is_guess = False
            return fetch

    def get(self, number: int) -> Sequence[bytes]:
        with self._lock:
            fetch = self._held.get(number)
            if fetch is None or fetch.is_guess:
                fetch = self._unannounced(number)
            elif fetch.future.done() and isinstance(fetch.future.exception(), RunError):  # the storage may be back
                fetch.future = self._pool.submit(self._load, number)
        return fetch.future.result()

    def _unannounced(self, number: int) -> _Fetch:
        """Whoever reads one block after another is taken to go on."""
        goes_on = number - 1 in self._held
        if (fetch := self.start(number)) not in self._recent:
            self._recent.append(fetch)
        for following in range(number + 1, min(number + 1 + self._ahead * goes_on, self._count)):
            if following not in self._held:
                self._recent.append(guess := self.start(following))
                guess.is_guess = True
        return fetch
