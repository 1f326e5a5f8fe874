"""Continues a run in its own folder."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainer.config import changed_keys, load_stored, pin_paths, validate
from trainer.config.checking import show
from trainer.console import console
from trainer.errors import UserError
from trainer.runs.folder import RunFolder
from trainer.training.given import Given
from trainer.training.start import execute

LENGTH = ("train.epochs", "train.max_steps", "train.time_limit")
# These belong to other tasks, so the run keeps the values it had.
UNRELATED = ["input", "output", "overwrite", "weights", "split", "doctor", "sweep"]
# How the run is carried out and where its data lies. The data itself is compared once it is read.
MAY_CHANGE = (
    *("task", "run", "working_dir", "strategy.*", "callbacks.*", "logger*", *LENGTH),
    *(f"train.{key}" for key in ("threads", "precision", "compile", "deterministic")),
    *(f"train.{key}" for key in ("checkpoint_every", "log_every", "profile")),
    *(f"loader.{key}" for key in ("num_workers", "prefetch_factor", "persistent_workers", "start_method")),
    *("loader.pin_memory", "loader.resident"),
    *(f"dataset.{key}" for key in ("root", "file", "val_file", "test_file", "labels_file")),
    *(f"dataset.{key}" for key in ("download", "timeout", "sources*", "cache", "cache_limit_gb")),
)


def resume(config: DictConfig, given: Given) -> dict[str, Any]:
    config = pin_paths(config)
    folder = RunFolder(Path(config.run))
    stored = load_stored(folder.path)
    config.merge_with(OmegaConf.masked_copy(stored, UNRELATED))
    typed = validate(config)
    changes = changed_keys(validate(stored), typed)
    if typed.output_dir == typed.run:
        changes.pop("output_dir", None)
    _refuse_changes(changes)
    if changes.keys() & LENGTH and "train.time_limit" not in changes and typed.train.time_limit:
        config.train.time_limit = None  # or it would overrule the length that is asked for now

    summary = folder.read_summary()
    if summary.get("status") == "finished" and (summary.get("stopped_early") or not changes.keys() & LENGTH):
        if summary.get("stopped_early"):
            reason = (summary.get("stop_reason") or "for want of improvement").rstrip(".")
            console.print(f"The run in {folder.path} stopped early ({reason}), and is finished.")
        else:
            console.print(f"The run in {folder.path} is finished. To train on, raise train.epochs or train.max_steps.")
        given.take_result(folder)
        return summary
    return execute(config, lambda _config, _text: folder.locked(), given)


def _refuse_changes(changes: dict[str, tuple[Any, Any]]) -> None:
    refused = [
        f"{key} (from {show(old)} to {show(new)})"
        for key, (old, new) in changes.items()
        if not any(fnmatchcase(key, pattern) for pattern in MAY_CHANGE)
    ]
    if refused:
        raise UserError(
            f"A resumed run cannot change {', '.join(refused)}. Leave that out, or start a new run. It may change "
            "the strategy, the devices, the precision, the workers, the callbacks, the length and the data's place."
        )
