"""Reads any source through the shipped config, and writes class folders with lists beside them."""

from pathlib import Path

import pytest

from tests.datasets.image_files import write_files
from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.errors import UserError

NAMES = [f"{name}/{name[0]} {number}" for name in ("fig", "yew") for number in range(4)]
HELD = NAMES[1::4]


def configured(source, root, *overrides):
    place = [f"dataset.{'file' if source in ('arrays', 'csv') else 'root'}={root}"]
    place += [] if source == "arrays" else ["dataset.cache=false"]
    return validate(
        compose([f"dataset={source}", *place, "dataset.val_fraction=0", "dataset.overlap=keep", *overrides])
    ).dataset


def load(*arguments, known=()):
    return load_data(configured(*arguments), known_classes=known)


def refusal(*arguments):
    with pytest.raises(UserError) as caught:
        load(*arguments)
    return str(caught.value)


def with_lists(root, lists):
    write_files(root / "images", *(f"{name}.jpg" for name in NAMES))
    for name, lines in lists.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("".join(f"{line}\n" for line in lines))
    return root


def names_in(split):
    return ["/".join(Path(split.images.name(row)).with_suffix("").parts[-2:]) for row in split.rows]


def table_of(names):
    return ["image,label", *(f"images/{name}.jpg,{name[:3]}" for name in names)]
