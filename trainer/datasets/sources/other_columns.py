"""The splits and paths among the columns of Parquet files, shards and arrays that hold neither images nor labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from operator import not_
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.sources.layouts.split_lists import lists_beside
from trainer.datasets.sources.table.columns import by_name
from trainer.datasets.sources.table.rows import HEAD_ROWS
from trainer.datasets.split_column import SplitValues, may_be_splits, read_splits, split_columns
from trainer.datasets.split_names import only_split_in, splits_in
from trainer.errors import UserError
from trainer.reporting.text import listed

Columns = dict[str, NDArray[Any]]  # a text for each row, by heading
PATHS = ""  # the heading of the paths that the images had
MOST_SPARSE = 100  # columns that the first row or file lacks


@dataclass(frozen=True)
class SplitChoice:
    """The keys that say which rows are for training. The files in conf/dataset/ explain them."""

    split_column: str | None = "auto"
    split_values: SplitValues = None

    def splits(
        self, place: object, columns: Columns, warnings: list[str], file: Path | None
    ) -> tuple[list[str], NDArray[Any]]:
        """Return the columns that hold the split, and each row's split or None. Both are empty if nothing tells.

        Where the data has no other split, give its first `file`. The images' paths and lists beside it then count too.
        """
        used = [self.split_column] if self.split_column else []
        if self.split_column == "auto":
            heads = {name: _head(cells) for name, cells in columns.items() if name}
            used = split_columns(heads) or [name for name in heads if may_be_splits(heads[name])][:1]
            if file and not used:
                return [], np.array(self._by_path(place, file, paths_in(columns), warnings), object)
        elif not columns.keys() >= {*used}:
            raise UserError(f"dataset.split_column={used[0]}: {place} has only {listed(filter(None, columns))}.")
        if not used:
            return [], np.array([])
        splits = read_splits(place, {name: columns[name].tolist() for name in used}, self.split_values)
        warnings.append(f"Took the splits of {place} from {listed(used)}.")
        return used, np.array(splits, object)

    def _by_path(self, place: object, file: Path, paths: list[str], warnings: list[str]) -> Sequence[str | None]:
        """Return the splits in the paths, below the folder that holds them all, or else those in lists."""
        start = commonprefix(paths).rfind("/") + 1  # noqa: RUF071
        if splits := splits_in([path[start:] for path in paths]):
            warnings.append(f"Took the splits of {place} from the images' names.")
            return splits
        if not paths or only_split_in(file.stem):  # beside one split's images, lists name other files
            return []
        marks = lists_beside(file, paths, self.split_values).marks(None, warnings)
        return [marks.get(row, "train") for row in range(len(paths))] if marks else []


def _head(cells: NDArray[Any]) -> list[str]:
    """Return a column's first cells after any blanks, as a flag may be written only where it is true."""
    return list(islice(dropwhile(not_, cells), HEAD_ROWS))


def as_texts(cells: Any) -> NDArray[Any]:
    """Return an Arrow column as text, which is empty for a null. Fractions name nothing, and raise ArrowInvalid."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64())
    return cells.cast(pa.large_string()).fill_null("").to_numpy(zero_copy_only=False)


def paths_in(columns: Columns) -> list[str]:
    """Return the paths that the images had: their own, or else those in a column of file names."""
    named = [name for name, cells in columns.items() if name == PATHS or any(map(has_image_extension, cells[:1]))]
    named.sort(key=lambda name: (name != PATHS, not by_name([name], "image")))
    return next((columns[name].tolist() for name in named if all(columns[name])), [])


def all_headings(parts: Sequence[Iterable[str]]) -> list[str]:
    """Return the headings that any of the rows or files has, up to a limit."""
    return list(dict.fromkeys(chain(*parts)))[: len([*chain(*parts[:1])]) + MOST_SPARSE]
