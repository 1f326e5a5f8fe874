"""A user's own `_target_`, which gives a map-style Dataset or a whole `Data`."""

from dataclasses import replace
from typing import Any

import numpy as np

from trainer.config import Component, build, import_target
from trainer.config.checking import check
from trainer.config.schema import DatasetConfig, Section
from trainer.config.targets import parameter_names
from trainer.console import progress_bar
from trainer.datasets.base import ArrayImages, Data, Split
from trainer.datasets.labels import Labelling
from trainer.datasets.sources.given import from_objects
from trainer.datasets.sources.pixels import Layout, RangeChoice
from trainer.datasets.sources.torch_dataset import seeded
from trainer.errors import UserError


class _Options(Section):
    """The keys that are for us, and not arguments of the target."""

    args: dict[str, Any] | None = None
    val_args: dict[str, Any] | None = None
    test_args: dict[str, Any] | None = None
    layout: Layout = "auto"
    value_range: RangeChoice = None
    preload: bool = False


def load_custom(component: DatasetConfig, labelling: Labelling) -> Data:
    """Build a user's data set. `split_seed` fixes what the target draws while it is built, such as a `random_split`."""
    arguments = component.arguments
    ours = {key: arguments.pop(key) for key in _Options.model_fields if key in arguments}
    options = check(ours, _Options, "dataset")
    _refuse_shared_names(component, options.args or {})
    arguments |= options.args or {}
    offered = {key: value for key in ("root", "download") if (value := arguments.pop(key, None)) is not None}

    def make(changes: dict[str, Any], *, train: bool) -> Any:
        settings = check({"_target_": component.target, **arguments, **changes}, Component, "dataset")
        with seeded(component.split_seed):
            try:
                return build(settings, "dataset", **offered, train=train)
            except (OSError, RuntimeError) as error:  # how torchvision says that the files are not there
                raise UserError(f"dataset: {component.target} failed: {error}") from error

    splits = {"train": make({}, train=True)}
    if isinstance(splits["train"], Data):
        return splits["train"]
    if options.val_args is not None:
        splits["val"] = make(options.val_args, train=False)
    if options.test_args is not None or ("train" not in arguments and _takes_train(component.target)):
        splits["test"] = make(options.test_args or {}, train=False)
    data = from_objects(splits, None, options.layout, component.target, labelling, options.value_range)
    if options.preload:
        loaded = {name: _preload(each) for name, each in data.splits.items()}
        return Data.of(data.classes, loaded, data.source, data.warnings, **data.details)
    return data


def _refuse_shared_names(config: DatasetConfig, args: dict[str, Any]) -> None:
    """Refuse a value for a key of ours that has the name of one of the target's arguments, unless that is given too."""
    changed = config.model_dump(exclude_defaults=True, exclude={"name", "target", *config.arguments, *args})
    if "value_range" not in args and isinstance(given := config.arguments.get("value_range"), list):
        changed["value_range"] = given
    for name in changed.keys() & parameter_names(import_target(config.target, "dataset")):
        config.doubt(
            f"dataset.{name} is one of trainer's own keys, and {config.target} has an argument of that name. "
            f"Give that argument as +dataset.args.{name}=VALUE"
        )


def _takes_train(target: str) -> bool:
    return "train" in parameter_names(import_target(target, "dataset"))


def _preload(split: Split) -> Split:
    images = split.images
    with seeded(0), progress_bar(f"Loading {len(images):,} items into memory", len(images)) as advance:
        first = images.read(0)
        pixels = np.empty((len(images), *first.shape), first.dtype)
        for row in range(len(images)):
            if (image := images.read(row)).shape != first.shape:
                raise UserError(
                    f"dataset.preload=true needs images of one size, and {images.name(row)} is {image.shape} "
                    f"where the first is {first.shape}. Resize them in the data set, or leave preload out."
                )
            pixels[row] = image
            advance(1)
    return replace(split, images=ArrayImages(pixels, images.namer))
