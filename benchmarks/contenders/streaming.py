"""What the streaming libraries leave to their user: decoding in the workers, and normalizing after them."""

import math
import random
from collections.abc import Iterable, Iterator

import numpy as np
import simplejpeg
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.contenders.by_hand import Normalize, random_crop
from benchmarks.timing import Batch, Stream, epochs
from benchmarks.workload import Workload


def augment(side: int, sample: tuple[bytes, bytes | int]) -> tuple[Tensor, int]:
    """HWC bytes, which cost a quarter of what floats would to leave a worker."""
    photo, label = sample
    crop = random_crop(photo, side)
    rows, columns, *_ = simplejpeg.decode_jpeg_header(photo)
    least = {"min_height": math.ceil(rows / crop.shrink), "min_width": math.ceil(columns / crop.shrink)}
    pixels = torch.from_numpy(simplejpeg.decode_jpeg(photo, fastdct=True, fastupsample=True, strict=False, **least))
    box = pixels[None, crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
    image = interpolate(box.permute(0, 3, 1, 2), (side, side), mode="bilinear", antialias=True)
    return (image.flip(-1) if random.random() < 0.5 else image)[0].permute(1, 2, 0), int(label)


def normalized(workload: Workload, loader: Iterable[Batch]) -> Stream:
    normalize = Normalize(workload)

    def batches() -> Iterator[Batch]:
        for pixels, labels in epochs(loader):
            images = np.empty(pixels.shape, np.float32)
            for source, image in zip(pixels.numpy(), images, strict=True):
                normalize(source, image)
            yield images, labels

    return Stream(workload, batches(), channels_axis=-1)
