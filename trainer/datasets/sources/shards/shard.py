"""What the two formats of shard have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from trainer.datasets.base import Digests, Indices
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, Schema, choose_column
from trainer.datasets.sources.shards.storage import File


class Block(NamedTuple):
    """Neighbouring rows of a shard, and the range of its bytes that holds their images."""

    number: int
    rows: range
    start: int
    stop: int


class Shard(ABC):
    """A file and its index: an Arrow table with a row for each image. It may stand for only the `kept` rows."""

    digests: Digests | None = None  # of each image, where making the index reads them

    @abstractmethod
    def __init__(self, file: File, index: Any, kept: Indices | None = None) -> None:
        self.file, self.rows = file, len(index if kept is None else kept)
        self.warnings: list[str] = []

    @staticmethod
    @abstractmethod
    def survey(file: File) -> Schema:
        """Return a file's columns, and the first cells of each column that could hold labels."""

    @staticmethod
    def image_column(survey: Schema, choice: str, root: str) -> str:
        return choose_column("image", choice, survey.image_columns, survey.columns, root)

    @staticmethod
    def label_choice(survey: Schema, choice: LabelChoice) -> LabelChoice:
        """Return `choice`, unless the format has a custom that settles `auto`."""
        return choice

    @staticmethod
    @abstractmethod
    def make_index(file: File, image: str, labels: list[str]) -> Any: ...

    @abstractmethod
    def labels(self, index: Any, columns: list[str]) -> FileLabels: ...

    @abstractmethod
    def fingerprint(self) -> bytes:
        """Return a digest of the images, which is the same wherever the file lies."""

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    def fetch(self, block: Block) -> bytes:
        return self.file.read(block.start, block.stop)

    @abstractmethod
    def unpack(self, block: Block, content: bytes) -> Sequence[bytes]:
        """Return the image file of each of the block's rows."""

    @abstractmethod
    def name(self, row: int) -> str: ...
