"""Lists of labels that are written as text."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

SEPARATORS = "|;,"  # the first that is in use wins, since a name is likelier to hold a later one

_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\[^\n])*'|"(?:[^"\\\n]|\\[^\n])*\"""")
_LIST = re.compile(r"""\[.*\]|[({]\s*(['"].*)?[)}]""", re.DOTALL)


class LabelList(list[str]):
    """An image's labels. As text they are a cell that `dataset=csv` reads back."""

    def __str__(self) -> str:
        is_plain = not any(mark in name for name in self for mark in f"{SEPARATORS}[({{")
        return ";".join(self) if is_plain else json.dumps(self, ensure_ascii=False)


def is_list(cell: str) -> bool:
    return bool(_LIST.fullmatch(cell))


def separator_of(cells: Collection[str], known: Collection[str], *, has_lists: bool) -> str | None:
    """Choose one separator for all cells. Where some are lists already, a space is part of a name."""
    cells = [cell for cell in cells if cell not in known]
    for mark in SEPARATORS:
        if any(mark in cell for cell in cells):
            uses = Counter(part for cell in cells for part in set(parts_of(cell, mark)))
            return mark if not has_lists or max(uses.values(), default=0) > 1 else None
    return None if has_lists or any(" " in name for name in known) else " "


def parts_of(cell: str, separator: str | None) -> list[str]:
    parts = [cell] if separator is None else cell.split(separator.strip() or None)
    parts = _items(cell) if is_list(cell) else parts
    return [re.sub(r"^(-?\d+)\.0+$", r"\1", part) for part in map(str.strip, parts) if part]


def _items(cell: str) -> list[str]:
    """Return the items of a list as JSON, Python or NumPy writes it. NumPy leaves out the commas."""
    cell = re.sub(r'^\{"\w+": *(\[[^]]*\])\}$', r"\1", cell)  # as in {"choices": ["cat", "blurred"]}
    with suppress(ValueError, RecursionError):
        return [each if isinstance(each, str) else json.dumps(each) for each in json.loads(cell)]
    inner = cell[1:-1]
    if not _QUOTED.sub("", inner).strip(", \n"):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(each) for each in _QUOTED.findall(inner)]
    are_numbers = not re.search(r"[^\d\s.]", inner)
    return [each.rstrip(".") for each in inner.split()] if are_numbers else re.split(f"[{SEPARATORS}]", inner)
