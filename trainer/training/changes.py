"""What a resume may change."""

from typing import Any

from trainer.config import Config, changed_keys, validate
from trainer.config.checking import show
from trainer.config.schema import COMMAND, FREE, OTHER_TASK, has_role
from trainer.config.stored import parse_stored
from trainer.engine.checkpoints import Checkpoint
from trainer.errors import UserError
from trainer.runs.folder import RunFolder


def refuse_changes(changes: dict[str, tuple[Any, Any]], fix: str) -> None:
    refused = [
        f"{key} (from {show(old)} to {show(new)})"
        for key, (old, new) in changes.items()
        if not has_role(key, FREE)
        if not (key == "distill.teacher" and old and new)  # it has moved, and is compared once it is read
    ]
    if refused:
        raise UserError(
            f"A resumed run cannot change {', '.join(refused)}. {fix}, or start a new run. It may change "
            "the strategy, the devices, the precision, the workers, the callbacks, the length and the data's place."
        )


def refuse_edits(folder: RunFolder, checkpoint: Checkpoint, config: Config) -> None:
    """Refuse a config.yaml that differs from the checkpoint's copy in what a resume cannot change."""
    if config.task == "resume" and checkpoint["config"]:
        changes = changed_keys(validate(parse_stored(checkpoint["config"], folder.last)), config)
        changes.pop("train.chosen_precision", None)
        edits = {key: each for key, each in changes.items() if not has_role(key, OTHER_TASK, COMMAND)}
        refuse_changes(edits, f"Undo that edit of {folder.config}")
