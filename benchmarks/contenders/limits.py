"""What the machine can do when the data path costs as little as it possibly could."""

from collections.abc import Iterator
from itertools import cycle, repeat

import torch

from benchmarks.contenders import torch_training
from benchmarks.timing import Batch, Stream
from benchmarks.workload import Workload


def copy(workload: Workload, threads: int) -> Stream:
    """Convert the images to floats in their stored order, batch by batch, into one buffer."""
    torch.set_num_threads(threads)
    images, labels = (
        torch.from_numpy(array).to(workload.device).split(workload.batch_size) for array in workload.arrays()
    )
    buffer = torch.empty(images[0].shape, device=workload.device)

    def batches() -> Iterator[Batch]:
        for pixels, classes in cycle(zip(images, labels, strict=True)):
            yield buffer[: len(pixels)].copy_(pixels), classes

    return Stream(workload, batches(), channels_axis=-1, scaled=False)


def replay(workload: Workload, threads: int) -> Stream:
    """Train on one ready batch over and over, with no logging."""
    torch_training.prepare(threads)
    images, labels = (torch.from_numpy(array[: workload.batch_size]) for array in workload.arrays())
    mean, std = map(torch.from_numpy, workload.statistics(255))
    batch = ((images - mean) / std).permute(0, 3, 1, 2).to(workload.device), labels.to(workload.device)
    return Stream(workload, torch_training.steps(workload, repeat(batch), channels_last=True))
