"""A model's frozen front at work, and the file of what it has computed before."""

import math
import time
from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn

from trainer.datasets.cache.store import NoRoom
from trainer.features.cache import FeatureFile, Key, key_of
from trainer.features.model_split import Division, plain_attention
from trainer.models.build import ImageShape
from trainer.reporting.log import log
from trainer.strategies.replica import Replica
from trainer.strategies.single import Strategy

# On a CPU, the activations of so few pixels stay in its caches.
PIXELS_ON_A_CPU, PIXELS_ON_A_GPU, MOST_AT_ONCE = 8 * 224 * 224, 64 * 224 * 224, 64
WRITE_SECONDS = 2.0


def digest_of(tensors: Iterable[Tensor], start: str = "") -> str:
    digest = xxhash.xxh3_128(start.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Watch:
    """Tells whether a front is still the one that gave the features. A callback may thaw it, or load other weights."""

    def __init__(self, division: Division) -> None:
        self._division, self._is_stale = division, False
        self._versions, self._digest = [each._version for each in division.frozen], digest_of(division.frozen)

    def is_stale(self, starts_pass: bool) -> bool:
        """For good. The weights are compared only once a pass, and only if something has written to them."""
        frozen = self._division.frozen
        self._is_stale |= self._division.is_thawed
        if starts_pass and not self._is_stale and (versions := [each._version for each in frozen]) != self._versions:
            self._versions, self._is_stale = versions, digest_of(frozen) != self._digest
        return self._is_stale


class Front:
    """It runs on batches of one shape, so that an image's features do not depend on which others were missing."""

    def __init__(self, module: nn.Module, shape: ImageShape, strategy: Strategy, *, channels_last: bool) -> None:
        on_cpu = strategy.device.type == "cpu"
        self.size = min(MOST_AT_ONCE, max(1, (PIXELS_ON_A_CPU if on_cpu else PIXELS_ON_A_GPU) // math.prod(shape[1:])))
        self._module, self._is_plain = (
            Replica(module, strategy.precision).eval(),
            on_cpu and strategy.precision == "bf16",
        )
        noise = torch.randn((self.size, *shape), generator=torch.Generator().manual_seed(0)).to(strategy.device)
        self.noise = noise.contiguous(memory_format=torch.channels_last) if channels_last else noise

    @torch.no_grad()
    def __call__(self, images: list[Tensor]) -> Tensor:
        batch = self.noise.clone()
        for place, image in enumerate(images):
            batch[place] = image
        with plain_attention(self._module) if self._is_plain else nullcontext():
            return self._module(batch)[: len(images)].float().cpu()

    def missing(self, images: Tensor, places: list[int], slots: Tensor) -> list[tuple[int, Key, Tensor]]:
        """Fills the slots of the images whose features are known, and returns the others."""
        others = []
        for place, image, pixels in zip(places, images, images.cpu().numpy(), strict=True):
            if (found := self.find(key := key_of(pixels.transpose(1, 2, 0)))) is None:
                others.append((place, key, image))
            else:
                slots[place].numpy()[...] = found
        return others

    def find(self, key: Key) -> NDArray[np.float32] | None:
        return None

    def compute(self, keys: list[Key], images: list[Tensor]) -> Tensor:
        return self(images)

    def write(self) -> None:
        """Keep what has been computed."""


class CachingFront(Front):
    def __init__(
        self,
        model: nn.Module,
        division: Division,
        shape: ImageShape,
        strategy: Strategy,
        limit: float,
        *,
        channels_last: bool,
    ) -> None:
        super().__init__(division.front(model), shape, strategy, channels_last=channels_last)
        self._unwritten: dict[Key, NDArray[np.float32]] = {}
        self._written_at = time.monotonic()
        # What it makes of noise stands for its code, its precision and the kernels of this machine.
        digest = digest_of((*division.frozen, self(list(self.noise))), f"features of {shape}")
        try:
            self._file: FeatureFile | None = FeatureFile(digest, division.width, limit)
        except OSError as error:
            self._give_up(error)

    def find(self, key: Key) -> NDArray[np.float32] | None:
        return self._file.find(key) if self._file else None

    def compute(self, keys: list[Key], images: list[Tensor]) -> Tensor:
        features = self(images)
        self._unwritten.update(zip(keys, features.numpy(), strict=True))
        if time.monotonic() - self._written_at >= WRITE_SECONDS:
            self.write()
        return features

    def write(self) -> None:
        unwritten, self._unwritten, self._written_at = self._unwritten, {}, time.monotonic()
        try:
            if self._file and unwritten:
                self._file.add(unwritten)
        except (OSError, NoRoom) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._file = None
        log.warning(
            f"The features cannot be kept for later runs: {error}. Raise dataset.cache_limit_gb, or point "
            "XDG_CACHE_HOME at another disk."
        )
