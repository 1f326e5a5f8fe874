"""Parquet files as shards. The footer and the label columns are the index, and a row group is a block."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from trainer.datasets.base import Indices
from trainer.datasets.sources.parquet_files import (
    image_batches,
    image_leaf,
    labels_of,
    other_columns,
    schema_of,
    survey_of,
    texts_of,
)
from trainer.datasets.sources.parquet_size import KIND, expansion_limit
from trainer.datasets.sources.shard_columns import FileLabels, Schema
from trainer.datasets.sources.shards.shard import Block, Shard
from trainer.datasets.sources.shards.storage import File, Ranges


class ParquetShard(Shard):
    def __init__(self, file: File, index: Any, kept: Indices | None = None) -> None:
        super().__init__(file, index, kept)
        self.kept = range(len(index)) if kept is None else kept
        self.footer, self.image = index.schema.metadata[b"footer"], index.schema.metadata[b"image"].decode()

    @staticmethod
    def survey(file: File) -> Schema:
        with file.blamed(KIND):
            return survey_of(pq.ParquetFile(file.open(), pre_buffer=False))

    @staticmethod
    def make_index(file: File, image: str, labels: list[str]) -> Any:
        with file.blamed(KIND):
            opened = pq.ParquetFile(file.open(), pre_buffer=False, page_checksum_verification=True)
            image_leaf(opened.schema_arrow, image)
            if lacking := [name for name in labels if name not in opened.schema_arrow.names]:
                raise ValueError(f"it has no column {lacking[0]}, as the other files do")
            length = int.from_bytes(file.read(file.size - 8, file.size - 4), "little")
            footer = b"PAR1" + file.read(file.size - 8 - length, file.size)
            columns = [*labels, *other_columns(schema_of(opened.schema_arrow), image, labels)]
            return opened.read(columns, use_threads=False).replace_schema_metadata({"footer": footer, "image": image})

    def labels(self, index: Any, columns: list[str]) -> FileLabels:
        survey = schema_of(_parsed(self.footer).schema.to_arrow_schema())
        others = texts_of(index.drop_columns(columns), f"{self.image}.path")
        return FileLabels(self.file.name, survey, labels_of(index, columns), others, (self.file, index))

    def fingerprint(self) -> bytes:
        chosen = b"" if isinstance(self.kept, range) else self.kept.astype("<i8").tobytes()
        return xxhash.xxh3_128_digest(self.footer + self.image.encode() + chosen)

    def blocks(self) -> list[Block]:
        footer = _parsed(self.footer)
        leaf = image_leaf(footer.schema.to_arrow_schema(), self.image)
        column = [footer.schema.column(at).path for at in range(footer.num_columns)].index(leaf)
        groups, blocks = [footer.row_group(number) for number in range(footer.num_row_groups)], []
        for number, stop in enumerate(accumulate(group.num_rows for group in groups)):
            chunk = groups[number].column(column)
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            if rows := range(bisect_left(self.kept, stop - groups[number].num_rows), bisect_left(self.kept, stop)):
                blocks.append(Block(number, rows, start, start + chunk.total_compressed_size))
        return blocks

    def fetch(self, block: Block) -> bytes:
        content = super().fetch(block)
        self.file.refuse_change()  # the images have no digests to tell by
        return content

    def unpack(self, block: Block, content: bytes) -> Sequence[bytes]:
        fetched = Ranges(lambda start, stop: content[start - block.start : stop - block.start], self.file.size)
        images, room = list[bytes](), expansion_limit(len(content))
        with self.file.blamed(KIND):
            footer = _parsed(self.footer)
            opened = pq.ParquetFile(fetched, metadata=footer, pre_buffer=False, page_checksum_verification=True)
            for batch in image_batches(opened, self.image, [block.number]):
                if (room := room - batch.nbytes) < 0:
                    raise ValueError(f"row group {block.number} expands beyond reason, as one image repeats")
                images += batch.to_pylist()
            if len(images) != footer.row_group(block.number).num_rows:
                raise ValueError(f"row group {block.number} is damaged")
        if len(images) == len(block.rows):
            return images
        first = sum(footer.row_group(number).num_rows for number in range(block.number))
        return [images[self.kept[row] - first] for row in block.rows]

    def name(self, row: int) -> str:
        return f"row {self.kept[row]} of {self.file.name}"


@lru_cache(maxsize=16)
def _parsed(footer: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(footer))
