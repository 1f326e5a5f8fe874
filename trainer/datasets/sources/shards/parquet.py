"""Parquet files as shards. The footer and the label columns are the index, and a row group is a block."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from trainer.datasets.sources.parquet_files import cells_of, image_batches, image_leaf, labels_of, schema_of
from trainer.datasets.sources.parquet_size import KIND, expansion_limit
from trainer.datasets.sources.shard_columns import FileLabels, Schema, choose_column
from trainer.datasets.sources.shards.shard import Block, Shard
from trainer.datasets.sources.shards.storage import File, Ranges


class ParquetShard(Shard):
    def __init__(self, file: File, index: Any) -> None:
        super().__init__(file, index)
        self.footer, self.image = index.schema.metadata[b"footer"], index.schema.metadata[b"image"].decode()

    @staticmethod
    def survey(file: File) -> tuple[Schema, dict[str, list[str]]]:
        with file.blamed(KIND):
            opened = pq.ParquetFile(file.open(), pre_buffer=False)
            return schema_of(opened.schema_arrow), cells_of(opened)

    @staticmethod
    def image_column(survey: Schema, choice: str, root: str) -> str:
        return choose_column("image", choice, survey.image_columns, survey.columns, root)

    @staticmethod
    def make_index(file: File, image: str, labels: list[str]) -> Any:
        with file.blamed(KIND):
            opened = pq.ParquetFile(file.open(), pre_buffer=False, page_checksum_verification=True)
            image_leaf(opened.schema_arrow, image)
            if lacking := [name for name in labels if name not in opened.schema_arrow.names]:
                raise ValueError(f"it has no column {lacking[0]}, as the other files do")
            length = int.from_bytes(file.read(file.size - 8, file.size - 4), "little")
            footer = b"PAR1" + file.read(file.size - 8 - length, file.size)
            return opened.read(labels, use_threads=False).replace_schema_metadata({"footer": footer, "image": image})

    def labels(self, index: Any, columns: list[str]) -> FileLabels:
        survey = schema_of(_parsed(self.footer).schema.to_arrow_schema())
        return FileLabels(self.file.name, survey, labels_of(index, columns))

    def fingerprint(self) -> bytes:
        return xxhash.xxh3_128_digest(self.footer + self.image.encode())

    def blocks(self) -> list[Block]:
        footer = _parsed(self.footer)
        leaf = image_leaf(footer.schema.to_arrow_schema(), self.image)
        column = [footer.schema.column(at).path for at in range(footer.num_columns)].index(leaf)
        groups, blocks = [footer.row_group(number) for number in range(footer.num_row_groups)], []
        for number, stop in enumerate(accumulate(group.num_rows for group in groups)):
            chunk = groups[number].column(column)
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            if rows := range(stop - groups[number].num_rows, stop):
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
            if len(images) != len(block.rows):
                raise ValueError(f"row group {block.number} is damaged")
        return images

    def name(self, row: int) -> str:
        return f"row {row} of {self.file.name}"


@lru_cache(maxsize=16)
def _parsed(footer: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(footer))
