"""Datasets as users write them."""

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, random_split

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 8, 10, 3), np.uint8)
LABELS = [row % 3 for row in range(40)]
FORMS = {
    "pil": Image.fromarray,
    "array": lambda image: image,
    "tensor": lambda image: torch.from_numpy(image).permute(2, 0, 1),
    "to_tensor": lambda image: torch.from_numpy(image).permute(2, 0, 1) / 255,
    "whole_floats": lambda image: image.astype(float),
    "noisy": lambda image: torch.rand(3, 8, 10),
}


class Plain(Dataset):
    def __init__(self, form="pil"):
        self.form, self.reads = form, 0

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, row):
        self.reads += 1
        return FORMS[self.form](PIXELS[row]), torch.tensor(LABELS[row])


class LikeTorchvision(Plain):
    classes = ("one", "two", "three")

    def __init__(self, root, train=True, download=False):
        super().__init__()
        self.given = root, train, download
        self.targets = LABELS


def random_half():
    return random_split(Plain(), [20, 20])[0]


def twelve_bits(as_pil=False, value_range=None):
    images = PIXELS[..., 0].astype(np.uint16) * 16
    return [(Image.fromarray(image) if as_pil else image, label) for image, label in zip(images, LABELS, strict=True)]
