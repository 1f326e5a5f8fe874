"""What tags and numbers share: a float32 column for each of the model's outputs, with NaN where it is unknown."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from trainer.datasets.base import Indices, Labels
from trainer.datasets.label_checks import label_columns
from trainer.datasets.labels import BadLabel, BuiltInLabelling, Cells, as_array, refuse_unknown
from trainer.datasets.split_names import plain
from trainer.errors import UserError
from trainer.reporting.text import listed

Value = str | float | None
Row = tuple[Value, ...]
MOST_VALUES = 2**30  # images × outputs, at 4 bytes each

# Headings of numbers that say which row it is, and nothing of its image.
_BOOKKEEPING = re.compile(r"(.*[\W_])?(id|idx)|index|k?fold|.*[a-z]I[dD]|no\.?|nr\.?|row|#|unnamed.*|__.*__|")
# Headings that are more often about the file, or about its labelling, than about what it shows.
_ABOUT_THE_FILE = re.compile(
    r"(image|img|file|orig(inal)?|is)?(width|height|[wh]|size|bytes|kb|channels|dpi|resolution|frame(no|number)?|batch"
    r"|time(stamp)?|date|year|confidence|verified|reviewed|checked|difficult|duplicate|corrupt(ed)?"
    r"|camera|site|session|sequence|version|annotator)(px)?"
)


class ColumnLabelling(BuiltInLabelling):
    reads_numbers_itself = True
    unknown_cells = "Blank values"

    @abstractmethod
    def columns_of(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]: ...

    def all_of(self, chosen: list[str]) -> list[str]:
        """Return the columns that could hold labels, unless some of them may be bookkeeping."""
        others = [name for name in chosen if not _ABOUT_THE_FILE.fullmatch(plain(name))]
        doubtful = [name for name in chosen if name not in others]
        is_one_side = list(map(plain, doubtful)) in (["width"], ["height"])  # an image's size would have both
        if others and doubtful and not is_one_side and not self.known:
            self.rules.doubt(
                f"The columns {listed(doubtful)} may be bookkeeping, and not "
                f"{self.noun}s. To learn the others, set {label_columns(others)}. For all, set {label_columns(chosen)}."
            )
        return chosen

    def plain(self, values: Any, split: str) -> list[Any]:
        """Return for each image a text that is still to be read, or a tuple of values."""
        if not isinstance(values, list | tuple):
            if not (array := as_array(values)).ndim:
                raise UserError(f"The {split} labels are a single value. Give one for each image.")
            if array.dtype.kind in "biuf" and array.ndim <= 2 and array.size:  # the same as below, at once
                numbers = array.reshape(len(array), -1).astype(np.float64)
                return list(map(tuple, np.where(np.isnan(numbers), np.array(None), numbers).tolist()))
            values = array.tolist()
        rows: list[Any] = []
        shared: dict[Any, Any] = {}
        for at, given in enumerate(values):
            try:
                rows.append(given if isinstance(given, Cells) else shared.setdefault(row := _row(given), row))
            except (TypeError, OverflowError) as error:
                raise BadLabel.of(split, at, "it is not text, a number or a flat list of those.") from error
        return rows

    def numbered(
        self, labels: Mapping[str, list[Any]], names: Sequence[str] | None, warnings: list[str]
    ) -> tuple[list[str], dict[str, Labels]]:
        classes, arrays = self.columns_of(labels, names, warnings)
        for split in [split for split, each in arrays.items() if np.isnan(each).all()]:
            if split == "train":
                raise UserError(f"Every training value of {listed(classes)} is blank. Fill them in.")
            warnings.append(f"Passed over the {split} split: its {len(arrays.pop(split)):,} images have no labels.")
        blank = [name for name, each in zip(classes, arrays["train"].T, strict=True) if np.isnan(each).all()]
        if unused := [name for name in blank if name not in self.known]:
            warnings.append(f"Left out {listed(unused)}, for being blank in every training row.")
            kept = ~np.isin(classes, unused)
            classes = [name for name in classes if name not in unused]
            arrays = {split: np.ascontiguousarray(each[:, kept]) for split, each in arrays.items()}
        if unknown := sum(int(np.isnan(each).sum()) for each in arrays.values()):
            warnings.append(
                f"{self.unknown_cells} are unknown, and left out of the loss and the scores: {unknown:,} in all."
            )
        return classes, arrays

    def names_for(self, rows: Mapping[str, list[Row]], names: Sequence[str] | None, lone: str) -> list[str]:
        """Return a name for each place in the rows, which must be alike in length."""
        width = len(names or rows["train"][0])
        refuse_too_many(sum(map(len, rows.values())), width)
        for split, each in rows.items():
            if (at := next((at for at, row in enumerate(each) if len(row) != width or not row), None)) is not None:
                wanted = f"one for each of {listed(names)}" if names else f"{width or 1}, as many for every image"
                raise BadLabel.of(split, at, f"it has {len(each[at])} values. Give {wanted}.")
        for offered in (names, self.headings, self.known):
            if offered and len(offered) == width:
                return list(offered)
        return [lone] if width == 1 else [f"{lone}_{at}" for at in range(width)]

    def renumbered(self, labels: Labels, rows: Indices, names: list[str], model_names: list[str]) -> Labels:
        refuse_unknown(names, model_names, f"{self.noun}s")
        found = np.full((len(labels), len(model_names)), np.nan, np.float32)
        found[:, [model_names.index(name) for name in names]] = labels
        return found


def refuse_too_many(images: int, outputs: int) -> None:
    if images * outputs > MOST_VALUES:
        raise UserError(
            f"{images:,} images with {outputs:,} different labels are over the limit of {MOST_VALUES:,} values. "
            "Remove the rarest labels, or choose another dataset.label_column."
        )


def is_bookkeeping(heading: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(heading) or _BOOKKEEPING.fullmatch(heading.casefold()))


def _row(given: Any) -> str | Row:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, set | frozenset):
        given = sorted(given)
    if isinstance(given, list | tuple):
        return tuple(map(_value, given))
    return value if isinstance(value := _value(given), str) else (value,)


def _value(given: Any) -> Value:
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, bytes):
        return given.decode(errors="backslashreplace")
    if isinstance(given, float | Real | Decimal):
        return None if math.isnan(number := float(given)) else number
    if hasattr(given, "tolist"):
        return _value(given.tolist())
    raise TypeError(given)
