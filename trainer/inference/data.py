"""The data that a trained model is scored on: its own or other data, without the images that it has seen."""

import os
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.config import changed_keys
from trainer.config.exported import is_exported
from trainer.config.schema import FREE, HOLDOUT, PATH, DatasetConfig, has_role
from trainer.config.stored import STAND_IN, folder_of
from trainer.datasets import Data, Split, load_data
from trainer.datasets.base import Indices
from trainer.datasets.sources.given import from_objects
from trainer.datasets.sources.torch_dataset import class_names
from trainer.datasets.stored_manifest import DataChanged, StoredManifest
from trainer.errors import UserError
from trainer.inference.opening import Trained
from trainer.runs.folder import RunFolder
from trainer.training.data_identity import identify
from trainer.training.seen import EARLIER, HOLDOUT_KEYS, OWN, PARTIAL, is_same_data, own_digests, seen_in, with_origin
from trainer.training.unrecorded import known_in, read_for_classes, stored_data

FOLDER_READER = "trainer.datasets.sources.folder.load_folder"


class Unseen(NamedTuple):
    """The images to score."""

    split: Split
    trained_on: int | None  # of those, or None when that cannot be told
    left_out: int
    notes: list[str]
    rows: Indices  # of the split, that the model has not seen


def configured_data(trained: Trained) -> tuple[Data, bool]:
    """Return the data, and whether it is the run's own. Only that has rows held out, as it had in training."""
    config, stored, labelling = trained.config.dataset, trained.stored.dataset, trained.objective.labelling
    manifest, warnings = _manifest_of(trained), []
    changes = [
        key for key in changed_keys(trained.stored, trained.config) if key.startswith(("dataset.", "objective."))
    ]
    is_named = bool(trained.config.record and trained.config.record.names_data)
    if manifest and not is_named and _may_be_own(changes, manifest, config):
        has_moved = any(has_role(key, PATH) for key in changes)  # or else it is other data, if any file differs
        try:
            if own := manifest.reopen(config, labelling, strict=has_moved):
                return own, True
        except DataChanged as error:
            warnings.append(error.problem)

    data = read_for_classes(config, labelling, trained.classes)
    is_same = is_same_data(trained.checkpoint, data)
    if config != stored and config.corrections == stored.corrections and not (is_same and _has_own_test(trained, data)):
        config = config.model_copy(update={"corrections": None})  # they were made for other images
    if not is_same and (is_named or trained.config.dataset != stored):
        grouped = config.unsplit.model_copy(update=_grouping(trained))  # an interval counts groups
        return load_data(grouped, data, labelling), False
    if not is_same:
        warnings.append(
            "The training images have changed since the run, so a held-out split may differ from the one it had."
        )
    data = replace(data, warnings=[*data.warnings, *warnings])
    if manifest and is_same and (own := manifest.divide(data, config, labelling)):
        return replace(own, warnings=data.warnings) if changes else own, True
    seen = seen_in(trained.checkpoint, (EARLIER,) if is_same else (OWN, EARLIER))
    as_stored = config.model_copy(update={key: getattr(stored, key) for key in HOLDOUT_KEYS})
    return load_data(as_stored, data, labelling, seen=seen), True


def _grouping(trained: Trained) -> dict[str, Any]:
    """Return the keys for finding copies and subjects. A value that only keeps the run's own split does not count."""
    config = trained.config
    keys = config.dataset.model_dump(include={"group_duplicates", "group_pattern"})
    return keys | {key: "auto" for key in keys if config.record and key in config.record.lasting}


def own_data(trained: Trained) -> Data | None:
    """Return the run's own data, if it is at hand."""
    with suppress(UserError):  # the config may name other data, or the place that the run's has moved to
        data, is_own = configured_data(trained)
        if is_own:
            return data
    return _read_again(trained)


def _read_again(trained: Trained) -> Data | None:
    """Return what lies where the run's data did, if that can be read without a download."""
    dataset = trained.stored.dataset.model_copy(update={"download": False})
    with suppress(UserError):
        return configured_data(replace(trained, config=trained.stored.model_copy(update={"dataset": dataset})))[0]
    return None


def _manifest_of(trained: Trained) -> StoredManifest | None:
    return StoredManifest.load(trained.folder.manifest) if trained.folder else None


def _has_own_test(trained: Trained, data: Data) -> bool:
    saved = trained.checkpoint["data"].get("test images")
    return not (saved and data.test) or saved.startswith(data.test.images.fingerprint())


def _may_be_own(changes: list[str], manifest: StoredManifest, config: DatasetConfig) -> bool:
    """Tell whether the changed keys say only where the run's data lies now, or how to cache it."""
    if "dataset.root" in changes and not manifest.follows_root:
        return False
    other_tables = [f"dataset.{key}" for key in manifest.changed_tables(config)]
    return all(has_role(key, FREE, HOLDOUT) and key not in other_tables for key in changes)


