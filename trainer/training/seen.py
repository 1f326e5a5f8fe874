"""Which images a model's weights were trained on. Checkpoints keep their digests, so that scores can be trusted."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from trainer.config.schema import HOLDOUT, keys_with
from trainer.datasets import Data
from trainer.datasets.base import Digests

OWN, EARLIER = "trained_on", "trained_before"  # by this run, and by those that train.init_from leads back to
PARTIAL = "trained_unrecorded"
HOLDOUT_KEYS = tuple(key.removeprefix("dataset.") for key in keys_with(HOLDOUT))


class Seen(NamedTuple):
    """The images that a run's first weights were trained on."""

    digests: Digests | None
    is_partial: bool  # they may have seen more of this data


def seen_in(checkpoint: Mapping[str, Any], keys: tuple[str, ...] = (OWN, EARLIER)) -> Digests | None:
    """Return the digests of the images that a checkpoint was trained on, or None if it does not say."""
    parts = [checkpoint[key].numpy().view(np.uint64) for key in keys if checkpoint.get(key) is not None]
    return np.unique(np.concatenate(parts)) if parts else None


def taught_by(first_weights: Mapping[str, Any], record: Mapping[str, Any]) -> Digests | None:
    """Return the images that the first weights' backbone was trained on. At step 0, only a head was solved."""
    return seen_in(first_weights if first_weights.get("step") == 0 else record, (EARLIER,))


def own_digests(data: Data) -> Digests | None:
    return None if data.train.digests is None else data.train.digests[data.train.rows]


def record_seen(data: Data, earlier: Seen) -> dict[str, Any]:
    return {PARTIAL: earlier.is_partial} | {
        key: None if digests is None else torch.from_numpy(digests.view(np.int64))
        for key, digests in ((OWN, own_digests(data)), (EARLIER, earlier.digests))
    }


def is_same_data(checkpoint: Mapping[str, Any], data: Data) -> bool:
    """Tell whether the training images, before any were held out, are those of the checkpoint's run."""
    return checkpoint["data"]["training images"].startswith(f"{data.train.images.fingerprint()}:")


def leak_warnings(data: Data, seen: Seen) -> Iterator[str]:
    if seen.is_partial and (data.val or data.test):
        yield (
            "The weights of train.init_from know these classes from other images or another split, and did not record "
            "which. Any that are now validated or tested on flatter the scores."
        )
    for name, split in (("validation", data.val), ("test", data.test)):
        if split and (count := split.among(seen.digests).sum()):
            yield (
                f"The weights of train.init_from were trained on {count:,} of the {len(split):,} {name} images, "
                "which flatters the scores. Score on images that they have not seen."
            )
