"""The split column among the columns of Parquet files, shards and arrays that hold neither images nor labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.sources.table.rows import HEAD_ROWS
from trainer.datasets.split_column import SplitValues, read_splits, split_columns
from trainer.errors import UserError
from trainer.reporting.text import listed

Columns = dict[str, NDArray[Any]]  # a text for each row, by heading


@dataclass(frozen=True)
class SplitChoice:
    """The keys that say which rows are for training. The files in conf/dataset/ explain them."""

    split_column: str | None = "auto"
    split_values: SplitValues = None

    def splits(self, place: object, columns: Columns, warnings: list[str]) -> tuple[list[str], NDArray[Any]]:
        """Return the columns that hold the split, if any do, and each row's split or None."""
        used = [self.split_column] if self.split_column else []
        if self.split_column == "auto":
            used = split_columns({name: cells[:HEAD_ROWS].tolist() for name, cells in columns.items() if name})
        elif not columns.keys() >= {*used}:
            raise UserError(f"dataset.split_column={used[0]}: {place} has only {listed(filter(None, columns))}.")
        if not used:
            return [], np.array([])
        splits = read_splits(place, {name: columns[name].tolist() for name in used}, self.split_values)
        warnings.append(f"Took the splits of {place} from {listed(used)}.")
        return used, np.array(splits, object)
