"""The second half of a job: turns gathered images into batches, on the host."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Indices, Labels
from trainer.loading.buffers import BufferPool
from trainer.loading.order import SampleOrder, Selection
from trainer.loading.plan import Plan
from trainer.loading.reading import Effort, Gathered
from trainer.transforms.fused import FusedPass
from trainer.transforms.mixing import Mix
from trainer.transforms.step import Size, Step

Staged = Any  # what a finisher's `stage` gives and its `deliver` takes. The workers only pass it on.


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor
    ids: Indices  # the rows of the split's images, on the host; `Images.name` leads from one to its file

    @property
    def inputs(self) -> Tensor:
        """What the model is fed: the images, unless their features were cached."""
        return self[0]


@dataclass(frozen=True)
class Finishing:
    """What is left to do once the images are in one array."""

    plan: Plan
    mixer: Mix | None
    order: SampleOrder
    labels: Labels
    size: Size
    shape: tuple[int, int, int]  # of a finished image
    channels_last: bool

    def complete(self, batch: Batch, steps: Sequence[Step], params: Sequence[Tensor], epoch: int, index: int) -> Batch:
        """Apply the last `steps` and the mixer with torch operations, on whichever device holds the images."""
        images, labels, ids = batch
        if not len(images):
            images = images.new_empty((0, *self.shape), dtype=torch.float32)
        else:
            for step, step_params in zip(steps, params, strict=True):
                images = step.apply(images, step_params)
        if self.mixer:
            shared = self.mixer.draw(self.order.mixing_generator(epoch, index), self.shape[1:])
            images, labels = self.mixer.apply(images, labels, shared)
            ids = ids[1:]  # the first was there only to be mixed in
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return Batch(images.float().contiguous(memory_format=layout), labels, ids)


class Finisher(ABC):
    """Turns gathered images into batches, partly in a worker and partly in the consumer's thread."""

    finishing: Finishing
    description: str
    fused: FusedPass | None = None
    only_fused = False  # the fused pass leaves nothing to do
    resident: Tensor | None = None  # all of the images, if they are kept on the device
    effort = Effort()  # of the jobs so far. Threads may lose one's share, which leaves the proportions.

    @abstractmethod
    def stage(self, selection: Selection, gathered: Gathered) -> Staged:
        """Do the work that a worker thread can do ahead."""

    @abstractmethod
    def deliver(self, staged: Staged) -> Iterable[Batch]:
        """Do the work that belongs in the consumer's thread."""


class HostFinisher(Finisher):
    """Runs one fused pass over the whole chunk where the steps allow it, and torch operations for the rest."""

    def __init__(self, finishing: Finishing, fused: FusedPass | None) -> None:
        self.finishing, self.fused = finishing, fused
        self._pool = BufferPool()
        self._done = fused.length if fused else 0
        self._rest = finishing.plan.batched[self._done :]
        self.only_fused = bool(fused) and not self._rest and not finishing.mixer
        if fused:
            self.description = "one fused pass, then batched torch operations" if self._rest else "one fused pass"
        else:
            self.description = "batched torch operations" if self._rest else "stacked"

    def stage(self, selection: Selection, gathered: Gathered) -> list[Batch]:
        began = perf_counter()
        batches = self._finish(selection, gathered)
        self.effort = self.effort.plus(gathered.effort).plus(Effort(seconds=perf_counter() - began))
        return batches

    def _finish(self, selection: Selection, gathered: Gathered) -> list[Batch]:
        finishing = self.finishing
        params = finishing.plan.draw_batched(selection.noise, finishing.size)
        images = self._fuse(self.fused, gathered, params) if self.fused else self._gather(gathered)
        labels = finishing.labels[selection.rows]
        # Slicing in NumPy gives each batch a storage of its own, so saving one does not save the chunk.
        batches = [
            Batch(torch.from_numpy(images[part]), torch.from_numpy(labels[part]), selection.rows[part])
            for part in selection.batches
        ]
        if self.only_fused:
            return batches
        epoch, indices = selection.chunk
        return [
            finishing.complete(
                batch, self._rest, [torch.from_numpy(each[part]) for each in params[self._done :]], epoch, index
            )
            for batch, part, index in zip(batches, selection.batches, indices, strict=True)
        ]

    def deliver(self, staged: list[Batch]) -> Iterable[Batch]:
        return staged

    def _fuse(self, fused: FusedPass, gathered: Gathered, params: Sequence[np.ndarray]) -> np.ndarray:
        count, planar = len(gathered.rows), not self.finishing.channels_last
        shape = (count, fused.channels, *fused.out_size) if planar else (count, *fused.out_size, fused.channels)
        out = self._pool.take(shape, np.float32)
        fused.run(gathered.pixels, gathered.rows, params, out)
        return out if planar else out.transpose(0, 3, 1, 2)

    def _gather(self, gathered: Gathered) -> np.ndarray:
        pixels, rows, _ = gathered
        out = self._pool.take((len(rows), *pixels.shape[1:]), pixels.dtype)
        # The default mode checks the rows, and for that writes to a temporary array first.
        return pixels.take(rows, axis=0, out=out, mode="clip").transpose(0, 3, 1, 2)
