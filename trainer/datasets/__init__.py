"""Data sources. Each yields images, labels and class names, and only those that run user code import torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from trainer.config import build, import_target
from trainer.config.schema import DatasetConfig
from trainer.config.targets import parameter_names
from trainer.datasets.assembly import assemble
from trainer.datasets.base import ArrayImages, Data, Digests, Images, Split
from trainer.datasets.cache.values import limit_gb
from trainer.datasets.class_names import with_class_names
from trainer.datasets.corrections import Corrections
from trainer.datasets.holdout import hold_out, hold_out_fold, thinned
from trainer.datasets.images.advice import fitted_note
from trainer.datasets.images.copies import with_copies_grouped
from trainer.datasets.images.survey import SettingsFound
from trainer.datasets.labels import Labelling
from trainer.datasets.leaks import find_kinship, kept_apart
from trainer.datasets.manifest import Manifest
from trainer.datasets.readers import as_reader
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError

__all__ = ["ArrayImages", "Data", "Images", "Labelling", "Split", "load_data"]


def load_data(
    config: DatasetConfig,
    given: Data | None = None,
    labelling: Labelling = CLASSES,
    known_classes: Sequence[str] = (),
    seen: Digests | None = None,
    once: Callable[[Callable[[], Any]], Any] = lambda find: find(),
) -> Data:
    """Read the configured data, unless it is `given`, correct it, and hold out validation rows if it brings none.

    `seen` are the images that the first weights were trained on. `once` lets one rank search for all.
    """
    data = with_class_names(given or read_data(config, labelling, known_classes), config)
    corrections = Corrections(data, config, labelling)
    data = corrections.before_holdout(data)
    train = replace(data.train, strata=labelling.strata(data.train.labels), digests=data.train.all_digests())
    data = replace(data, train=train)
    if kinship := once(partial(find_kinship, data, config)):
        data = kept_apart(data, kinship, config)
    if config.group_duplicates is True and data.train:
        data = replace(data, train=with_copies_grouped(data.train))
    if config.fold is not None:
        data = hold_out_fold(data, config.fold, config.folds, config.split_seed, stable=config.stable_split)
    else:
        data = hold_out(data, config.val_fraction, config.split_seed, stable=config.stable_split, seen=seen)
    data = replace(data, train=thinned(data.train, round(config.fraction * len(data.train)), config.split_seed))
    return corrections.after_holdout(data)


def read_data(config: DatasetConfig, labelling: Labelling, known_classes: Sequence[str] = (), **offered: Any) -> Data:
    """Read and label the data. `known_classes` are those of the run that it is read for, if that has begun."""
    labelling = labelling.told(rules=config)
    if known_classes and config.arguments.get("value_range") == "auto":  # or the run would have stored its range
        config = config.model_copy(update={"value_range": None})
    try:
        found = call_reader(config, labelling, known_classes, **offered)
        return assemble(found, labelling, known_classes) if isinstance(found, Manifest) else found
    except SettingsFound as error:
        settings = error.args[0]
    data = read_data(config.model_copy(update=settings), labelling, **offered)
    return replace(data, warnings=[*data.warnings, fitted_note(settings)], details=data.details | {"fitted": settings})


def call_reader(
    config: DatasetConfig, labelling: Labelling, known_classes: Sequence[str], **offered: Any
) -> Manifest | Data:
    """Call the configured target. It gets those of the `offered` arguments that it names."""
    if not (call := as_reader(config)):
        from trainer.datasets.sources.custom import load_custom

        return load_custom(config, labelling)
    if not labelling.are_classes and "labelling" not in parameter_names(import_target(call.target, "dataset")):
        raise UserError(
            f"The dataset {config.name} has one class for each image, and the objective needs other labels. "
            "Use dataset=csv, arrays, parquet or custom, or set objective=classification."
        )
    limit_gb.set(call.arguments.get("cache_limit_gb", math.inf))
    labelling = labelling.told(known=known_classes)
    offered["group_column"] = config.group_column
    return build(call, "dataset", labelling=labelling, known_classes=known_classes, rules=config, **offered)
