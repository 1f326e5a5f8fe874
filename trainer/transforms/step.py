"""The batched form of a transform: draw parameters for every image, then apply them to the whole batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Size = tuple[int, int]  # height, width
Span = tuple[float, float]  # least, most
Noise = NDArray[np.float64]  # uniform in [0, 1), a row for each image
Params = NDArray[np.float32]  # a row for each image


@dataclass(frozen=True)
class StepInput:
    """What reaches a step, as far as that is known before any image is read."""

    channels: int
    size: Size  # only a likely size unless `size_is_known`
    size_is_known: bool = True
    is_float: bool = False
    is_unscaled: bool = False  # floats that still run up to 255
    is_pil: bool = False


class NoBatchedForm(Exception):
    """Raised with the reason when a transform, or one of its arguments, must run through torchvision."""


class Step(ABC):
    """One transform in its batched form.

    It holds no generator. Its parameters are a function of the noise that the loader gives each sample, so they do not
    depend on the worker, the rank or the device, and a row never depends on the other rows.
    """

    noise_width = 0
    # True when the output has one size whatever the input's.
    fixes_size = False
    # True when a sample's noise is not drawn afresh, but goes from one half of 0..1 to the other each epoch.
    alternates = False

    def output_size(self, size: Size) -> Size:
        return size

    def output_channels(self, channels: int) -> int:
        return channels

    def draw(self, noise: Noise, size: Size) -> Params:
        """Return parameters for images of `size`, distributed as torchvision's are. Runs on the host."""
        return np.empty((len(noise), 0), np.float32)

    @abstractmethod
    def apply(self, images: Tensor, params: Tensor) -> Tensor:
        """Transform an N×C×H×W batch, uint8 or float32, of any strides, on any device, without writing to it.

        It must not read values back or copy from the host, since either would stall a GPU.
        """

    def apply_one(self, image: Tensor, params: Params) -> Tensor:
        """Transform one C×H×W image on the host, given its row of parameters. Used until images share a size."""
        return self.apply(image[None], torch.from_numpy(params)[None])[0]


class Constant:
    """Numbers that a step needs beside the batch, copied to each device only once."""

    def __init__(self, values: object) -> None:
        self.values: Params = np.array(values, np.float32)
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = torch.from_numpy(self.values).to(device)
        return self._copies[device]

    def __getstate__(self) -> dict[str, object]:
        # A worker process must not be sent tensors that live on a GPU.
        return {"values": self.values, "_copies": {}}


def spread(noise: Noise, spans: Sequence[Span]) -> NDArray[np.float64]:
    """Make each column of `noise` uniform over its span."""
    least, most = np.array(spans, np.float64).T
    return least + noise * (most - least)
