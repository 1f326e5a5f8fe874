"""What a resume may change."""

from fnmatch import fnmatchcase
from typing import Any

from trainer.config import Config, changed_keys, validate
from trainer.config.checking import show
from trainer.config.stored import parse_stored
from trainer.engine.checkpoints import Checkpoint
from trainer.errors import UserError
from trainer.runs.folder import RunFolder

LENGTH = ("train.epochs", "train.max_steps", "train.time_limit")
# These belong to other tasks, so the run keeps the values it had.
UNRELATED = ["input", "output", "overwrite", "weights", "split", "predict", "export", "audit", "doctor", "sweep"]
# How the run is carried out and where its data lies. The data itself is compared once it is read.
MAY_CHANGE = (
    *("task", "run", "trust", "working_dir", "strategy.*", "callbacks.*", "model.weights_file", "logger*", *LENGTH),
    *(f"train.{key}" for key in ("threads", "precision", "compile", "deterministic")),
    *(f"train.{key}" for key in ("checkpoint_every", "log_every", "profile")),
    *(f"loader.{key}" for key in ("num_workers", "prefetch_factor", "persistent_workers", "start_method")),
    *("loader.pin_memory", "loader.resident"),
    *(f"dataset.{key}" for key in ("root", "file", "val_file", "test_file", "labels_file", "corrections")),
    *(f"dataset.{key}" for key in ("download", "timeout", "sources*", "cache", "cache_limit_gb")),
)


def refuse_changes(changes: dict[str, tuple[Any, Any]], fix: str) -> None:
    refused = [
        f"{key} (from {show(old)} to {show(new)})"
        for key, (old, new) in changes.items()
        if not any(fnmatchcase(key, pattern) for pattern in MAY_CHANGE)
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
        harmless = (*UNRELATED, "output_dir", "train.chosen_precision")
        edits = {
            key: each for key, each in changes.items() if key not in harmless and key.partition(".")[0] not in harmless
        }
        refuse_changes(edits, f"Undo that edit of {folder.config}")
