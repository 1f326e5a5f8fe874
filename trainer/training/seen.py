"""Which images a model's weights were trained on. Checkpoints keep their digests, so that scores can be trusted."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from trainer.datasets import Data
from trainer.datasets.base import Digests

OWN, EARLIER = "trained_on", "trained_before"  # by this run, and by those that train.init_from leads back to


def seen_in(checkpoint: Mapping[str, Any], keys: tuple[str, ...] = (OWN, EARLIER)) -> Digests | None:
    """None when the checkpoint does not say."""
    parts = [checkpoint[key].numpy().view(np.uint64) for key in keys if checkpoint.get(key) is not None]
    return np.unique(np.concatenate(parts)) if parts else None


def own_digests(data: Data) -> Digests | None:
    return None if data.train.digests is None else data.train.digests[data.train.rows]


def record_seen(data: Data, earlier: Digests | None) -> dict[str, torch.Tensor | None]:
    return {
        key: None if digests is None else torch.from_numpy(digests.view(np.int64))
        for key, digests in ((OWN, own_digests(data)), (EARLIER, earlier))
    }


def is_same_data(checkpoint: Mapping[str, Any], data: Data) -> bool:
    """Whether the training images, before any were held out, are those of the checkpoint's run."""
    return checkpoint["data"]["training images"].startswith(f"{data.train.images.fingerprint()}:")


def leak_warnings(data: Data, first_weights: Mapping[str, Any]) -> Iterator[str]:
    """`first_weights` is what the file of train.init_from says beside its weights."""
    if (seen := seen_in(first_weights)) is None and "data" in first_weights and not is_same_data(first_weights, data):
        yield (
            "The run of train.init_from had other images, and did not record which. If this data includes them, "
            "validation holds some that were trained on, and flatters the scores."
        )
    for name, split in (("validation", data.val), ("test", data.test)):
        if split and (count := split.among(seen).sum()):
            yield (
                f"The weights of train.init_from were trained on {count:,} of the {len(split):,} {name} images, "
                "which flatters the scores. Score on images that they have not seen."
            )
