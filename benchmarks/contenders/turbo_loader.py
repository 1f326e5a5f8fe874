"""TurboLoader's fused path, which reads only from a tar. Writing that file is part of its cold start."""

import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch  # noqa: F401  # recycling imports it, and imports are not part of the cold start
import turboloader

from benchmarks.timing import Batch, Stream
from benchmarks.workload import Workload


def load(workload: Workload, prefetch: int, recycle: bool) -> Stream:
    files, classes = workload.photos()
    labels = np.array(classes)
    loader = turboloader.DataLoader(
        _write(workload, files),
        batch_size=workload.batch_size,
        shuffle=True,
        image_size=workload.shape[1:],
        output_format="pytorch",
        train_aug=True,
        antialias=True,
        transform=turboloader.ImageNetNormalize(),
        prefetch_batches=prefetch,
        pin_memory=recycle,  # without a GPU, this only reuses the batches' buffers
    )

    def batches() -> Iterator[Batch]:
        for epoch in count():
            loader.set_epoch(epoch)
            for images, facts in loader:
                yield images, labels[facts["indices"]]

    return Stream(workload, batches())


def _write(workload: Workload, files: list[str]) -> str:
    path = workload.folder.with_suffix(".tar")
    if not path.exists():
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for index, file in enumerate(files):
                tar.add(file, f"{index:06}{Path(file).suffix}")
    return str(path)
