"""Train image classifiers from Hydra configs, on a data path that keeps up with the model."""

from trainer.api import build_loaders, compose, fit, load
from trainer.engine.callback import Callback
from trainer.errors import Interrupted, RunError, TrainerError, UserError

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "Interrupted",
    "RunError",
    "TrainerError",
    "UserError",
    "build_loaders",
    "compose",
    "fit",
    "load",
]
