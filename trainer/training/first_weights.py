"""train.init_from: a new run that starts from the weights of an earlier run or of a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from trainer.config import Config
from trainer.config.checking import show
from trainer.config.harmless import risks_in
from trainer.config.overrides import shell_word
from trainer.config.paths import absolute
from trainer.config.stored import STAND_IN
from trainer.engine.state import lost_best, result_weights
from trainer.errors import UserError
from trainer.models.transfer import transfer_weights
from trainer.models.weight_files import WeightFile, read_weight_file
from trainer.reporting.log import log
from trainer.reporting.text import listed
from trainer.runs.folder import RunFolder


def read_first_weights(source: str) -> WeightFile:
    path = absolute(source)
    try:
        return _of_run(path) if path.is_dir() else read_weight_file(path)
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from error


def load_first_weights(
    model: nn.Module, file: WeightFile, config: Config, classes: list[str], shape: Sequence[int], *, is_float: bool
) -> None:
    """Load the weights of train.init_from into the model, and say what changed.

    `shape` is that of the images which the model takes, and `is_float` tells how they are stored.
    """
    source, saved = config.train.init_from, {name: row for row, name in enumerate(file.facts.get("classes", ()))}
    rows = [saved.get(name) for name in classes] if saved else None
    fix = _how_to_fit(file, config, shape)
    transfer = transfer_weights(model, file.weights, len(classes), f"train.init_from={source}", rows, fix)
    log.info("Starting from the weights in %s.", source)
    added = [name for name in classes if name not in saved]
    if saved and 0 < len(added) < len(classes):
        log.info("The head keeps the classes that it knew, and starts anew for %s.", listed(added))
    elif transfer.new:
        why = f"is for {listed(saved, 3)}" if saved else f"does not fit {len(classes)} classes"
        if saved and not added:
            why = "is of another kind"
        log.info("The head (%s) is new, as the saved one %s.", listed(transfer.new, 3), why)
    if transfer.adapted:
        log.info("The first layer (%s) is adapted to this data's channels.", listed(transfer.adapted, 3))
    if transfer.unused:
        log.warning(f"The model has no place for these layers of {source}: {listed(transfer.unused, 3)}.")

    normalize = config.transform.normalize
    if not file.inputs or (not normalize and file.takes_pixels and is_float):
        return  # such data has been normalized by its own code
    if file.inputs["normalize"] not in (None, normalize and normalize.model_dump()):
        log.warning(
            f"Those weights were trained with another normalization, {file.inputs['normalize']}. To keep it, set "
            "transform.normalize.mean=model transform.normalize.std=model"
        )


def _how_to_fit(file: WeightFile, config: Config, shape: Sequence[int]) -> str | None:
    """Advise on the model that the weights are for, without building it, as it may name any code."""
    model = file.facts.get("model_config") or yaml.safe_load(file.facts.get("config") or "model:")["model"]
    own = config.model.model_dump(by_alias=True)
    if model and model["_target_"] != STAND_IN and _architecture(model) != _architecture(own):
        words = (shell_word(f"++model.{key}={show(value)}") for key, value in _architecture(model).items())
        caution = ", and only if you trust the code that they name" if any(risks_in({"model": model})) else ""
        return f"In place of any other model keys{caution}, give theirs: model=custom {' '.join(words)}"
    if file.inputs and (size := file.inputs["shape"][1:]) != list(shape[1:]):
        return (
            f"They were trained on images of {size[0]}×{size[1]}, and these are {shape[1]}×{shape[2]}. "
            "Choose the transform that their run had."
        )
    return None


def _architecture(model: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in model.items()
        if key
        not in (
            "freeze_backbone",
            "tuned_blocks",
            "pretrained",
            "weights_file",
            "zero_head",
            "random_features",
            "landmarks",
        )
    }


def _of_run(path: Path) -> WeightFile:
    folder = RunFolder(path)
    if not folder.best.exists() and not folder.last.exists():
        raise UserError(f"{path} has no checkpoints. Give a run's folder, or a .pt or .safetensors file.")
    _, checkpoint = result_weights(folder)
    if loss := lost_best(folder, checkpoint):
        raise UserError(f"{loss} Restore it from a copy, or name the last: {folder.last}")
    return WeightFile(checkpoint["model"], dict(checkpoint))