def leave_out_seen(trained: Trained, data: Data, split: Split, wanted: str, scored: str, *, is_own: bool) -> Unseen:
    """Leave out the images that the model was trained on, their copies and their subjects.

    `split=train` asks for them, and a split that the run itself scored stays as it was. `scored` names it in messages.
    Where the run kept no digests or no sketches, its training images are read again.
    """
    name = "test" if split is data.test else "val" if split is data.val else "train"
    key = {"train": "training images", "val": "validation images", "test": "test images"}[name]
    is_recorded = is_own and identify(data)[key] == trained.checkpoint["data"].get(key)
    trained = _with_origin(trained)
    if is_exported(trained.file) and not (is_recorded or wanted == "train" or trained.config.dataset.overlap == "keep"):
        raise UserError(
            f"{trained.file} does not say which of {scored} it was trained on, and its run is not at hand. "
            "Give the run's folder instead. If the model has seen none of them, add dataset.overlap=keep."
        )
    seen, manifest = _seen_exactly(trained, data, split, is_own=is_own), _manifest_of(trained)
    stored, config = trained.stored.dataset, trained.config.dataset.model_copy(update=_grouping(trained))
    known, is_apart = manifest.known if manifest else None, is_recorded and stored.overlap == "drop"
    is_as_published = is_own and (stored.is_benchmark or split.images.blocks)  # or far too large to read for a count
    searches = (config.group_duplicates or config.group_pattern) and not (known or is_apart or is_as_published)
    own = None
    if searches or (seen is None and not is_recorded):
        own = _read_again(trained) or stored_data(trained.file, trained.checkpoint)
    if own and searches:
        known = known_in(own, trained.checkpoint, stored)
    if own and seen is None and own.train.digests is not None:
        if is_same_data(trained.checkpoint, own):
            seen = split.among(own_digests(own))
        elif wanted == "auto" and split.among(own.train.digests).any():
            raise UserError(
                f"The run's data has changed, and the run does not say which of {scored} it was trained on. Put the "
                f"originals back, or give it new images. To score these anyway, add split={name}."
            )
    has_every_sketch = known and known.sketches["grey"].any((1, 2)).all()
    is_certain = seen is not None or (has_every_sketch and not trained.stored.train.init_from)
    others = 0 if is_certain and not trained.checkpoint.get(PARTIAL) else None  # trained on, beyond those found
    seen = np.zeros(len(split), bool) if seen is None else seen
    if known and not is_apart:
        seen |= known.recognize(data, split, config)
    rows = split.rows[~seen]
    if not (count := int(seen.sum())):
        return Unseen(split, others, 0, [], rows)
    finding = f"The model was trained on {count:,} of {scored}, or on copies or the same subjects"
    if wanted == "train" or is_recorded:
        return Unseen(split, count, 0, [f"{finding}, which flatters the scores."], rows)
    if seen.all():
        raise UserError(f"{finding}, so none is left to score. Give it images that it has not seen.")
    return Unseen(replace(split, rows=rows), others, count, [f"{finding}. They are left out."], rows)


def _with_origin(trained: Trained) -> Trained:
    """Give an exported model its run's record of what it was trained on, if the run is still where it was."""
    file, checkpoint = with_origin(trained.file, trained.checkpoint)
    if file == trained.file:
        return trained
    return replace(trained, file=file, folder=RunFolder(folder_of(file)), checkpoint=dict(checkpoint))


def _seen_exactly(trained: Trained, data: Data, split: Split, *, is_own: bool) -> NDArray[np.bool_] | None:
    """Return a mask of the split's very images that the model was trained on, or None when that cannot be told."""
    if (seen := seen_in(trained.checkpoint)) is not None and (digests := split.all_digests()) is not None:
        return replace(split, digests=digests).among(seen)
    if is_own and is_same_data(trained.checkpoint, data):
        return np.ones(len(split), bool) if split is data.train else split.among(own_digests(data))
    return None


def given_data(trained: Trained, given: Any) -> Data:
    labelling = trained.objective.labelling
    if isinstance(given, str | os.PathLike):
        reading = {**asdict(trained.inputs.file_decoding), "infer_layout": True, "cache": False}
        folder = {"_target_": FOLDER_READER, "name": "folder", "root": given, "val_fraction": 0}
        return load_data(DatasetConfig.model_validate(folder | reading), None, labelling, trained.classes)
    # A Dataset with class names of its own numbers its labels by those.
    classes = None if class_names(given) else trained.classes
    labelling = labelling.told(rules=trained.config.dataset, known=trained.classes)
    data = from_objects(
        {"train": given}, classes, "auto", "from Python", labelling, trained.inputs.file_decoding.value_range
    )
    return load_data(DatasetConfig.model_validate({"_target_": STAND_IN, "val_fraction": 0}), data, labelling)


def choose_split(data: Data, wanted: str, is_own: bool) -> tuple[str, Split]:
    splits = {name: split for name, split in (("test", data.test), ("val", data.val), ("train", data.train)) if split}
    name = next(iter(splits)) if wanted == "auto" else wanted
    if name not in splits:
        raise UserError(f"split={name}: the data has only {' and '.join(splits)}. Choose from those, or leave it out.")
    return "all" if len(splits) == 1 and not is_own else name, splits[name]
