"""A table's columns, and what their headings mean."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.labels import CLASSES, Labelling
from trainer.datasets.sources.table.rows import Row, Sheet, trim
from trainer.datasets.split_names import plain

Choice = str | int | None  # "auto", a name, a position from 1, or None for no such column
Find = Callable[[str], list[str]]  # from a cell to the image files that it fits

SPECIFIC_LABEL = re.compile("breed|species|diagnosis|dx")  # as likely the label as a class or category beside it
# The usual names, without case, spaces or punctuation. A pattern counts only where those before find nothing.
USUAL_NAMES = {
    "image": (
        r"(image|img|photo|picture|file|pic)s?(file)?(name|path|id)?s?|(full|rel|relative)?paths?|fname"
        r"|(图片|图像|照片|文件)(名|名称|路径)?|路径|bild|datei(name)?|fichier|imagen|archivo",
        r"id|idcode|name|编号",
    ),
    "label": (
        r"(label|class|category|target)(name)?|labels|classes|标签|类别|分类|klasse|kategorie|classe|clase|etiqueta",
        r"(label|class|category)(id|index|idx)",
        rf"y|tags?|type|{SPECIFIC_LABEL.pattern}",
    ),
    "group": (r"group(id)?|分组", r"(patient|lesion)(id)?|subjectid"),
}
SUBJECT = re.compile(
    r"(subject|subj|person|patient|speaker|participant|volunteer|individual|identity|user|writer|signer|driver|actor"
    r"|donor)(id|no|nr|num|number|name|code)?|受试者|患者|病人"
)
FEWEST_PIXELS = 16

_PIXEL_NAME = re.compile(r"(pixel|px|pix)\d+|\d+x\d+")
NUMBER = re.compile(r"-?[\d.]+([eE][+-]\d+)?")


@dataclass(frozen=True)
class Choices:
    """The columns that the user asked for."""

    image: Choice = "auto"
    label: Choice | list[str | int] = "auto"
    split: Choice = "auto"
    group: Choice = "auto"
    labelling: Labelling = CLASSES  # has the first say in an "auto" label
    rules: ReadingRules = DEFAULT_RULES


@dataclass(frozen=True)
class Columns:
    """Where a sheet's header, rows and columns are. Positions count from 0."""

    sheet: Sheet
    header: list[str]  # empty when there is none
    header_row: int
    first_row: int
    width: int
    image: int | None  # None in a table of pixels
    pixels: list[int]
    labels: list[int]  # several when each class has its own
    splits: list[int]  # several when each split has its own flag
    group: int | None
    group_is_guess: bool

    def name(self, position: int) -> str:
        return self.header[position] if position < len(self.header) and self.header[position] else str(position + 1)

    @property
    def label_has_usual_name(self) -> bool:
        return bool(by_name([self.name(self.labels[0])], "label", "auto"))

    def body(self, find: Find, commented_out: list[int]) -> Iterator[Row]:
        """Yield the rows of data, padded to the full width, and note the numbers of comments that are as wide."""
        label = self.labels[0]
        heading = self.header[label] if label < len(self.header) else None
        for number, cells in self.sheet.rows():
            if self.sheet.is_comment(cells):
                if not filled_width(cells) <= self.width <= len(cells) or number <= self.header_row:
                    continue
                # A file's name or a label may start with # too.
                if cells[0][1:2].isspace() or not (self.image is None or find(trim(cells[self.image]))):
                    if number >= self.first_row:
                        commented_out.append(number)
                    continue
            elif number < self.first_row:
                continue
            if len(cells) != self.width:
                if "".join(cells[self.width :]).strip():
                    raise ValueError(
                        f"row {number} has more cells than the table's {self.width} columns. "
                        "A value that holds the delimiter needs quotes around it"
                    )
                cells += [""] * (self.width - len(cells))  # noqa: PLW2901
            # Tables that were joined end to end repeat their header.
            if cells[label] != heading or list(map(trim, cells[: len(self.header)])) != self.header:
                yield number, cells


def by_name(header: list[str], role: str, choice: Choice) -> list[int]:
    """Find the columns with the chosen heading or, for auto, with one that is usual for their role."""
    if choice == "auto":
        # A comma divides a heading such as spacing[x,y], and its end is no name.
        names = [plain(cell) if cell.count("]") <= cell.count("[") else "" for cell in header]
        tiers = [[at for at, name in enumerate(names) if re.fullmatch(usual, name)] for usual in USUAL_NAMES[role]]
        return next(filter(None, tiers), [])
    exact = [at for at, cell in enumerate(header) if cell == choice]
    return exact or [at for at, cell in enumerate(header) if isinstance(choice, str) and plain(cell) == plain(choice)]


def pixel_columns(header: list[str]) -> list[int]:
    """Find the columns of pixels, in the order of their numbers: a sorted table has pixel10 before pixel2."""
    found = [at for at, cell in enumerate(header) if _PIXEL_NAME.fullmatch(plain(cell))]
    found.sort(key=lambda at: [int(number) for number in re.findall(r"\d+", header[at])])
    return found if len(found) >= FEWEST_PIXELS else []


def named_header(head: list[Row], choices: Choices) -> int | None:
    """Return the index of the first row that names both an image and a label, or pixels."""
    label = choices.label[0] if isinstance(choices.label, list) else choices.label
    for index, (_, cells) in enumerate(head):
        if any(map(has_image_extension, cells)) and filled_width(cells) > 1 and index + 1 < len(head):
            if any(map(has_image_extension, head[index + 1][1])):
                return None  # the data has begun
        elif len(cells) >= FEWEST_PIXELS and all_numbers(cells):
            return None
        elif pixel_columns(cells) or (by_name(cells, "image", choices.image) and by_name(cells, "label", label)):
            return index
    return None


def filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def all_numbers(cells: list[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells[1 : filled_width(cells)]))
