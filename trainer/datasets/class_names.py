"""Names for classes that the data only numbers."""

from dataclasses import replace

from trainer.config.paths import absolute
from trainer.config.schema import DatasetConfig
from trainer.datasets.base import Data
from trainer.datasets.damage import reading
from trainer.errors import UserError
from trainer.reporting.text import listed


def with_class_names(data: Data, config: DatasetConfig) -> Data:
    """Rename the classes as dataset.class_names says. A class that has one of those names already keeps it."""
    if not config.class_names or data.details.get("renamed"):
        return data
    names = _names(config)
    classes = [names.get(str(int(each)) if each.isdecimal() else each, each) for each in data.classes]
    if unnamed := sorted({*classes} - {*names.values()}):
        raise UserError(
            f"dataset.class_names has no name for {listed(unnamed)}. A list starts at class 0. For other labels, "
            "write a mapping such as {1:oak,2:ash}."
        )
    if len(set(classes)) < len(classes):
        raise UserError(f"dataset.class_names must differ from each other: {listed(classes)}.")
    return replace(data, classes=classes, details=data.details | {"renamed": True})


def _names(config: DatasetConfig) -> dict[str, str]:
    """Return the names by their labels. A file has one on each line, and is found from the data's folder."""
    given = config.class_names or []
    if isinstance(given, str):
        place = absolute(config.arguments.get("root") or config.arguments.get("file") or ".")
        file = (place if place.is_dir() else place.parent) / given
        with reading(file, "dataset.class_names", "Give a list, or a UTF-8 file with a name on each line."):
            given = list(map(str.strip, file.read_text(encoding="utf-8-sig").strip().splitlines()))
    return {str(label): name for label, name in (given.items() if isinstance(given, dict) else enumerate(given))}
