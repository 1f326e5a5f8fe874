"""Write a workload's data to its folder: in a standard format for us, and as plain arrays for the peers."""

import pickle
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import trainer
from benchmarks import photos
from benchmarks.overrides import for_data
from benchmarks.workload import CLASSES, Workload

# The formats require a test split. No job times it, so it is small.
TEST_IMAGES = 100

Labelled = tuple[NDArray[np.uint8], NDArray[np.int64]]


@dataclass(frozen=True)
class Sources:
    """Real data, where the user has some. It is repeated or cut to the size of the job."""

    cifar: Path | None = None
    photos: Path | None = None

    def describe(self, workload: Workload) -> str:
        source = {"cifar": self.cifar, "photos": self.photos}.get(workload.recipe)
        return f"data from {source.resolve().name}" if source else "generated data"

    def write(self, workload: Workload, *, for_peers: bool = True) -> None:
        if workload.recipe == "photos":
            if not workload.folder.exists():
                photos.write(workload, self.photos)
            return
        if (workload.folder / "images.npy").exists():
            return
        images, labels = _read_cifar(self.cifar) if self.cifar and workload.data == "cifar" else _generate(workload)
        order = np.arange(workload.images) % len(images)
        images, labels = images[order], labels[order]
        workload.folder.mkdir(parents=True, exist_ok=True)
        (_write_cifar if workload.data == "cifar" else _write_idx)(workload.folder, images, labels)
        if for_peers:
            np.save(workload.folder / "images.npy", images.transpose(0, 2, 3, 1).copy())
            np.save(workload.folder / "labels.npy", labels)


def _read_cifar(root: Path) -> Labelled:
    as_stored = ["transform=none", "loader.shuffle=false", "loader.num_workers=0"]
    config = trainer.compose([*for_data("cifar", root), *as_stored])
    batches = [
        ((images * 255).round().byte().numpy(), labels.numpy().copy())
        for images, labels in trainer.build_loaders(config).train
    ]
    return np.concatenate([images for images, _ in batches]), np.concatenate([labels for _, labels in batches])


def _generate(workload: Workload) -> Labelled:
    random = np.random.default_rng(0)
    images = random.integers(256, size=(workload.images, *workload.shape), dtype=np.uint8)
    return images, random.permutation(workload.images) % CLASSES


def _write_idx(folder: Path, images: NDArray[np.uint8], labels: NDArray[np.int64]) -> None:
    for split, count in [("train", len(images)), ("t10k", TEST_IMAGES)]:
        for name, array in [("images-idx3", images[:count, 0]), ("labels-idx1", labels[:count].astype(np.uint8))]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
            (folder / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())


def _write_cifar(folder: Path, images: NDArray[np.uint8], labels: NDArray[np.int64]) -> None:
    folder /= "cifar-10-batches-py"
    folder.mkdir(exist_ok=True)
    rows = images.reshape(len(images), -1)
    parts = zip(np.array_split(rows, 5), np.array_split(labels, 5), strict=True)
    files = {f"data_batch_{number}": part for number, part in enumerate(parts, start=1)}
    files["test_batch"] = rows[:TEST_IMAGES], labels[:TEST_IMAGES]
    for name, (data, classes) in files.items():
        with (folder / name).open("wb") as file:
            pickle.dump({"data": data, "labels": classes.tolist()}, file, protocol=4)
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": [str(n) for n in range(CLASSES)]}, protocol=4))
