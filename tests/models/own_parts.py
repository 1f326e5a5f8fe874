"""A user's own models, losses and data, named in the tests by `_target_`."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import trainer
from trainer.datasets import ArrayImages, Data, Split

SIDES = ["left", "right", "top"]


class Net(nn.Module):
    def __init__(self, num_classes, in_channels, width=4):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(in_channels, width, 3), nn.BatchNorm2d(width), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Linear(4 * width, num_classes)

    def forward(self, images):
        return self.head(self.stem(images).flatten(1))


class WithFeatures(Net):
    def forward(self, images):
        return super().forward(images), images.mean()


class Branching(Net):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)


def make_net(num_classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes))


def seven_outputs():
    return make_net(7)


def no_module():
    return "net"


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, logits, labels):
        return scaled(logits, labels, self.factor)


def scaled(logits, labels, factor=1):
    return nn.functional.cross_entropy(logits, labels) * factor


def adjusted(logits, labels, class_counts):
    return nn.functional.cross_entropy(logits + torch.tensor(class_counts).log(), labels)


def unreduced(logits, labels):
    return nn.functional.cross_entropy(logits, labels, reduction="none")


def lit(side, height, width, channels=3, seed=0):
    """Dark noise with one bright half."""
    pixels = np.random.default_rng(seed).integers(0, 100, (height, width, channels), np.uint8)
    half = {"left": np.s_[:, : width // 2], "right": np.s_[:, width // 2 :], "top": np.s_[: height // 2]}[side]
    pixels[half] += 155
    return pixels


def load_sides(train_size, test_size, root, download, channels=3, white=None):
    """16×16 images, half of them lit on the left. With `white`, floats from -white to white."""

    def split(count, first_seed):
        labels = np.resize([0, 0, 1, 2], count)
        pixels = np.stack([lit(SIDES[label], 16, 16, channels, first_seed + row) for row, label in enumerate(labels)])
        return Split.whole(ArrayImages(((pixels / 127.5 - 1) * white).astype(np.float32) if white else pixels), labels)

    return Data(SIDES, split(train_size, 0), test=split(test_size, train_size))


def write_photos(folder, sides=SIDES, count=2, names=None):
    """A folder for each side, with photos of mixed sizes."""
    for side in sides:
        place = folder / (names or {}).get(side, side)
        place.mkdir(parents=True)
        for index in range(count):
            height, width = [(300, 400), (90, 70), (41, 41), (120, 150)][index % 4]
            Image.fromarray(lit(side, height, width, seed=index)).save(
                place / f"{index}.{'png' if index % 2 else 'jpg'}"
            )
    return folder


NET = ("model=custom", f"model._target_={__name__}.Net")
SIDES_RUN = (
    *(f"dataset._target_={__name__}.load_sides", "dataset.train_size=80", "dataset.test_size=20"),
    *("transform=normalize", *NET, "loader.batch_size=16", "loader.num_workers=0", "train.epochs=2"),
)


def sides_run(folder, *overrides):
    return [*without_replaced(SIDES_RUN, overrides), f"output_dir={folder}", *overrides]


def fit_sides(folder, *overrides):
    return trainer.fit(trainer.compose(sides_run(folder, *overrides)))


def without_replaced(defaults, overrides):
    """Choosing a group again drops the default choice and its keys."""
    groups = {override.partition("=")[0] for override in overrides}
    return [each for each in defaults if each.partition("=")[0].partition(".")[0] not in groups]


def checkpoint(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.pt", weights_only=True)
