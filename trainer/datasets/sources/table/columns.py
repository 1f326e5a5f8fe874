"""Find a table's header, and the columns that hold the image, the label, the split and the group."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trainer.datasets.sources.folder_scan import SPLIT_OF
from trainer.datasets.sources.table.paths import ImageFinder, has_image_extension
from trainer.datasets.sources.table.rows import Row, Sheet, trim
from trainer.errors import UserError
from trainer.reporting.text import listed

Choice = str | int | None  # "auto", a name, a position from 1, or None for no such column

# The usual names, without case, spaces or punctuation. A second pattern counts only where the first finds nothing.
USUAL_NAMES = {
    "image": (
        r"(image|img|photo|picture|file|pic)s?(file)?(name|path|id)?s?|(full|rel|relative)?paths?|fname"
        r"|(图片|图像|照片|文件)(名|名称|路径)?|路径|bild|datei(name)?|fichier|imagen|archivo",
        r"id|idcode|name|编号",
    ),
    "label": (
        r"(label|class|category|target)(name)?|labels|classes|标签|类别|分类|klasse|kategorie|classe|clase|etiqueta",
        r"(label|class|category)(id|index|idx)|y|breed|species|diagnosis|dx|tags?|type",
    ),
    "split": (r"(data)?split|subset|partition|usage|isvalid|划分",),
    "group": (r"group(id)?|分组", r"(patient|lesion)(id)?|subjectid"),
}
SPLIT_VALUES = {**SPLIT_OF, "dev": "val", "训练": "train", "训练集": "train", "验证": "val", "验证集": "val"}
SPLIT_VALUES |= {"测试": "test", "测试集": "test"}
IS_VALID_VALUES = {"true": "val", "1": "val", "false": "train", "0": "train"}  # fastai's column
FEWEST_PIXELS = 16

_PIXEL_NAME = re.compile(r"(pixel|px|pix)\d+|\d+x\d+")
_NUMBER = re.compile(r"-?[\d.]+([eE][+-]\d+)?")


@dataclass(frozen=True)
class Choices:
    image: Choice = "auto"
    label: Choice = "auto"
    split: Choice = "auto"
    group: Choice = "auto"


@dataclass(frozen=True)
class Columns:
    """Positions from 0."""

    sheet: Sheet
    header: list[str]  # empty when there is none
    first_row: int
    width: int
    image: int | None  # None in a table of pixels
    pixels: list[int]
    label: int
    split: int | None
    group: int | None

    def name(self, position: int) -> str:
        return self.header[position] if position < len(self.header) and self.header[position] else str(position + 1)

    @property
    def label_has_usual_name(self) -> bool:
        return bool(_by_name([self.name(self.label)], "label", "auto"))

    @property
    def split_values(self) -> dict[str, str]:
        return IS_VALID_VALUES if self.split is not None and plain(self.name(self.split)) == "isvalid" else SPLIT_VALUES

    def body(self) -> Iterator[Row]:
        """The rows of data, padded to the full width."""
        heading = self.header[self.label] if self.label < len(self.header) else None
        for number, cells in self.sheet.rows():
            if number < self.first_row:
                continue
            if len(cells) != self.width:
                if "".join(cells[self.width :]).strip():
                    raise ValueError(
                        f"row {number} has more cells than the table's {self.width} columns. "
                        "A value that holds the delimiter needs quotes around it"
                    )
                cells += [""] * (self.width - len(cells))  # noqa: PLW2901
            # Tables that were joined end to end repeat their header.
            if cells[self.label] != heading or list(map(trim, cells[: len(self.header)])) != self.header:
                yield number, cells


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_columns(path: Path, sheets: list[Sheet], choices: Choices, finder: ImageFinder) -> Columns:
    """From the first sheet that makes sense. When none does, the error is that of the likeliest."""
    errors = []
    for sheet in sorted(sheets, key=lambda each: _named_header(each.head, choices) is None):
        try:
            return _Survey(path, sheet, choices, finder).columns()
        except UserError as error:
            errors.append(error)
            if _named_header(sheet.head, choices) is not None:
                break
    raise errors[0]


def _by_name(header: list[str], role: str, choice: Choice) -> list[int]:
    if choice == "auto":
        names = [plain(cell) for cell in header]
        tiers = [[at for at, name in enumerate(names) if re.fullmatch(usual, name)] for usual in USUAL_NAMES[role]]
        return next(filter(None, tiers), [])
    exact = [at for at, cell in enumerate(header) if cell == choice]
    return exact or [at for at, cell in enumerate(header) if isinstance(choice, str) and plain(cell) == plain(choice)]


def _pixel_columns(header: list[str]) -> list[int]:
    """In the order of their numbers, since a table sorted by heading has pixel10 before pixel2."""
    found = [at for at, cell in enumerate(header) if _PIXEL_NAME.fullmatch(plain(cell))]
    found.sort(key=lambda at: [int(number) for number in re.findall(r"\d+", header[at])])
    return found if len(found) >= FEWEST_PIXELS else []


def _named_header(head: list[Row], choices: Choices) -> int | None:
    """The index of the first row that names both an image and a label, or pixels."""
    for index, (_, cells) in enumerate(head):
        if any(map(has_image_extension, cells)) and _width(cells) > 1 and index + 1 < len(head):
            if any(map(has_image_extension, head[index + 1][1])):
                return None  # the data has begun
        elif len(cells) >= FEWEST_PIXELS and _all_numbers(cells):
            return None
        elif _pixel_columns(cells) or (
            _by_name(cells, "image", choices.image) and _by_name(cells, "label", choices.label)
        ):
            return index
    return None


def _width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _all_numbers(cells: list[str]) -> bool:
    return all(map(_NUMBER.fullmatch, cells[1 : _width(cells)]))


class _Survey:
    """Decides by the names in the header, and where they do not tell, by what the first rows hold."""

    def __init__(self, path: Path, sheet: Sheet, choices: Choices, finder: ImageFinder) -> None:
        self.path, self.sheet, self.choices, self.finder = path, sheet, choices, finder
        head = sheet.head
        named = _named_header(head, choices)
        header_at, start = self._unnamed_header(head) if named is None else (named, named + 1)
        self.header = [] if header_at is None else head[header_at][1][: _width(head[header_at][1])]
        if start == len(head):
            list(sheet.rows())  # a fault may have cut the head short
            raise UserError(f"{path} has a header and no rows below it. Add a row for each image.")
        self.first_row = head[start][0]
        widths = Counter(_width(cells) for _, cells in head[start:])
        # A column without a heading counts when the header leaves a place for it.
        self.width = len(head[header_at][1]) if header_at is not None else max(widths, key=lambda w: (widths[w], w))
        self.values = [
            [cells[at] for _, cells in head[start:] if at < len(cells) and cells[at]] for at in range(self.width)
        ]

    def columns(self) -> Columns:
        pixels = _pixel_columns(self.header)
        bare_pixels = not self.header and self.width > FEWEST_PIXELS and _all_numbers(self.sheet.head[-1][1])
        image = None if pixels or bare_pixels else self._required("image", self._image_candidates)
        label = self._required("label", lambda: [0] if bare_pixels else self._label_candidates({image, *pixels}))
        if label == image:
            raise UserError(f"dataset.image_column and dataset.label_column are the same column of {self.path}.")
        if bare_pixels:
            pixels = [at for at in range(self.width) if at != label]
        others = [at for at in range(self.width) if at not in {image, label}]
        split = self._optional(
            "split", lambda: self._named("split", others) or list(filter(self._holds_splits, others))
        )
        group = self._optional("group", lambda: self._named("group", [at for at in others if at != split]))
        return Columns(self.sheet, self.header, self.first_row, self.width, image, pixels, label, split, group)

    def _unnamed_header(self, head: list[Row]) -> tuple[int | None, int]:
        """The indices of the header, if there is one, and of the first row of data."""

        def is_data(cells: list[str]) -> bool:
            if _width(cells) > FEWEST_PIXELS and _all_numbers(cells):
                return True
            return sum(map(bool, cells)) > 1 and any(has_image_extension(c) or self.finder.find(c) for c in cells if c)

        start = next((index for index, (_, cells) in enumerate(head) if is_data(cells)), None)
        if start is None:
            widest = max(range(len(head)), key=lambda index: _width(head[index][1]))
            return widest, widest + 1
        later = {pair for _, cells in head[start:] for pair in enumerate(cells) if pair[1]}
        while start and _width(head[start - 1][1]) > 1:
            above = head[start - 1][1]
            if not later & set(enumerate(above)) and not any(map(_NUMBER.fullmatch, above)):
                return start - 1, start
            start -= 1  # data whose image is missing, which is reported later
        return None, start

    def _image_candidates(self) -> list[int]:
        found = {at: [tuple(self.finder.find(cell)) for cell in cells] for at, cells in enumerate(self.values)}
        counts = {at: sum(map(bool, paths)) for at, paths in found.items()}
        labels = self._named("label", list(found))
        real = [at for at in found if counts[at] and counts[at] * 2 >= len(found[at]) and at not in labels]
        most = max((len(set(found[at])) for at in real), default=0)
        real = [at for at in real if len(set(found[at])) * 2 > most]  # labels that are numbers match few files
        spelt_out = [at for at in real if has_image_extension(self.values[at][0])]
        named = self._named("image", list(found))
        if named and plain(self.header[named[0]]) not in ("id", "name"):
            # A column of row numbers may match numbered files by chance, so it never beats a better name.
            real = [at for at in named if at in real] or spelt_out or named
        else:
            real = spelt_out or self._named("image", real) or real or named
        real = real or [at for at, cells in enumerate(self.values) if any(map(has_image_extension, cells))]
        return list({tuple(found[at]) if counts[at] else at: at for at in real}.values())  # those that agree are one

    def _label_candidates(self, taken: set[int | None]) -> list[int]:
        free = [at for at in range(self.width) if at not in taken]
        if named := self._named("label", free):
            return named
        known = {at for role in ("image", "split", "group") for at in self._named(role, free)}
        unnamed = {at for at, name in enumerate(self.header) if not name}  # such as the index that pandas writes
        free = [at for at in free if self.values[at] and at not in known | unnamed]
        return [at for at in free if not self._holds_splits(at)] or free

    def _holds_splits(self, position: int) -> bool:
        return bool(self.values[position]) and all(cell.casefold() in SPLIT_VALUES for cell in self.values[position])

    def _named(self, role: str, among: list[int]) -> list[int]:
        allowed = set(among)
        return _by_name([cell if at in allowed else "" for at, cell in enumerate(self.header)], role, "auto")

    def _required(self, role: str, candidates: Callable[[], list[int]]) -> int:
        if (position := self._optional(role, candidates)) is None:
            raise self._error(f"Cannot tell which column of {self.path} holds the {role}", role)
        return position

    def _optional(self, role: str, candidates: Callable[[], list[int]]) -> int | None:
        choice = getattr(self.choices, role)
        if choice is None:
            return None
        if isinstance(choice, int):
            found = [choice - 1] if 0 < choice <= self.width else _by_name(self.header, role, str(choice))
        else:
            found = candidates() if choice == "auto" else _by_name(self.header, role, choice)
        if len(found) > 1:
            names = listed(self.header[at] if at < len(self.header) else at + 1 for at in found)
            raise self._error(f"More than one column of {self.path} could hold the {role} ({names})", role)
        if not found and choice != "auto":
            raise self._error(f"dataset.{role}_column={choice}: {self.path} has no such column", role)
        return found[0] if found else None

    def _error(self, problem: str, role: str) -> UserError:
        seen = f"Its columns are {listed(map(repr, self.header), 30)}"
        if not self.header:
            seen = f"It has no header, and its rows look like {listed(map(repr, self.sheet.head[-1][1]))}"
        return UserError(f"{problem}. {seen}. Set dataset.{role}_column to a name, or to a position from 1.")
