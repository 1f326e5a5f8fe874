"""A split's shards as numbered images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from trainer.datasets.base import Indices
from trainer.datasets.blocks import Blocks
from trainer.datasets.cache.folder import PRIVATE
from trainer.datasets.cache.store import Entry
from trainer.datasets.cache.values import CHECKSUM_BYTES, load_checked, save_checked
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.sources.parquet_files import locate
from trainer.datasets.sources.shards.shard import Block, Shard


class ShardImages(EncodedImages):
    blocks: Blocks

    def __init__(self, shards: list[Shard], decoding: Decoding, mixed_bytes: int) -> None:
        firsts = np.cumsum([0, *(shard.rows for shard in shards)])
        super().__init__(decoding, partial(_name, shards, firsts))
        places = np.array(
            [
                (number, block.number, first + block.rows.start, block.rows.start, block.rows.stop, *block[2:])
                for number, (shard, first) in enumerate(zip(shards, firsts.tolist(), strict=False))
                for block in shard.blocks()
            ]
        )
        self._source = _Source(shards, places)
        starts = np.append(places[:, 2], firsts[-1])
        self.blocks = Blocks(starts, places[:, -1] - places[:, -2], mixed_bytes, self._source)
        # The blocks are part of it, as the order of a shuffle follows from them.
        parts = [*(shard.fingerprint() for shard in shards), starts.astype("<i8").tobytes()]
        self._digest = xxhash.xxh3_128_hexdigest(b"".join(parts))

    def __len__(self) -> int:
        return int(self.blocks.starts[-1])

    def encoded(self, row: int) -> bytes:
        return self.blocks.encoded(row)

    def fingerprint(self) -> str:
        return f"shards {self._digest}, {self.decoding.key}"

    def keep_on_disk(self, limit: float) -> None:
        """From now on a block is fetched only once. Raises NoRoom or OSError unless all of them can be kept."""
        entry = Entry(f"blocks {self._digest} of {[shard.file.key for shard in self._source.shards]}")
        entry.reserve(int((self.blocks.sizes + CHECKSUM_BYTES).sum()), limit)
        (folder := entry.folder / "blocks").mkdir(PRIVATE, exist_ok=True)
        self.entry, self._source.folder = entry, folder


@dataclass
class _Source:
    shards: list[Shard]
    places: Indices  # a row for each block, as Python objects would grow with the data
    folder: Path | None = None

    def __call__(self, number: int) -> Sequence[bytes]:
        at, own_number, _, first, stop, *span = self.places[number].tolist()
        shard, block = self.shards[at], Block(own_number, range(first, stop), *span)
        if self.folder is None:
            return shard.unpack(block, shard.fetch(block))
        if kept := load_checked(self.folder / str(number)):
            return shard.unpack(block, kept)
        images = list(shard.unpack(block, content := shard.fetch(block)))  # so that nothing damaged is kept
        save_checked(self.folder / str(number), content)
        return images


def _name(shards: list[Shard], firsts: Indices, row: int) -> str:
    number, inner = locate(firsts, row)
    return shards[number].name(inner)
