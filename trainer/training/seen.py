"""Which images a model's weights were trained on. Checkpoints keep their digests, so that scores can be trusted."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from trainer.config.paths import absolute
from trainer.config.schema import HOLDOUT, DatasetConfig, keys_with
from trainer.config.stored import folder_of
from trainer.datasets import Data
from trainer.datasets.base import Digests
from trainer.datasets.leaks import seen_before
from trainer.datasets.stored_manifest import StoredManifest
from trainer.errors import UserError
from trainer.reporting.text import listed
from trainer.runs.folder import RunFolder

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


def leak_warnings(data: Data, seen: Seen, config: DatasetConfig, key: str, source: str) -> list[str]:
    """Refuse to score on what the weights in `source` have seen. Under `dataset.overlap=keep`, return warnings."""
    found = [f"The weights of {key} {each}." for each in _leaks(data, seen, config, source)]
    if found and config.overlap == "drop":
        raise UserError(
            f"{found[0]} Split the data as their run did, add new images of each class, or hold none out "
            "(dataset.val_fraction=0). If they have not seen the held-out images after all, set dataset.overlap=keep."
        )
    return found


def _leaks(data: Data, seen: Seen, config: DatasetConfig, source: str) -> Iterator[str]:
    manifest = StoredManifest.load(RunFolder(folder_of(absolute(source))).manifest)
    for name, split in (("validation", data.val), ("test", data.test)):
        if not split:
            continue
        is_seen = split.among(seen.digests) | (seen_before(manifest, data, split, config) if manifest else False)
        if count := is_seen.sum():
            yield f"were trained on {count:,} of the {len(split):,} {name} images, which would flatter the scores"
    if seen.is_partial and (data.val or data.test):
        yield "know these classes and did not record which images taught them, so held-out ones may be among those"
    if data.val and data.val.images is data.train.images and data.train.strata is None:
        labels = data.train.chosen_strata
        is_owed = np.bincount(labels) * config.val_fraction >= 1
        is_owed[labels[~data.train.among(seen.digests)]] = False
        if len(lacking := np.setdiff1d(is_owed.nonzero(), data.val.chosen_strata)):
            yield f"were trained on every image of {listed(data.classes[at] for at in lacking)}, so validation has none"
