"""Finishes batches on the device that trains on them. Images stay uint8 until they are there.

Only `Uplink` knows about CUDA. The rest runs on any device, the CPU included.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.datasets.base import ArrayImages
from trainer.loading.finishing import Batch, Finisher, Finishing
from trainer.loading.order import Selection
from trainer.loading.reading import Gathered

# Leaves most of the device to the model, whose needs are not known yet.
RESIDENT_SHARE = 0.3

_resident: weakref.WeakKeyDictionary[ArrayImages, dict[torch.device, Tensor]] = weakref.WeakKeyDictionary()


def can_index(device: torch.device, images: ArrayImages) -> bool:
    """Return whether the device can gather rows from all of these images.

    On MPS, torch before 2.14 reads rows past 2³¹ elements as zeros: pytorch/pytorch#188756.
    """
    return device.type != "mps" or images.pixels.size < 2**31


def fits_on(device: torch.device, images: ArrayImages) -> bool:
    if device in _resident.get(images, {}):
        return True
    if device.type == "cuda":
        return images.pixels.nbytes <= RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    return device.type != "mps" or images.pixels.nbytes <= RESIDENT_SHARE * torch.mps.recommended_max_memory()


def resident_copy(images: ArrayImages, device: torch.device) -> Tensor:
    """Return the pixels on `device`. Splits of the same images share one copy."""
    copies = _resident.setdefault(images, {})
    if device not in copies:
        copies[device] = torch.from_numpy(images.pixels).to(device)
    return copies[device]


class Uplink:
    """Copies to the device. On CUDA it does so from pinned memory on a side stream, beside the model's work."""

    def __init__(self, device: torch.device, pin: bool) -> None:
        self.device = device
        self._stream: torch.cuda.Stream | None = None
        self._idle_stream: torch.cuda.Stream | None = None
        if device.type == "cuda":
            self._stream, self._idle_stream = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._pin = pin and device.type == "cuda"

    def selected(self) -> AbstractContextManager[object]:
        """Return a context that selects this GPU.

        A thread starts on GPU 0, where pinning memory or leaving a stream would create a CUDA context.
        """
        return nullcontext() if self._stream is None else torch.cuda.device(self._stream.device)

    def beside_the_model(self) -> AbstractContextManager[object]:
        """Return a context whose work runs on the side stream, before whatever is sent next."""
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def in_idle_memory(self, make: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Return what `make` allocates and then fills without waiting for the current stream.

        torch hands a stream the memory that was freed on it, even while kernels queued there have yet to read it. So
        the tensors come from a stream that runs nothing, and return to it only once their readers have ended.
        """
        if self._idle_stream is None:
            return make()
        with torch.cuda.stream(self._idle_stream):
            tensors = make()
        return self.receive(tensors, self._idle_stream.record_event())

    def pack(self, array: NDArray[Any], rows: NDArray[np.int64] | None = None) -> Tensor:
        """Return a copy of `array`, or of these rows of it, in memory that the device can read."""
        rows = np.arange(len(array)) if rows is None else rows
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        # torch reuses pinned memory, and not before the copies that read it have ended.
        packed = torch.empty((len(rows), *array.shape[1:]), dtype=dtype, pin_memory=self._pin)
        array.take(rows, axis=0, out=packed.numpy(), mode="clip")
        return packed

    def send(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], torch.cuda.Event | None]:
        if self._stream is None:
            return list(tensors), None
        with torch.cuda.stream(self._stream):
            return [tensor.to(self.device, non_blocking=True) for tensor in tensors], self._stream.record_event()

    def receive(self, tensors: Sequence[Tensor], sent: torch.cuda.Event | None) -> list[Tensor]:
        if sent is None:
            # Only CUDA takes copies from several threads safely, so other devices get theirs here.
            return [tensor.to(self.device) for tensor in tensors]
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(sent)
        for tensor in tensors:
            tensor.record_stream(consumer)  # or its own stream could reuse it while the consumer still reads it
        return list(tensors)


@dataclass(frozen=True)
class InTransit:
    selection: Selection
    tensors: list[Tensor]  # the images or their rows, the labels, then each step's parameters
    sent: torch.cuda.Event | None


class DeviceFinisher(Finisher):
    """Sends images to the device, and runs the batched steps there.

    With `resident` pixels, only rows and parameters travel, and once for a whole chunk of batches.
    """

    def __init__(self, finishing: Finishing, uplink: Uplink, resident: Tensor | None) -> None:
        self.finishing, self.uplink, self.resident = finishing, uplink, resident
        where = "streamed to" if resident is None else "resident on"
        self.description = f"batched torch operations, {where} {uplink.device}"

    def stage(self, selection: Selection, gathered: Gathered) -> InTransit:
        pack, finishing = self.uplink.pack, self.finishing
        self.effort = self.effort.plus(gathered.effort)
        params = finishing.plan.draw_batched(selection.noise, finishing.size)
        with self.uplink.selected():
            images: Any = gathered.pixels
            if not isinstance(images, Tensor):  # as it is when it was decoded on the device
                images = pack(images, gathered.rows) if self.resident is None else pack(gathered.rows)
            labels = pack(finishing.labels, selection.rows)
            return InTransit(selection, *self.uplink.send([images, labels, *map(pack, params)]))

    def deliver(self, staged: InTransit) -> Iterator[Batch]:
        source, labels, *params = self.uplink.receive(staged.tensors, staged.sent)
        epoch, indices = staged.selection.chunk
        steps = self.finishing.plan.batched
        for index, part in zip(indices, staged.selection.batches, strict=True):
            images = source[part] if self.resident is None else self.resident.index_select(0, source[part])
            batch = Batch(images.permute(0, 3, 1, 2), labels[part], staged.selection.rows[part])
            yield self.finishing.complete(batch, steps, [each[part] for each in params], epoch, index)
