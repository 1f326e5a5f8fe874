"""Continues a run in its own folder."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainer.config import changed_keys, load_stored, pin_paths, validate
from trainer.config.environment import refuse_unset
from trainer.config.schema import LENGTH, OTHER_TASK, WORDS, keys_with
from trainer.config.tree import resolved, unresolved
from trainer.config.trust import is_own_file, remember, remember_config
from trainer.console import console
from trainer.errors import RunError
from trainer.runs.code import refuse_changed_code
from trainer.runs.files import write_atomically
from trainer.runs.folder import RunFolder
from trainer.training.changes import refuse_changes
from trainer.training.given import Given
from trainer.training.start import execute


def resume(config: DictConfig, given: Given) -> dict[str, Any]:
    config = pin_paths(config)
    folder = RunFolder(Path(config.run))
    stored = load_stored(folder.path)
    refuse_unset(resolved(config))
    config.merge_with(OmegaConf.masked_copy(stored, keys_with(OTHER_TASK)))
    typed = validate(config)
    changes = changed_keys(validate(stored), typed)
    if typed.output_dir == typed.run:
        changes.pop("output_dir", None)
    refuse_changes(changes, "Leave that out")
    changes_length = bool(changes.keys() & keys_with(LENGTH))
    if changes_length and "train.time_limit" not in changes and typed.train.time_limit:
        config.train.time_limit = None  # or it would overrule the length that is asked for now

    summary = folder.read_summary()
    is_solved = typed.train.head_penalty and summary.get("steps") == 0
    is_final = is_solved or summary.get("stopped_early")
    if summary.get("status") == "finished" and (is_final or not changes_length):
        if lost := folder.lost_result(summary):
            raise RunError(lost)
        if renamed := [key for key in keys_with(WORDS) if key in changes]:
            _rewrite(folder, config, renamed)
            console.print(f"Changed the {' and '.join(renamed)} of the run in {folder.path}.")
        elif summary.get("stopped_early"):
            reason = (summary.get("stop_reason") or "for want of improvement").rstrip(".")
            console.print(f"The run in {folder.path} stopped early ({reason}), and is finished.")
        elif is_solved:
            console.print(
                f"The run in {folder.path} is finished, and more epochs add nothing to a solved head. To train more of "
                "the model, start a new run, for example with model.tuned_blocks=3."
            )
        else:
            console.print(f"The run in {folder.path} is finished. To train on, raise train.epochs or train.max_steps.")
        given.take_result(folder)
        return summary
    refuse_changed_code(folder.path, typed)
    return execute(config, lambda _config, _text: folder.locked(), given)


def _rewrite(folder: RunFolder, config: DictConfig, keys: list[str]) -> None:
    """Give some keys of a finished run's stored config new values."""
    stored = unresolved(load_stored(folder.path)) | {key: unresolved(config)[key] for key in keys}
    with folder.locked():
        # The file will no longer show that the run was written here.
        if is_own_file(folder.config):
            remember_config(stored)
        if folder.given.exists() and is_own_file(folder.given):
            remember(folder.given.read_bytes())
        write_atomically(folder.config, OmegaConf.to_yaml(stored))
