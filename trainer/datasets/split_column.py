"""The split that a column gives each row: by its name, by a flag such as is_train, or by a number."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Literal

from trainer.config.overrides import quote, shell_word
from trainer.datasets.label_checks import truth_of
from trainer.datasets.split_names import SPLIT_OF_CELL, SPLIT_OF_VALUE, SPLITS, only_split_in, plain
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

# dataset.split_values: each cell's split, or None to leave its rows out.
SplitValues = Mapping[str | int | bool, Literal["train", "val", "test"] | None] | None
TextColumns = Mapping[str, Sequence[str]]  # cells by their heading

_HEADING = re.compile(r"(data(set)?|official|eval|train\w*)?(split|partition)(id|name|type)?|划分")
_FLAG_HEADING = re.compile(r"(is|in|for)?(\w+?)(?:set|split|data|image|flag|mask|idx|index|indices)?")


def split_columns(columns: TextColumns, strict_reading: bool = True) -> list[str]:
    """Find the column that holds the split, or its columns of flags, from the first cells of those without a role."""
    if not strict_reading:
        columns = {name: cells for name, cells in columns.items() if _is_plain_split(name, cells)}
    named = [name for name in columns if any(map(_HEADING.fullmatch, _plain_names(name)))]
    filled = [name for name, cells in columns.items() if _are_mostly_splits(cells)]
    found = named or filled
    if len(found) > 1:
        raise UserError(f"The split could be in {listed(found)}. Set dataset.split_column to one of them.")
    flags = [name for name, cells in columns.items() if _split_marked_by(name, cells)]
    vague = [name for name in columns if plain(name) in ("subset", "usage")]
    return found or flags or vague[:1]


def may_be_splits(cells: Sequence[str]) -> bool:
    """Tell whether many cells say train. The rest, such as query and gallery, are for the user to explain."""
    return 4 * [*map(plain, cells)].count("train") > len(cells)


def read_splits(
    place: object, columns: TextColumns, values: SplitValues = None, numbers: Sequence[int] = ()
) -> list[str | None]:
    """Return each row's split, or None for a row that `values` leaves out. `numbers` name the rows in a message."""
    found = [_read_column(place, heading, cells, values, numbers) for heading, cells in columns.items()]
    # Beside is_val, a 0 in is_train does not mean test.
    return [max(row, key=("train", "test", "val", None).index) for row in zip(*found, strict=True)]


def _read_column(
    place: object, heading: str, cells: Sequence[str], values: SplitValues, numbers: Sequence[int]
) -> list[str | None]:
    counts, marked = Counter(cells), _split_marked_by(heading, cells)
    given = {str(cell).casefold(): split for cell, split in (values or {}).items()}
    usual = _splits_by_flag(marked, counts) if marked else _splits_by_number(counts)
    splits = {cell: given.get(cell.casefold(), usual.get(cell) or _split_by_name(cell)) for cell in counts}
    if "" in splits.values():
        rows = [number for number, cell in zip(numbers or count(1), cells, strict=False) if splits[cell] == ""]
        unknown = listed(repr(cell) for cell in counts if splits[cell] == "")
        advice = _advice(heading, counts, splits)
        raise UserError(f"{place}: the split is {unknown} in {row_list(rows)} of {heading}. {advice}")
    return [splits[cell] for cell in cells]


def _plain_names(heading: str) -> tuple[str, str]:
    """Return a heading and its last part, which tells the role of a nested field such as meta.split."""
    return plain(heading), plain(heading.rpartition(".")[2])


def _are_mostly_splits(cells: Sequence[str]) -> bool:
    return 2 * sum(plain(cell) in SPLIT_OF_VALUE for cell in cells) > len(cells)


def _is_plain_split(heading: str, cells: Sequence[str]) -> bool:
    is_named = re.fullmatch("(data)?split|subset|partition|usage|isvalid|划分", plain(heading))
    return bool(is_named) or all(cell.casefold() in SPLIT_OF_CELL for cell in cells)


def _split_marked_by(heading: str, cells: Sequence[str]) -> str:
    """Return the split that a column of yes and no marks, such as is_train. Empty for any other column."""
    for match in map(_FLAG_HEADING.fullmatch, _plain_names(heading)):
        if match and match[2] in SPLIT_OF_VALUE and any(cells):
            is_flag = match[1] or 2 * sum(truth_of(cell) is not None for cell in cells) > len(cells)
            return SPLIT_OF_VALUE[match[2]] if is_flag else ""
    return ""


def _splits_by_flag(marked: str, counts: Counter[str]) -> dict[str, str]:
    """Take a yes for the `marked` split, and a no for the other. A blank is a no only where there is no other."""
    truths = {cell: truth_of(cell) for cell in counts}
    if 0 not in truths.values():
        truths[""] = 0
    other = "test" if marked == "train" else "train"
    return {cell: marked if truth else other for cell, truth in truths.items() if truth in (0, 1)}


def _split_by_name(cell: str) -> str:
    return SPLIT_OF_VALUE.get(plain(cell)) or only_split_in(cell)


def _splits_by_number(counts: Counter[str]) -> dict[str, str]:
    """Take 0, 1 and 2, or 1, 2 and 3, for train, val and test, if the first has most of the rows."""
    numbers = sorted(counts)
    is_usual = numbers in (list("012"), list("123")) and 2 * counts[numbers[0]] > counts.total()
    return dict(zip(numbers, SPLITS, strict=True)) if is_usual else {}


def _advice(heading: str, counts: Counter[str], splits: dict[str, str | None]) -> str:
    """Ask what the cells mean. The example trains on the commonest at most, so that no test row is trained on."""
    unknown = [cell for cell, _ in counts.most_common() if splits[cell] == ""]
    example = dict.fromkeys(unknown[:10], "null" if any(splits.values()) else "test")
    if "train" not in splits.values():
        example[unknown[0]] = "train"
    pairs = ", ".join(f"{cell if cell.isdecimal() else quote(cell)}: {split}" for cell, split in example.items())
    override = shell_word(f"dataset.split_values={{{pairs}}}")
    advice = f"Say which are train, val or test, or null to leave them out, as in {override}."
    is_named = "train" in splits.values() and _HEADING.fullmatch(plain(heading))
    if is_named or {"val", "test"} & {*splits.values()} or all(map(str.isdecimal, counts)):
        return advice
    return f"{advice} If the column is not about training and testing, set dataset.split_column=null."
