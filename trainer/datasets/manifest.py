"""What a reader finds: a row of source, raw label, split and group for each sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from trainer.datasets.base import Digests, Images
from trainer.datasets.images.files import PathArray
from trainer.datasets.options import ImageOptions

# Gives numbered images and their digests. It may be slow, so it is called only once the labels are accepted.
Opener = Callable[[], tuple[Images, Digests | None]]


class ShardLabels(NamedTuple):
    """The raw labels in one of a split's files, each of which may number its classes in its own way."""

    place: object
    values: NDArray[Any]
    names: list[str] | None


@dataclass(frozen=True)
class Rows:
    """The samples of one split, as columns."""

    sources: PathArray | Images | Opener  # a file for each row, or images whose numbers are the rows
    labels: Any = None  # as they were found: an array, a list, or the text of a table's cells
    shards: Sequence[ShardLabels] = ()  # in place of `labels`
    are_plain: bool = False  # the labels have been through `Labelling.plain`
    groups: list[str] | None = None  # a row whose name is empty is a group of its own
    # What else may tell whose image a row is: the columns that have no role, by heading, with "" or None for an empty
    # cell, and the path that an image had before it was packed into a shard.
    columns: Mapping[str, Sequence[Any] | NDArray[Any]] = field(default_factory=dict)
    paths: PathArray | Sequence[str] = ()
    digests: Digests | None = None
    table: Path | None = None  # that lists the rows
    numbers: Sequence[int] = ()  # of the rows in that table


@dataclass(frozen=True)
class Manifest:
    """The samples of a data set, before an objective has said what their labels mean."""

    splits: dict[str, Rows]
    source: str  # where they were found
    warnings: list[str]
    classes: Sequence[Any] | None = None  # the names of the classes or outputs, if the source has a list of them
    headings: Sequence[str] = ()  # of the label columns
    check_labels: bool = False  # the labels were typed in a column, and so may be slips, tags or measurements
    delimiter: str = ""  # of a table, which hints at its decimal mark
    options: ImageOptions = field(default_factory=ImageOptions)  # for sources that are files
    skip_unreadable: bool = False
    details: dict[str, Any] = field(default_factory=dict)  # JSON facts to record with the run
    shards: dict[str, dict[str, str]] = field(default_factory=dict)  # the name and checksum of each split's files
