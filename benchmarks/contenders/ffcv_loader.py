"""FFCV, reading uncompressed images from its own file. Writing that file is part of its cold start."""

from typing import Any

import numpy as np
import torch
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torch import Tensor, nn
from torchvision.datasets.folder import pil_loader

from benchmarks.contenders.pytorch import Images
from benchmarks.timing import Stream, epochs
from benchmarks.workload import PADDING, Workload

# A new loader takes many seconds to compile, whereas the worker count is read again at every epoch.
COMPILED: dict[tuple[Workload, str], Any] = {}


class Normalize(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.mean, self.std = (torch.from_numpy(values).view(-1, 1, 1) for values in workload.statistics(255))

    def forward(self, images: Tensor) -> Tensor:
        return images.float().sub_(self.mean).div_(self.std)


def load(workload: Workload, workers: int, normalize: str) -> Stream:
    if (workload, normalize) not in COMPILED:
        COMPILED[workload, normalize] = _loader(workload, workers, normalize)
    loader = COMPILED[workload, normalize]
    loader.num_workers = workers
    return Stream(workload, epochs(loader))


def _loader(workload: Workload, workers: int, normalize: str) -> Any:
    to_torch = [transforms.ToTensor(), transforms.ToTorchImage()]
    if normalize == "ffcv":
        finish = [transforms.NormalizeImage(*workload.statistics(255), np.float32), *to_torch]
    else:
        finish = [*to_torch, Normalize(workload)]
    return Loader(
        _write(workload, workers),
        batch_size=workload.batch_size,
        num_workers=workers,
        order=OrderOption.RANDOM,
        drop_last=False,
        os_cache=True,
        pipelines={
            "image": [*_decode_and_augment(workload), *finish],
            "label": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze()],
        },
    )


def _decode_and_augment(workload: Workload) -> list[Any]:
    if workload.data == "digits":
        return [decoders.NDArrayDecoder()]
    if workload.data == "cifar":
        crop = [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(PADDING)]
    else:
        crop = [decoders.RandomResizedCropRGBImageDecoder(workload.shape[1:])]
    return [*crop, transforms.RandomHorizontalFlip()]


def _write(workload: Workload, workers: int) -> str:
    path = workload.folder.with_suffix(".beton")
    if not path.exists():
        if workload.data == "photos":
            dataset = Images(*workload.photos(), [pil_loader])
        else:
            images, labels = workload.arrays()
            dataset = Images(images, labels.tolist(), [])
        # FFCV's image field holds only RGB.
        grey = fields.NDArrayField(np.dtype("uint8"), (*workload.shape[1:], 1))
        image = grey if workload.data == "digits" else fields.RGBImageField(write_mode="raw")
        writer = DatasetWriter(str(path), {"image": image, "label": fields.IntField()}, num_workers=workers)
        writer.from_indexed_dataset(dataset)
    return str(path)
