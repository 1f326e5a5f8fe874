"""What fastai and timm have in common in the photo race: the splits, and the settings that make them fast on a CPU."""

import random
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torchvision.datasets import ImageFolder

from benchmarks.contenders.torch_training import prepare
from trainer.host import cpu_has_bf16, usable_cores

VALIDATION_SHARE = 0.1
# Decoding is a small part of the work, and more workers would take cores from the model.
WORKERS = max(1, usable_cores() // 4)

Photo = tuple[str, int]


class Splits(NamedTuple):
    classes: list[str]
    train: list[Photo]
    val: list[Photo]
    test: list[Photo]


def start() -> None:
    prepare(usable_cores())
    random.seed(0)
    torch.manual_seed(0)


def splits(root: Path) -> Splits:
    train, test = ImageFolder(root / "train"), ImageFolder(root / "test")
    photos = random.Random(0).sample(train.samples, len(train))
    held = max(1, round(VALIDATION_SHARE * len(photos)))
    return Splits(train.classes, photos[held:], photos[:held], test.samples)


def speed_up(model: nn.Module) -> None:
    """Channels last, and bf16 where the CPU has it. fastai's own `to_bf16` does nothing on a CPU."""
    plain, bf16 = model.to(memory_format=torch.channels_last).forward, cpu_has_bf16()

    def forward(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return plain(images.as_subclass(torch.Tensor).contiguous(memory_format=torch.channels_last)).float()

    model.forward = forward
