"""A table's columns, and what their headings mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.images.decode import has_image_extension
from trainer.datasets.labels import Labelling
from trainer.datasets.sources.layouts.words import PERSON
from trainer.datasets.sources.table.rows import Row
from trainer.datasets.split_names import plain
from trainer.datasets.targets.classes import CLASSES

Choice = str | int | None  # "auto", a name, a position from 1, or None for no such column
Find = Callable[[str], list[str]]  # from a cell to the image files that it fits

SPECIFIC_LABEL = re.compile("breed|species|diagnosis|dx")  # as likely the label as a class or category beside it
# The usual names, without case, spaces or punctuation. A pattern counts only where those before find nothing.
USUAL_NAMES = {
    "image": (
        r"(data)?(image|img|photo|picture|file|pic)s?(file)?(name|path|id)?s?|(full|rel|relative)?paths?|fname"
        r"|(图片|图像|照片|文件)(名|名称|路径)?|路径|bild|datei(name)?|fichier|imagen|archivo",
        r"id|idcode|name|编号",
    ),
    "label": (
        r"(label|class|category|target)(name)?|labels|classes|标签|类别|分类|klasse|kategorie|classe|clase|etiqueta",
        r"(label|class|category)(id|index|idx)",
        rf"y|tags?|type|{SPECIFIC_LABEL.pattern}",
        "choice|annotationsresultvaluechoices",  # Label Studio's
    ),
    "group": (r"group(id)?|分组", r"(patient|lesion)(id)?|subjectid"),
}
SUBJECT = re.compile(f"({PERSON})(id|no|nr|num|number|name|code)?")
FEWEST_PIXELS = 16

_PIXEL_NAME = re.compile(r"(pixel|px|pix)\d+|\d+x\d+")
NUMBER = re.compile(r"-?[\d.]+([eE][+-]\d+)?")


@dataclass
class Choices:
    """The keys that choose a table's columns."""

    image_column: str | int = "auto"
    label_column: str | int | Annotated[list[str | int], Field(min_length=1)] = "auto"
    split_column: Choice = "auto"
    group_column: Choice = "auto"
    infer_layout: bool = True
    labelling: Labelling = CLASSES  # has the first say in an "auto" label
    rules: ReadingRules = DEFAULT_RULES


def by_name(header: list[str], role: str, choice: Choice = "auto") -> list[int]:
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
    label = choices.label_column[0] if isinstance(choices.label_column, list) else choices.label_column
    for index, (_, cells) in enumerate(head):
        if any(map(has_image_extension, cells)) and filled_width(cells) > 1 and index + 1 < len(head):
            if any(map(has_image_extension, head[index + 1][1])):
                return None  # the data has begun
        elif len(cells) >= FEWEST_PIXELS and all_numbers(cells):
            return None
        elif pixel_columns(cells) or (by_name(cells, "image", choices.image_column) and by_name(cells, "label", label)):
            return index
    return None


def filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def all_numbers(cells: list[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells[1 : filled_width(cells)]))
