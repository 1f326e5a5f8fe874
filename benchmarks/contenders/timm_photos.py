"""Fine-tuning with timm's own loader, augmentation, optimizer and scheduler. Its last line is the test accuracy.

python -m benchmarks.contenders.timm_photos ROOT MODEL EPOCHS
"""

import sys
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

import timm
import torch
from timm.data import ImageDataset, create_loader, resolve_model_data_config
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from torch import nn

from benchmarks.contenders.photo_peers import WORKERS, Photo, speed_up, splits, start

BATCH_SIZE = 32
LEARNING_RATE = 1e-3


def loader(photos: list[Photo], model: nn.Module, *, training: bool) -> Iterable:
    return create_loader(
        ImageDataset(None, reader=photos),
        batch_size=min(BATCH_SIZE, len(photos)),
        is_training=training,
        num_workers=WORKERS,
        device=torch.device("cpu"),
        **resolve_model_data_config(model),
    )


@torch.inference_mode()
def accuracy(model: nn.Module, batches: Iterable) -> float:
    model.eval()
    return torch.cat([model(images).argmax(1) == labels for images, labels in batches]).double().mean().item()


def main(root: Path, name: str, epochs: int) -> None:
    start()
    data = splits(root)
    model = timm.create_model(name, pretrained=True, num_classes=len(data.classes))
    speed_up(model)
    training, validation = loader(data.train, model, training=True), loader(data.val, model, training=False)
    optimizer = create_optimizer_v2(model, "adamw", lr=LEARNING_RATE, weight_decay=0.01, fused=True)
    scheduler, _ = create_scheduler_v2(
        optimizer, "cosine", epochs, warmup_epochs=0.1 * epochs, step_on_epochs=False, updates_per_epoch=len(training)
    )
    best, kept = -1.0, {}
    for epoch in range(epochs):
        model.train()
        for step, (images, labels) in enumerate(training, start=epoch * len(training) + 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            optimizer.step()
            scheduler.step_update(step)
        score = accuracy(model, validation)
        print(f"Epoch {epoch + 1}: validation accuracy {score:.4f}")
        if score >= best:
            best, kept = score, deepcopy(model.state_dict())
    model.load_state_dict(kept)
    print(accuracy(model, loader(data.test, model, training=False)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
