"""Which images a model's weights were trained on. Checkpoints keep their digests, so that scores can be trusted."""

import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from trainer.config import Config
from trainer.config.paths import absolute
from trainer.config.stored import stored_with
from trainer.datasets import ArrayImages, Data, Labelling, load_data
from trainer.datasets.base import Digests
from trainer.errors import UserError
from trainer.training.inputs import class_counts

OWN, EARLIER = "trained_on", "trained_before"  # by this run, and by those that train.init_from leads back to
PARTIAL = "trained_unrecorded"
HOLDOUT_KEYS = ("val_fraction", "split_seed", "stable_split", "fold", "folds", "group_duplicates")


class Seen(NamedTuple):
    """By a run's first weights."""

    digests: Digests | None
    is_partial: bool  # they may have seen more of this data


def seen_in(checkpoint: Mapping[str, Any], keys: tuple[str, ...] = (OWN, EARLIER)) -> Digests | None:
    """None when the checkpoint does not say."""
    parts = [checkpoint[key].numpy().view(np.uint64) for key in keys if checkpoint.get(key) is not None]
    return np.unique(np.concatenate(parts)) if parts else None


def taught_by(first_weights: Mapping[str, Any], record: Mapping[str, Any]) -> Digests | None:
    """What their layers before the head were trained on, given this run's record. At step 0, only a head was solved."""
    return seen_in(first_weights if first_weights.get("step") == 0 else record, (EARLIER,))


def own_digests(data: Data) -> Digests | None:
    return None if data.train.digests is None else data.train.digests[data.train.rows]


def record_seen(data: Data, earlier: Seen) -> dict[str, Any]:
    return {PARTIAL: earlier.is_partial} | {
        key: None if digests is None else torch.from_numpy(digests.view(np.int64))
        for key, digests in ((OWN, own_digests(data)), (EARLIER, earlier.digests))
    }


def is_same_data(checkpoint: Mapping[str, Any], data: Data) -> bool:
    """Whether the training images, before any were held out, are those of the checkpoint's run."""
    return checkpoint["data"]["training images"].startswith(f"{data.train.images.fingerprint()}:")


def seen_by(first_weights: Mapping[str, Any], whole: Data, config: Config, labelling: Labelling) -> Seen:
    """What the weights of train.init_from were trained on, from the facts beside them. `whole` has nothing held out.

    Without a record, their split is made again and checked against its fingerprint.
    """
    recorded, is_partial = seen_in(first_weights), bool(first_weights.get(PARTIAL))
    if recorded is not None and (whole.train.digests is not None or isinstance(whole.train.images, ArrayImages)):
        return Seen(recorded, is_partial)
    saved = _without_decoding(first_weights.get("data", {}).get("training images", ""))
    fingerprint = _without_decoding(f"{whole.train.images.fingerprint()}:") if saved else ""
    if saved and saved.startswith(fingerprint):
        for earlier in _possible_splits(whole, config, labelling):
            if saved != f"{fingerprint}{zlib.crc32(earlier.train.rows.data)}":
                continue
            if (own := own_digests(earlier)) is not None:
                return Seen(own, is_partial)
            if np.array_equal(earlier.train.rows, load_data(config.dataset, whole, labelling).train.rows):
                return Seen(recorded, is_partial)
    elif not saved and first_weights.get("classes") == whole.classes:  # the first release exported no fingerprint
        earlier = load_data(config.dataset.model_copy(update={"stable_split": False}), whole, labelling)
        if class_counts(earlier, labelling) == first_weights["inputs"]["class_counts"]:
            return Seen(own_digests(earlier), True)
    # Weights for wholly other classes have seen other images.
    return Seen(recorded, not set(whole.classes).isdisjoint(first_weights.get("classes", ())))


def _possible_splits(whole: Data, config: Config, labelling: Labelling) -> Iterator[Data]:
    """With the keys of the weights' run, or else of this one. The first release split by position, and guessed less."""
    stored = stored_with(absolute(config.train.init_from or ""))
    keys = {key: stored.dataset[key] for key in HOLDOUT_KEYS} if stored else {}
    as_released = {**keys, "stable_split": False}
    with suppress(UserError):
        for each in (keys, as_released):
            yield load_data(config.dataset.model_copy(update=each), whole, labelling)
        if whole.train.group_digests is not None and config.dataset.arguments.get("infer_layout"):
            yield load_data(config.dataset.model_copy(update={**as_released, "infer_layout": False}), None, labelling)


def _without_decoding(fingerprint: str) -> str:
    """Files are the same images however they are decoded."""
    return re.sub(r", (\d+ channels|downscaled to)[^:]*", "", fingerprint)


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
