"""Small tables and Parquet files, read through the shipped configs."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import trainer
from trainer.config import validate
from trainer.datasets import load_data
from trainer.errors import UserError
from trainer.objectives import build_objective


def picture(number):
    Image.new("RGB", (4, 4), (number, 120, 250)).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def table(folder, heading, cells, name="train.csv", images=None):
    """Tab-separated, so that a cell may hold any of the marks that divide labels and digits."""
    images = images or range(len(cells))
    for number in images:
        (folder / f"{number}.png").write_bytes(picture(number))
    rows = [f"image\t{heading}", *(f"{number}.png\t{cell}" for number, cell in zip(images, cells, strict=True))]
    (folder / name).write_text("\n".join(rows) + "\n", encoding="utf-8")
    return ["dataset=csv", f"dataset.file={folder / name}", "dataset.cache=false"]


def parquet(folder, metadata=None, **columns):
    images = [{"bytes": picture(number)} for number in range(len(next(iter(columns.values()))))]
    pq.write_table(pa.table({"image": images, **columns}, metadata=metadata), folder / "train.parquet")
    return ["dataset=parquet", f"dataset.root={folder / 'train.parquet'}", "dataset.cache=false"]


def arrays(folder, labels, **more):
    np.savez(folder / "data.npz", x=np.zeros((len(labels), 8, 8), np.uint8), y=np.array(labels), **more)
    return ["dataset=arrays", f"dataset.file={folder / 'data.npz'}"]


def load(*overrides, known=()):
    config = validate(trainer.compose(["dataset.val_fraction=0", *overrides]))
    return load_data(config.dataset, None, build_objective(config.objective).labelling, known)


def refusal(*overrides):
    with pytest.raises(UserError) as caught:
        load(*overrides)
    return str(caught.value)


def values(split):
    return [
        [None if np.isnan(each) else pytest.approx(each, rel=1e-6) for each in row] for row in split.labels.tolist()
    ]
