"""Plain PyTorch: a dataset that yields one image at a time, a `DataLoader` and a hand-written loop."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms as v1
from torchvision.datasets.folder import pil_loader
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.contenders import torch_training
from benchmarks.timing import Batch, Stream, epochs
from benchmarks.workload import PADDING, Workload


class Images(Dataset[tuple[Any, int]]):
    """What torchvision's own datasets do for each item, without their checksums of the official files."""

    def __init__(self, items: Any, labels: Sequence[int], steps: Sequence[Callable[[Any], Any]]) -> None:
        self.items, self.labels, self.transform = items, labels, v1.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.items[index]), self.labels[index]


def load(workload: Workload, **settings: Any) -> Stream:
    return Stream(workload, _delivered(workload, stock_loader(workload, **settings)))


def load_without_pil(workload: Workload, workers: int) -> Stream:
    steps = [*_augment(workload, v2), v2.ToDtype(torch.float32, scale=True), *_normalize(workload, v2)]
    if workload.recipe == "photos":
        dataset = Images(*workload.photos(), [_decode, *steps])
    else:
        images, labels = workload.arrays()
        planes = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
        dataset = Images(planes, labels.tolist(), [] if workload.data == "digits" else steps)
    expected = {"dtype": "uint8", "scaled": False} if workload.data == "digits" else {}
    return Stream(workload, _delivered(workload, _loader(workload, dataset, workers)), **expected)


def train(workload: Workload, threads: int, channels_last: bool = False, **loading: Any) -> Stream:
    torch_training.prepare(threads)
    batches = _delivered(workload, stock_loader(workload, **loading))
    return Stream(workload, torch_training.steps(workload, batches, channels_last))


def stock_loader(workload: Workload, workers: int, transforms: str = "v1") -> DataLoader[Any]:
    library = {"v1": v1, "v2": v2}[transforms]
    to_float: list[nn.Module] = (
        [v1.ToTensor()] if library is v1 else [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    )
    steps = [*_augment(workload, library), *to_float, *_normalize(workload, library)]
    if workload.recipe == "photos":
        return _loader(workload, Images(*workload.photos(), [pil_loader, *steps]), workers)
    images, labels = workload.arrays()
    if workload.model == "mlp":
        floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        return _loader(workload, TensorDataset(floats, torch.from_numpy(labels)), workers)
    pixels = images[..., 0] if workload.data == "digits" else images
    return _loader(workload, Images(pixels, labels.tolist(), [Image.fromarray, *steps]), workers)


def _loader(workload: Workload, dataset: Dataset[Any], workers: int) -> DataLoader[Any]:
    settings = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": workload.device != "cpu"}
    return DataLoader(dataset, workload.batch_size, shuffle=True, **settings)


def _delivered(workload: Workload, loader: DataLoader[Any]) -> Iterator[Batch]:
    non_blocking = workload.device.startswith("cuda")  # MPS may read a batch after it is freed
    return ([part.to(workload.device, non_blocking=non_blocking) for part in batch] for batch in epochs(loader))


def _augment(workload: Workload, library: Any) -> list[nn.Module]:
    side = workload.shape[-1]
    return {
        "digits": [],
        "cifar": [library.RandomCrop(side, padding=PADDING), library.RandomHorizontalFlip()],
        "photos": [library.RandomResizedCrop(side), library.RandomHorizontalFlip()],
    }[workload.recipe]


def _normalize(workload: Workload, library: Any) -> list[nn.Module]:
    mean, std = workload.statistics()
    return [] if workload.data == "digits" else [library.Normalize(mean.tolist(), std.tolist(), inplace=True)]


def _decode(path: str) -> Tensor:
    return decode_image(path, mode="RGB")
