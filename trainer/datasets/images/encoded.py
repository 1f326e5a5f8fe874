"""Images that are stored as the bytes of image files, wherever those lie."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter

from trainer.datasets.base import Images, Namer, Pixels
from trainer.datasets.cache.store import Entry
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.viewing import Box, part_of

Size = tuple[int, int]
_UNKNOWN, _SOUND, _SOUND_AND_BARE = range(3)


class _Spent(threading.local):
    """The seconds that this thread has spent on encoded images, however they were wrapped."""

    storage = 0.0
    decoding = 0.0


spent = _Spent()


class EncodedImages(Images):
    """Images that are decoded each time they are read."""

    entry: Entry | None = None  # that holds their files, so that no run evicts it

    def __init__(self, decoding: Decoding, namer: Namer) -> None:
        self.decoding, self.channels, self.namer = decoding, decoding.channels, namer

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "entry": None}

    @property
    def cache_key(self) -> str:
        """Text that changes whenever they would decode to other pixels."""
        return f"{self.fingerprint()}, {self.decoding.cache_key}"

    @abstractmethod
    def encoded(self, row: int) -> bytes: ...

    def read(self, row: int) -> Pixels:
        with self.opened(row) as data:
            return self.decoding.decode(data, self.called(row))

    def read_part(self, row: int, choose: Callable[[Size], Box]) -> tuple[Pixels, Size]:
        with self.opened(row) as data:
            known = self._known[row]
            if jpeg := self.decoding.plain_jpeg(data, is_bare=known == _SOUND_AND_BARE):
                size = jpeg.size
                if (part := jpeg.decode(choose(size), is_sound=known != _UNKNOWN)) is not None:
                    self._known[row] = _SOUND_AND_BARE if jpeg.is_bare else _SOUND
                    return part, size
            return _chosen_part(self.decoding.decode(data, self.called(row)), choose)

    def called(self, row: int) -> str:
        """Return what follows "the image" in a message."""
        return f"in {self.name(row)}"

    @contextmanager
    def opened(self, row: int) -> Iterator[bytes]:
        """Yield the row's bytes, and count the time that fetching and decoding them take."""
        started = perf_counter()
        data = self.encoded(row)
        fetched = perf_counter()
        yield data
        spent.storage += fetched - started
        spent.decoding += perf_counter() - fetched

    @cached_property
    def _known(self) -> bytearray:
        """What an earlier read has shown of each JPEG."""
        return bytearray(len(self))


def read_part(images: Images, row: int, choose: Callable[[Size], Box]) -> tuple[Pixels, Size]:
    """Return the part of an image that `choose` picks for its size, as if cut from the whole, and that size."""
    if isinstance(images, EncodedImages):
        return images.read_part(row, choose)
    return _chosen_part(images.read(row), choose)


def _chosen_part(pixels: Pixels, choose: Callable[[Size], Box]) -> tuple[Pixels, Size]:
    size = pixels.shape[0], pixels.shape[1]
    return part_of(pixels, choose(size)), size
