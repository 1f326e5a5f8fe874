"""The functions for notebooks and scripts. torch is imported only when one of them needs it."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from trainer.config import compose, import_from, pin_paths, validate
from trainer.config.tree import resolved, to_config
from trainer.errors import UserError

if TYPE_CHECKING:
    import torch

    from trainer.datasets import Data
    from trainer.loading.loader import Loaders

__all__ = ["build_loaders", "compose", "fit"]

# The dataset keys that still mean something when the data comes from Python.
_KEPT_KEYS = ("val_fraction", "split_seed", "fold", "folds", "layout", "download")


def fit(
    config: DictConfig | None = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    classes: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Train, or resume when `config.task` says so, and return what summary.json holds.

    `train`, `val` and `test` replace the configured data. Each is a pair (images, labels) of arrays or tensors, or a
    map-style Dataset. `classes` names the labels 0, 1, ...
    """
    config, data = _with_data(config, {"train": train, "val": val, "test": test}, classes)
    typed = validate(config)
    if typed.task not in ("train", "resume"):
        raise UserError(
            f"fit trains or resumes, and this config has task={typed.task}. Run that from the command line."
        )
    task = import_module(f"trainer.tasks.{typed.task}")
    import_from([typed.working_dir])
    return task.run(config, data)


def build_loaders(
    config: DictConfig | None = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    classes: Sequence[str] | None = None,
    device: "str | torch.device" = "cpu",
) -> "Loaders":
    """The loaders alone, for your own loop: `.train`, `.val` and `.test`, with batches on `device`.

    Data may be given as it is to `fit`.
    """
    from trainer.tasks.assembly import standalone_loaders

    config, data = _with_data(config, {"train": train, "val": val, "test": test}, classes)
    typed = validate(pin_paths(config))
    import_from([typed.working_dir])
    return standalone_loaders(typed, device, data)


def _with_data(
    config: DictConfig | None, splits: dict[str, Any], classes: Sequence[str] | None
) -> tuple[DictConfig, "Data | None"]:
    """The data that was passed, if any, and a config that says so in place of naming another data set."""
    if config is not None and not isinstance(config, DictConfig):
        raise UserError(
            f"The first argument must be a config from trainer.compose, not a {type(config).__name__}. "
            "Pass data by keyword, as in train=(images, labels)."
        )
    splits = {name: each for name, each in splits.items() if each is not None}
    if "train" not in splits:
        if splits or classes is not None:
            raise UserError("val=, test= and classes= go with train=. Pass the training data too.")
        return compose() if config is None else config, None

    from trainer.datasets.given import from_objects

    blank = compose(["dataset=given"])
    tree = resolved(blank if config is None else config)
    replaced = tree["dataset"]
    tree["dataset"] = resolved(blank)["dataset"] | {key: replaced[key] for key in _KEPT_KEYS if key in replaced}
    data = from_objects(splits, classes, tree["dataset"]["layout"], "from Python")
    if replaced.get("name") == "shapes" and tree["transform"] == resolved(compose())["transform"]:
        note = "The images are cropped and flipped, by transform=cifar. Compose with dataset=given to start without it."
        data = replace(data, warnings=[*data.warnings, note])
    return to_config(tree), data
