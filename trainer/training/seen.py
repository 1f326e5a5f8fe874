"""Which images a model's weights were trained on. Checkpoints keep their digests, so that scores can be trusted."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash

from trainer.config.exported import is_exported
from trainer.config.schema import HOLDOUT, DatasetConfig, keys_with
from trainer.datasets import Data
from trainer.datasets.base import Digests
from trainer.datasets.cache.values import recall
from trainer.datasets.known_images import KnownImages, joined
from trainer.engine.checkpoints import load_checkpoint
from trainer.errors import UserError
from trainer.reporting.text import listed

OWN, EARLIER = "trained_on", "trained_before"  # by this run, and by those that it started or learnt from
PARTIAL = "trained_unrecorded"
HOLDOUT_KEYS = tuple(key.removeprefix("dataset.") for key in keys_with(HOLDOUT))


class Seen(NamedTuple):
    """The images that a run's first weights, or its teacher, were trained on."""

    digests: Digests | None = None  # with those of their copies and subjects in the run's data
    is_partial: bool = False  # they may have seen more of this data
    known: KnownImages | None = None

    def plus(self, other: "Seen") -> "Seen":
        digests = _union([self.digests, other.digests])
        return Seen(digests, self.is_partial or other.is_partial, joined(self.known, other.known))


def _union(parts: Iterable[Digests | None]) -> Digests | None:
    found = [each for each in parts if each is not None]
    return np.unique(np.concatenate(found)) if found else None


def origin_key(exported: Path) -> str:
    """Return the key under which the user's cache has the checkpoint that a file was exported from."""
    return f"origin of {xxhash.xxh3_128_hexdigest(exported.read_bytes())}"


def with_origin(file: Path, facts: Mapping[str, Any]) -> tuple[Path, Mapping[str, Any]]:
    """Return the checkpoint that a file was exported from, if that is still where it was. Otherwise the same file."""
    if facts and is_exported(file) and (origin := recall(origin_key(file))):
        with suppress(UserError):
            if (checkpoint := load_checkpoint(Path(origin)))["data"] == facts.get("data"):
                return Path(origin), checkpoint
    return file, facts


def seen_in(checkpoint: Mapping[str, Any], keys: tuple[str, ...] = (OWN, EARLIER)) -> Digests | None:
    """Return the digests of the images that a checkpoint was trained on, or None if it does not say."""
    return _union(checkpoint[key].numpy().view(np.uint64) for key in keys if checkpoint.get(key) is not None)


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


def leak_warnings(data: Data, seen: Seen, config: DatasetConfig, key: str) -> list[str]:
    """Refuse to score on what the weights of `key` have seen. Under `dataset.overlap=keep`, return warnings."""
    found = [f"The weights of {key} {each}." for each in _leaks(data, seen, config)]
    if found and config.overlap == "drop":
        none = "dataset.val_fraction=0" if config.fold is None else "dataset.fold=null dataset.val_fraction=0"
        raise UserError(
            f"{found[0]} Split the data as their run did, add new images of each class, or hold none out "
            f"({none}). If they have not seen the held-out images after all, set dataset.overlap=keep."
        )
    return found


def _leaks(data: Data, seen: Seen, config: DatasetConfig) -> Iterator[str]:
    for name, split in (("validation", data.val), ("test", data.test)):
        if not split:
            continue
        is_seen = split.among(seen.digests)
        if seen.known and (split.images is not data.train.images or split.digests is None):
            is_seen |= seen.known.recognize(data, split, config)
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
