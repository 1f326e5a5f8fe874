"""Works out again what a run or its weights did not record: how a table was decoded, and which images were trained on.

Runs without a manifest come here, and so do exported weights, which hold only a fingerprint of their data.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from trainer.config import Config
from trainer.config.paths import absolute
from trainer.config.schema import UNGROUPED, DatasetConfig
from trainer.config.stored import stored_with
from trainer.datasets import ArrayImages, Data, Labelling, call_reader, load_data, read_data
from trainer.datasets.assembly import number_labels
from trainer.datasets.manifest import Manifest
from trainer.errors import UserError
from trainer.runs.fingerprints import without_decoding
from trainer.training.inputs import class_counts
from trainer.training.seen import HOLDOUT_KEYS, PARTIAL, Seen, own_digests, seen_in

# What a table that is not UTF-8 has been taken for, besides the detector's answer.
ENCODINGS = ("cp1252", "gb18030", "cp1250", "cp1251", "cp932", "cp950")


def read_for_classes(config: DatasetConfig, labelling: Labelling, classes: Sequence[str]) -> Data:
    """Read the data for a run that has its classes, with a table in the encoding that gives their names."""

    labelling = labelling.told(rules=config, known=classes)

    def gives_the_classes(guess: str | None) -> bool:
        with suppress(UserError):
            found = call_reader(config, labelling, classes, guess=guess)
            return isinstance(found, Manifest) and {*number_labels(found, labelling, classes)[0]} <= {*classes}
        return False

    is_guessed = config.target.endswith(".load_table") and not config.arguments.get("encoding")
    guess = next(filter(gives_the_classes, (None, *ENCODINGS)), None) if is_guessed else None
    return read_data(config, labelling, classes, guess=guess)


def seen_by(first_weights: Mapping[str, Any], whole: Data, config: Config, labelling: Labelling) -> Seen:
    """Return the images that the weights of train.init_from were trained on. `whole` has nothing held out.

    Without a record, their split is made again and checked against its fingerprint.
    """
    recorded, is_partial = seen_in(first_weights), bool(first_weights.get(PARTIAL))
    if recorded is not None and (whole.train.digests is not None or isinstance(whole.train.images, ArrayImages)):
        return Seen(recorded, is_partial)
    saved = without_decoding(first_weights.get("data", {}).get("training images", ""))
    fingerprint = without_decoding(f"{whole.train.images.fingerprint()}:") if saved else ""
    if saved and saved.startswith(fingerprint):
        for earlier in _possible_splits(whole, config, labelling):
            if saved != f"{fingerprint}{zlib.crc32(earlier.train.rows.data)}":
                continue
            if (own := own_digests(earlier)) is not None:
                return Seen(own, is_partial)
            if np.array_equal(earlier.train.rows, load_data(config.dataset, whole, labelling).train.rows):
                return Seen(recorded, is_partial)
    elif not saved and first_weights.get("classes") == whole.classes:  # the first release exported no fingerprint
        earlier = load_data(config.dataset.model_copy(update={"stable_split": False, **UNGROUPED}), whole, labelling)
        if class_counts(earlier, labelling) == first_weights["inputs"]["class_counts"]:
            return Seen(own_digests(earlier), True)
    # Weights for wholly other classes have seen other images.
    return Seen(recorded, not set(whole.classes).isdisjoint(first_weights.get("classes", ())))


def _possible_splits(whole: Data, config: Config, labelling: Labelling) -> Iterator[Data]:
    """Yield the splits that the weights may have had. The first release split by position, and guessed less."""
    stored = stored_with(absolute(config.train.init_from or ""))
    keys = {key: stored.dataset[key] for key in HOLDOUT_KEYS} if stored else {}
    as_released = {**UNGROUPED, **keys, "stable_split": False}
    with suppress(UserError):
        for each in (keys, UNGROUPED | keys, as_released):
            yield load_data(config.dataset.model_copy(update=each), whole, labelling)
        if whole.train.group_digests is not None and config.dataset.arguments.get("infer_layout"):
            yield load_data(config.dataset.model_copy(update={**as_released, "infer_layout": False}), None, labelling)
