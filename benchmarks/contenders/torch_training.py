"""The models, the optimizer and the loop that the PyTorch peers and the limit have in common."""

import math
from collections.abc import Iterator

import torch
from torch import nn

from benchmarks.timing import Batch
from benchmarks.workload import CLASSES, HIDDEN, LEARNING_RATE, MOMENTUM, Workload


def prepare(threads: int) -> None:
    """Call this before any work on tensors, so that torch's threads inherit the setting for denormals."""
    # Momentum decays into denormal numbers, on which some processors are many times slower.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True


def network(workload: Workload) -> nn.Module:
    if workload.model == "mlp":
        inputs = math.prod(workload.shape)
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    return lenet()


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(16 * 5 * 5, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, CLASSES),
    )


def sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM, fused=True)


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def steps(workload: Workload, batches: Iterator[Batch], channels_last: bool) -> Iterator[Batch]:
    """Yield each batch once the model has trained on it."""
    layout = memory_format(channels_last)
    model = network(workload).to(workload.device, memory_format=layout)
    optimizer = sgd(model)
    for images, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.contiguous(memory_format=layout)), labels).backward()
        optimizer.step()
        yield images, labels
