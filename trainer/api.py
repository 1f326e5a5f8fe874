"""The functions for notebooks and scripts. torch is imported only when one of them needs it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from trainer.config import compose, import_from, pin_paths, validate
from trainer.errors import UserError

if TYPE_CHECKING:
    import torch

    from trainer.loading.loader import Loaders

__all__ = ["build_loaders", "compose", "fit"]


def fit(config: DictConfig) -> dict[str, Any]:
    """Train, or resume when `config.task` says so, and return what summary.json holds."""
    typed = validate(config)
    if typed.task not in ("train", "resume"):
        raise UserError(
            f"fit trains or resumes, and this config has task={typed.task}. Run that from the command line."
        )
    task = import_module(f"trainer.tasks.{typed.task}")
    import_from([typed.working_dir])
    return task.run(config)


def build_loaders(config: DictConfig, *, device: "str | torch.device" = "cpu") -> "Loaders":
    """The loaders alone, for your own loop: `.train`, `.val` and `.test`, with batches on `device`."""
    from trainer.tasks.assembly import standalone_loaders

    typed = validate(pin_paths(config))
    import_from([typed.working_dir])
    return standalone_loaders(typed, device)
