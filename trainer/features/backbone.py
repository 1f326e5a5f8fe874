"""Runs a frozen backbone on the images whose features are not in the cache."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from trainer.features.cache import FeatureCache, key_of
from trainer.features.table import Rows
from trainer.models.build import ImageShape
from trainer.strategies.replica import Replica
from trainer.strategies.single import Strategy

# On a CPU, the activations of so few pixels stay in its caches.
PIXELS_ON_A_CPU, PIXELS_ON_A_GPU, MOST_AT_ONCE = 8 * 224 * 224, 64 * 224 * 224, 64


class FrozenBackbone:
    """Runs a module on batches of one size, so that an image's features do not depend on which others were missing."""

    is_int8 = False

    def __init__(self, module: nn.Module, shape: ImageShape, strategy: Strategy, *, channels_last: bool) -> None:
        pixels = PIXELS_ON_A_CPU if strategy.device.type == "cpu" else PIXELS_ON_A_GPU
        self.batch_size = min(MOST_AT_ONCE, max(1, pixels // math.prod(shape[1:])))
        self._module, self._shape = Replica(module, strategy.precision).eval(), shape
        noise = torch.randn((self.batch_size, *shape), generator=torch.Generator().manual_seed(0)).to(strategy.device)
        self._noise = noise.contiguous(memory_format=torch.channels_last) if channels_last else noise
        self._cache: FeatureCache | None = None
        self.computed = self.reused = 0  # images

    @torch.no_grad()
    def __call__(self, images: Iterable[Tensor] = ()) -> Tensor:
        """Return the features of a whole batch on the host: those of `images`, and then of the noise that pads it."""
        batch = self._noise.clone()
        for place, image in enumerate(images):
            batch[place] = image
        with fastest_attention(self._module, batch.device):
            return self._module(batch).float().cpu()

    def noise(self) -> Tensor:
        """Return a batch of one image of noise."""
        return self._noise[:1].clone()

    def open_cache(self, weights: Iterable[Tensor], limit: float) -> None:
        """Find and keep features on disk from now on. `weights` are all the parameters and buffers that give them."""
        # What it makes of noise stands for its code, its precision and the kernels of this machine.
        of_noise = self(self.noise())
        digest = digest_of((*weights, of_noise), f"features of {self._shape}")
        self._cache = FeatureCache(digest, of_noise.shape[1], limit)

    def features(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the features of each image, regrouped: the cached ones at once, the others as they fill a batch."""
        missing: list[tuple[int, bytes, Tensor]] = []
        for places, images in batches:
            found = {}
            for place, image, key in zip(places, images, map(key_of, images.cpu().numpy()), strict=True):
                if self._cache and (values := self._cache.find(key)) is not None:
                    found[place] = values
                else:
                    missing.append((place, key, image))
                if len(missing) == self.batch_size:
                    yield self._compute(missing)
                    missing = []
            if found:
                self.reused += len(found)
                yield np.array(list(found)), torch.from_numpy(np.stack(list(found.values())))
        if missing:
            yield self._compute(missing)
        self.flush()

    def flush(self) -> None:
        if self._cache:
            self._cache.flush()

    def _compute(self, missing: list[tuple[int, bytes, Tensor]]) -> Rows:
        places, keys, images = zip(*missing, strict=True)
        features = self(images)[: len(images)]
        self.computed += len(images)
        if self._cache:
            self._cache.add(keys, features.numpy())
        return np.array(places), features


def digest_of(tensors: Iterable[Tensor], start: str = "") -> str:
    digest = xxhash.xxh3_128(start.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().to_dense().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def fastest_attention(replica: Replica, device: torch.device) -> Iterator[None]:
    """Turn off timm's fused attention on a CPU in bf16, where two products beat it, as oneDNN does not run it."""
    with ExitStack() as restore:
        if device.type == "cpu" and replica.dtype == torch.bfloat16:
            for layer in replica.modules():
                if vars(layer).get("fused_attn"):
                    restore.callback(setattr, layer, "fused_attn", True)
                    vars(layer)["fused_attn"] = False
        yield
