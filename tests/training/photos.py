"""Folders of small photos, and the ones that a run validates on."""

import csv
from pathlib import Path

from PIL import Image

import trainer
from tests.datasets.image_files import noise


def add_photos(root, numbers):
    for number in numbers:
        path = root / ("ash", "elm")[number % 2] / f"{number * 7919 % 1000:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(number, 16, 16)).save(path)
    return root


def validated(run):
    trainer.load(run).evaluate(split="val", output=run / "rows.csv", overwrite=True)
    with (run / "rows.csv").open(encoding="utf-8-sig") as file:
        return {Path(row["path"]).name for row in csv.DictReader(file)}
