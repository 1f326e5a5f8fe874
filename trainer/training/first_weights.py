"""train.init_from: a new run that starts from the weights of an earlier run or of a file."""

from pathlib import Path

from torch import nn

from trainer.config import Config
from trainer.config.paths import absolute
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


def load_first_weights(model: nn.Module, file: WeightFile, config: Config, classes: list[str]) -> None:
    source, saved = config.train.init_from, {name: row for row, name in enumerate(file.facts.get("classes", ()))}
    rows = [saved.get(name) for name in classes] if saved else None
    transfer = transfer_weights(model, file.weights, len(classes), f"train.init_from={source}", rows)
    log.info("Starting from the weights in %s.", source)
    if warning := file.facts.get("lost_best"):
        log.warning(warning)
    added = [name for name in classes if name not in saved]
    if saved and 0 < len(added) < len(classes):
        log.info("The head keeps the classes that it knew, and starts anew for %s.", listed(added))
    elif transfer.new:
        why = f"is for {listed(saved, 3)}" if saved else f"does not fit {len(classes)} classes"
        log.info("The head (%s) is new, as the saved one %s.", listed(transfer.new, 3), why)
    if transfer.adapted:
        log.info("The first layer (%s) is adapted to this data's channels.", listed(transfer.adapted, 3))
    if transfer.unused:
        log.warning(f"The model has no place for these layers of {source}: {listed(transfer.unused, 3)}.")

    normalize = config.transform.normalize
    if file.inputs and file.inputs["normalize"] not in (None, normalize and normalize.model_dump()):
        log.warning(
            f"Those weights were trained with another normalization, {file.inputs['normalize']}. To keep it, set "
            "transform.normalize.mean=model transform.normalize.std=model"
        )


def _of_run(path: Path) -> WeightFile:
    folder = RunFolder(path)
    if not folder.best.exists() and not folder.last.exists():
        raise UserError(f"{path} has no checkpoints. Give a run's folder, or a .pt or .safetensors file.")
    _, checkpoint = result_weights(folder)
    return WeightFile(checkpoint["model"], {**checkpoint, "lost_best": lost_best(folder, checkpoint)})
