"""The functions for notebooks and scripts. torch is imported only when one of them needs it."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from trainer.config import compose, importing_from, pin_paths, validate
from trainer.config.commands import command_of
from trainer.config.composition import with_option
from trainer.config.environment import settled
from trainer.config.schema import DatasetConfig
from trainer.config.tree import Tree, resolved, to_config
from trainer.engine.callback import Callback
from trainer.errors import UserError

if TYPE_CHECKING:
    import torch

    from trainer.datasets import Data
    from trainer.inference.model import TrainedModel
    from trainer.loading.loader import Loaders

__all__ = ["build_loaders", "compose", "fit", "load"]

# The dataset keys that still mean something when the data comes from Python. Another data set's kind of split does not.
_KEPT_KEYS = {*DatasetConfig.model_fields, "layout", "value_range", "download"} - {"name", "stable_split"}


@contextmanager
def _random_kept() -> Iterator[None]:
    """Keep the caller's `random` generator as it was.

    The first call imports rich, which draws from the caller's generator.
    """
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@_random_kept()
def fit(
    config: DictConfig | None = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    classes: Sequence[str] | None = None,
    model: "torch.nn.Module | None" = None,
    loss: "Callable[..., torch.Tensor] | None" = None,
    callbacks: Sequence[Callback] | None = None,
) -> dict[str, Any]:
    """Train, or resume when `config.task` says so, and return what summary.json holds.

    Args:
        config: From `compose`. Without it, the defaults.
        train: Replaces the configured data: a pair (images, labels) of arrays or tensors, or a map-style Dataset.
        val: Likewise. Without it, some of `train` is held out.
        test: Likewise.
        classes: The names of the labels 0, 1, ...
        model: Replaces the configured model, and the settings which that selects, such as its optimizer. It trains
            in place, and ends in evaluation mode with the best weights.
        loss: Replaces the configured loss: a module or a function.
        callbacks: Called after those of the config. A resume needs them again.
    """
    from trainer.training.given import Given, stand_in
    from trainer.training.resume import resume
    from trainer.training.start import start

    config = _checked(config, has_data=train is not None)
    _check_parts(model, loss, callbacks)
    resumes, command = config.get("task") == "resume", command_of(config)
    tree = settled(config) if model is None or resumes else with_option(config, "model", "custom")
    if not resumes:
        tree |= {role: stand_in(part) for role, part in (("model", model), ("loss", loss)) if part is not None}
    with importing_from([to_config(tree).get("working_dir")]):
        config, data = _with_data(config, tree, {"train": train, "val": val, "test": test}, classes)
        if (task := validate(config).task) not in ("train", "resume"):
            raise UserError(
                f"fit trains or resumes, and this config has task={task}. Use trainer.load or the command line."
            )
        return (resume if resumes else start)(config, Given(data, model, loss, callbacks, command))


@_random_kept()
def load(
    path: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    weights: str = "best",
    model: "torch.nn.Module | None" = None,
    loss: "Callable[..., torch.Tensor] | None" = None,
) -> "TrainedModel":
    """Open a trained model. Somebody else's, if it names unknown code, needs the override `trust=true`.

    Args:
        path: A run's folder, such as `summary["run_dir"]`, a checkpoint, or a file from `export`.
        overrides: As on the command line, such as `["tta=flip", "strategy=cpu"]`.
        weights: `best` or `last`, when `path` is a folder.
        model: A module to load the weights into, for a run whose own cannot be rebuilt here.
        loss: Likewise, for `evaluate`.
    """
    from trainer.inference.model import TrainedModel
    from trainer.inference.opening import open_trained
    from trainer.training.given import Given

    _check_parts(model, loss, None)
    return TrainedModel(open_trained(Path(path), weights, overrides, Given(model=model, loss=loss)))


@_random_kept()
def build_loaders(
    config: DictConfig | None = None,
    *,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    classes: Sequence[str] | None = None,
    device: "str | torch.device" = "cpu",
) -> "Loaders":
    """Return the loaders alone, for your own loop: `.train`, `.val` and `.test`, with batches on `device`.

    Data may be given as it is to `fit`.
    """
    from trainer.training.build_loaders import standalone_loaders

    config = _checked(config, has_data=train is not None)
    tree = settled(config)
    with importing_from([to_config(tree).get("working_dir")]):
        config, data = _with_data(config, tree, {"train": train, "val": val, "test": test}, classes)
        return standalone_loaders(validate(pin_paths(config)), device, data)


def _checked(config: DictConfig | None, *, has_data: bool) -> DictConfig:
    if config is not None and not isinstance(config, DictConfig):
        raise UserError(
            f"The first argument must be a config from trainer.compose, not a {type(config).__name__}. "
            "Pass data by keyword, as in train=(images, labels)."
        )
    return compose(["dataset=given"] if has_data else []) if config is None else config


def _check_parts(model: Any, loss: Any, callbacks: Any) -> None:
    from torch import nn

    if model is not None and not isinstance(model, nn.Module):
        raise UserError(f"model= must be a torch.nn.Module, such as Net(), not {model!r}.")
    if loss is not None and (isinstance(loss, type) or not callable(loss)):
        raise UserError(f"loss= must be a function or a module, such as nn.CrossEntropyLoss(), not {loss!r}.")
    if callbacks is not None and not (
        isinstance(callbacks, Sequence) and all(isinstance(each, Callback) for each in callbacks)
    ):
        raise UserError(f"callbacks= must be a list of trainer.Callback objects, as in [Mine()], not {callbacks!r}.")


def _with_data(
    config: DictConfig, tree: Tree, splits: dict[str, Any], classes: Sequence[str] | None
) -> tuple[DictConfig, "Data | None"]:
    """Return the data that was passed, if any, and a config that says so in place of naming another data set."""
    splits = {name: each for name, each in splits.items() if each is not None}
    if "train" not in splits:
        if splits or classes is not None:
            raise UserError("val=, test= and classes= go with train=. Pass the training data too.")
        return to_config(tree), None

    from trainer.datasets.sources.given import from_objects
    from trainer.objectives import build_objective

    replaced, options = tree["dataset"], (tree.get("record") or {}).get("choices", {})
    options["dataset"] = "given"
    if replaced.get("name") == "shapes":  # the default, whose crop and flip nobody asked for
        with suppress(UserError):  # unless an override names one of them
            given = with_option(config, "dataset", "given")
            tree["transform"] = given["transform"]
            options["transform"] = (given.get("record") or {}).get("choices", {}).get("transform")
    tree["dataset"] = resolved(compose(["dataset=given"]))["dataset"]
    tree["dataset"] |= {key: replaced[key] for key in _KEPT_KEYS if key in replaced}
    if replaced.get("name") == "given":  # any other's says nothing of data from Python
        tree["dataset"]["stable_split"] = replaced["stable_split"]
    typed = validate(to_config(tree))
    labelling = build_objective(typed.objective).labelling.told(rules=typed.dataset)
    layout, value_range = (typed.dataset.arguments[key] for key in ("layout", "value_range"))
    data = from_objects(splits, classes, layout, "from Python", labelling, value_range)
    return to_config(tree), data
