"""Photos with known faults, and audits of them."""

import csv

import numpy as np
from PIL import Image, ImageOps

from tests.training.frozen import COLOURS
from trainer import cli

ODD_NAME = "=1+1 <img src=x onerror=alert(1)> \"ü\", '猫'.png"


def photo(seed, colour=(128, 128, 128), size=(96, 72)):
    """Blotches of light and dark on one colour, which no other seed gives."""
    random = np.random.default_rng(seed)
    light = np.asarray(Image.fromarray(random.normal(0, 22, (9, 12)).astype(np.float32)).resize(size, Image.BICUBIC))
    return Image.fromarray((colour + random.normal(0, 4, 3) + light[:, :, None]).clip(0, 255).astype(np.uint8))


def write_spoilt(root):
    for label, (name, colour) in enumerate(COLOURS.items()):
        for split, numbers in (("train", range(30)), ("test", range(30, 38))):
            (root / split / name).mkdir(parents=True)
            for number in numbers:
                photo([label, number], colour).save(root / split / name / f"{number}.png")
    photo(1, COLOURS["red"]).save(root / "train" / "blue" / ODD_NAME)
    photo(2, COLOURS["green"]).save(root / "train" / "red" / "wrong.png")
    photo(3, COLOURS["blue"]).save(root / "test" / "green" / "mistake.png")
    ImageOps.mirror(Image.open(root / "train/red/3.png")).resize((64, 48)).save(root / "test/red/leak.jpg", quality=60)
    Image.open(root / "train/green/4.png").resize((72, 54)).save(root / "train/green/smaller.jpg")
    Image.fromarray(np.indices((72, 96)).sum(0) // 4 % 2 == 0).convert("RGB").save(root / "train/green/stray.png")
    return root


def audit(output, *overrides):
    assert cli.main(["task=audit", f"output={output}", *map(str, overrides)]) == 0
    return output


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def suspects(output, issue):
    return [row for row in rows_of(output / "suspects.csv") if row["issue"] == issue]


def recipe(root, weights):
    model = "model.name=test_vit", f"model.weights_file={weights}", "transform.size=64"
    return [
        "experiment=photos",
        *model,
        "strategy=cpu",
        "dataset=folder",
        f"dataset.root={root}",
        "dataset.download=false",
    ]
