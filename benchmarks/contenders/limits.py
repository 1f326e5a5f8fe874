"""What the machine can do when the data path costs as little as it possibly could."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, repeat
from pathlib import Path
from time import perf_counter

import numpy as np
import simplejpeg
import torch

from benchmarks.contenders import torch_training
from benchmarks.timing import Batch, Stream, Window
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


class Decoding:
    """Decode whole photos that are in memory already, into one buffer for each thread."""

    def __init__(self, workload: Workload, threads: int) -> None:
        self.photos = [Path(path).read_bytes() for path in workload.photos()[0]]
        largest = max(height * width for height, width, *_ in map(simplejpeg.decode_jpeg_header, self.photos))
        self.buffers = np.empty((threads, 4 * largest), np.uint8)  # CMYK takes four bytes a pixel

    def run(self, seconds: float) -> Window:
        def work(buffer: np.ndarray) -> None:
            for photo in queue:
                simplejpeg.decode_jpeg(photo, fastdct=True, buffer=buffer, strict=False)

        images, deadline = 0, perf_counter() + seconds
        with ThreadPoolExecutor(len(self.buffers)) as pool:
            while not images or perf_counter() < deadline:
                queue = iter(self.photos)
                list(pool.map(work, self.buffers))
                images += len(self.photos)
        return Window(images)


def replay(workload: Workload, threads: int) -> Stream:
    """Train on one ready batch over and over, with no logging."""
    torch_training.prepare(threads)
    images, labels = (torch.from_numpy(array[: workload.batch_size]) for array in workload.arrays())
    mean, std = map(torch.from_numpy, workload.statistics(255))
    batch = ((images - mean) / std).permute(0, 3, 1, 2).to(workload.device), labels.to(workload.device)
    return Stream(workload, torch_training.steps(workload, repeat(batch), channels_last=True))
