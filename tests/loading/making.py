"""Loaders over known pixels, through the shipped configs."""

import numpy as np
import torch
from PIL import Image

import trainer
from trainer.config import validate
from trainer.datasets import ArrayImages, Split
from trainer.loading.build import Consumer
from trainer.training.build_loaders import make_loader

SPECKLE = "+transform.train.speckle._target_=tests.loading.steps.speckle"


def noise_images(count=50):
    return np.random.default_rng(0).integers(1, 256, (count, 32, 32, 3), dtype=np.uint8)


def loader_of(pixels, *overrides, training=True, labels=None, **consumer):
    """Unless `labels` are given, each image's label is its row."""
    config = validate(trainer.compose(["loader.batch_size=16", "loader.num_workers=0", *overrides]))
    split = Split.whole(ArrayImages(pixels), np.arange(len(pixels)) if labels is None else labels)
    return make_loader(config, split, len(pixels), Consumer(**{"model_cores": 0, **consumer}), training=training)


def epoch_of(batches):
    images, labels = zip(*batches, strict=True)
    return torch.cat(images).cpu(), torch.cat(labels).cpu()


def same(first, second):
    return all(torch.equal(*pair) for pair in zip(first, second, strict=True))


def write_photos(root, sizes, seed=0):
    rng = np.random.default_rng(seed)
    for index, size in enumerate(sizes):
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(0, 256, (6, 6, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(root / "ab"[index % 2] / f"{index:02}.png")
    return ["dataset=folder", f"dataset.root={root}", "dataset.val_fraction=0", "loader.batch_size=4"]
