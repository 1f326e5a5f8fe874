"""Works out again what a run or its weights did not record: how a table was decoded, and which images were trained on.

Runs without sketches come here, and so do exported weights, which hold only a fingerprint of their data.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config import validate
from trainer.config.harmless import risks_in
from trainer.config.paths import is_url
from trainer.config.schema import UNGROUPED, DatasetConfig
from trainer.config.stored import folder_of, load_stored, parse_stored, stored_with
from trainer.config.tree import unresolved
from trainer.datasets import ArrayImages, Data, Labelling, call_reader, load_data, read_data
from trainer.datasets.assembly import number_labels
from trainer.datasets.known_images import KnownImages
from trainer.datasets.leaks import find_kinship, kept_apart
from trainer.datasets.manifest import Manifest
from trainer.datasets.stored_manifest import StoredManifest
from trainer.errors import UserError
from trainer.objectives import build_objective
from trainer.runs.fingerprints import without_decoding
from trainer.runs.folder import RunFolder
from trainer.training.inputs import class_counts
from trainer.training.seen import EARLIER, HOLDOUT_KEYS, PARTIAL, Seen, is_same_data, own_digests, seen_in, with_origin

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


def seen_by(file: Path, facts: Mapping[str, Any], whole: Data, config: DatasetConfig, labelling: Labelling) -> Seen:
    """Return the images that the weights in a file or a run's folder were trained on. `whole` has nothing held out."""
    file, facts = with_origin(file, facts)
    seen = _seen_exactly(file, facts, whole, config, labelling)
    manifest = StoredManifest.load(RunFolder(folder_of(file)).manifest)
    known = manifest.known if manifest else None
    if not known and config.overlap == "drop" and (own := stored_data(file, facts)):
        known = known_in(own, facts, config)
    if not known:
        return seen
    data = load_data(config.unsplit, whole, labelling)
    digests = own_digests(data)
    return seen.plus(Seen(None if digests is None else digests[known.recognize(data, data.train, config)], known=known))


def stored_data(file: Path, facts: Mapping[str, Any]) -> Data | None:
    """Return what lies where the data of some weights did, if it is on this machine and no unknown code reads it.

    Benchmarks are left alone, and so is data whose user turned the search off.
    """
    with suppress(UserError):
        stored = parse_stored(facts["config"], file) if facts.get("config") else load_stored(folder_of(file))
        if any(risks_in({key: unresolved(stored)[key] for key in ("dataset", "objective")})) or "data" not in facts:
            return None
        run = validate(stored)
        config, is_remote = run.dataset, is_url(run.dataset.arguments.get("root") or "")
        is_off = not (config.group_duplicates or "group_duplicates" in stored.record.lasting)
        if is_remote or is_off or config.is_benchmark:
            return None
        labelling = build_objective(run.objective).labelling
        whole = read_for_classes(config, labelling, facts["data"]["class names"])
        return load_data(config, whole, labelling, seen=seen_in(facts, (EARLIER,)))
    return None


def known_in(own: Data, facts: Mapping[str, Any], config: DatasetConfig) -> KnownImages | None:
    """Sketch those images of a run's data that its weights were trained on, and find their subjects."""
    train, digests = own.train, seen_in(facts)
    if digests is not None and train.digests is not None:  # which holds although images were added
        train = replace(train, rows=np.flatnonzero(np.isin(train.digests, digests)))
    elif not is_same_data(facts, own):
        return None
    own = replace(own, train=train, val=None, test=None)
    config = config.unsplit.model_copy(
        update=dict.fromkeys(("group_duplicates", "group_pattern", "group_column"), "auto")
    )
    kinship = find_kinship(own, config) if train else None
    return kinship and KnownImages.of(kept_apart(own, kinship, config))


def _seen_exactly(
    file: Path, facts: Mapping[str, Any], whole: Data, config: DatasetConfig, labelling: Labelling
) -> Seen:
    """Return the very images that the weights were trained on.

    Without a record, their split is made again and checked against its fingerprint.
    """
    recorded, is_partial = seen_in(facts), bool(facts.get(PARTIAL))
    if recorded is not None and (whole.train.digests is not None or isinstance(whole.train.images, ArrayImages)):
        return Seen(recorded, is_partial)
    saved = without_decoding(facts.get("data", {}).get("training images", ""))
    fingerprint = without_decoding(f"{whole.train.images.fingerprint()}:") if saved else ""
    if saved and saved.startswith(fingerprint):
        for earlier in _possible_splits(file, whole, config, labelling):
            if saved != f"{fingerprint}{zlib.crc32(earlier.train.rows.data)}":
                continue
            if (own := own_digests(earlier)) is not None:
                return Seen(own, is_partial)
            if np.array_equal(earlier.train.rows, load_data(config, whole, labelling).train.rows):
                return Seen(recorded, is_partial)
        return Seen(recorded, True)
    if not saved and facts.get("classes") == whole.classes:  # the first release exported no fingerprint
        earlier = load_data(config.model_copy(update={"stable_split": False, **UNGROUPED}), whole, labelling)
        if class_counts(earlier, labelling) == facts["inputs"]["class_counts"]:
            return Seen(own_digests(earlier), True)
    # Weights for wholly other classes have seen other images.
    return Seen(recorded, not set(whole.classes).isdisjoint(facts.get("classes", ())))


def _possible_splits(file: Path, whole: Data, config: DatasetConfig, labelling: Labelling) -> Iterator[Data]:
    """Yield the splits that the weights may have had. The first release split by position, and guessed less."""
    stored = stored_with(file)
    keys = {key: stored.dataset[key] for key in HOLDOUT_KEYS} if stored else {}
    as_released = {**UNGROUPED, **keys, "stable_split": False}
    with suppress(UserError):
        for each in (keys, UNGROUPED | keys, as_released):
            yield load_data(config.model_copy(update=each), whole, labelling)
        if whole.train.group_digests is not None and config.arguments.get("infer_layout"):
            yield load_data(config.model_copy(update={**as_released, "infer_layout": False}), None, labelling)
