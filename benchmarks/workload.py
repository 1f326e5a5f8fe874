"""What a contender is asked to do, in terms that every library's environment can import."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Data = Literal["digits", "cifar", "photos", "camera", "shards"]
Model = Literal["lenet", "mlp", "mirrornet"]

CLASSES = 10
PADDING = 4
CROP_AREA = (0.08, 1.0)
CROP_RATIO = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
SHRINKS = (1, 2, 4, 8)  # a JPEG can be decoded at one over each of these of its size
SHARD_IMAGES = 1280  # about as many as ImageNet is published with
CACHE_BYTES = 200 * 10**6  # of shards on the local disk, for any contender
HIDDEN = 256
LEARNING_RATE = 0.01
MOMENTUM = 0.9

SHAPES = {"digits": (1, 28, 28), "cifar": (3, 32, 32), "photos": (3, 224, 224)}
# Mean and standard deviation of pixels in 0..1. Digits are only scaled.
STATISTICS = {
    "digits": ((0.0,), (1.0,)),
    "cifar": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "photos": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class Workload:
    """The kind of data implies the transform: none for digits, the usual training recipe for the others."""

    data: Data
    images: int
    batch_size: int
    model: Model | None
    data_root: str
    device: str = "cpu"

    @property
    def folder(self) -> Path:
        return Path(self.data_root) / f"{self.data}-{self.images}"

    @property
    def converted(self) -> Path:
        """For a peer's own format. This folder and the other are buckets of the S3 server."""
        return self.folder.with_name(f"{self.folder.name}-converted")

    @property
    def recipe(self) -> str:
        """Photos of every kind are transformed alike."""
        return self.data if self.data in SHAPES else "photos"

    @property
    def shape(self) -> tuple[int, int, int]:
        return SHAPES[self.recipe]

    @property
    def batches_per_epoch(self) -> int:
        return -(-self.images // self.batch_size)

    def statistics(self, full_scale: int = 1) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The mean and standard deviation to normalize by, for pixels in 0..`full_scale`."""
        mean, std = np.array(STATISTICS[self.recipe], np.float32) * full_scale
        return mean, std

    def arrays(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The images, as NHWC, and their labels."""
        return np.load(self.folder / "images.npy"), np.load(self.folder / "labels.npy")

    def photos(self) -> tuple[list[str], list[int]]:
        """The files, and their labels."""
        paths = sorted(self.folder.glob("train/*/*.jpg"))
        return [str(path) for path in paths], [int(path.parent.name) for path in paths]

    def shards(self) -> list[Path]:
        """Tar files, in which each sample is a `.jpg` and then a `.cls`."""
        return sorted(self.folder.glob("*.tar"))

    def wait(self) -> None:
        """Until the device has done what was queued on it."""
        if self.device != "cpu":
            import torch  # TensorFlow's environment has none

            torch.cuda.synchronize()

    def check(
        self, batch: Sequence[Any], *, channels_axis: int = 1, dtype: str = "float32", scaled: bool = True
    ) -> None:
        """Refuse a first batch that is not what the job asks for, since its speed would mean nothing."""
        on_host = batch[0] if self.device == "cpu" else batch[0].cpu()
        images, labels = np.moveaxis(np.asarray(on_host), channels_axis, 1), batch[1]
        shape = (min(self.batch_size, self.images), *self.shape)
        if images.shape != shape or images.dtype != dtype or len(labels) != len(images):
            raise ValueError(
                f"expected {dtype} {shape} and a label each, got {images.dtype} {images.shape} and {len(labels)} labels"
            )
        if not scaled:
            return
        mean, std = self.statistics()
        black, white = (-mean / std).min(), ((1 - mean) / std).max()
        low, high = images.min(), images.max()
        if not (black - 0.1 <= low < black / 2 + 0.25 and low < high <= white + 0.1):
            raise ValueError(f"expected values spanning {black:.2f} to {white:.2f}, got {low:.2f} to {high:.2f}")
