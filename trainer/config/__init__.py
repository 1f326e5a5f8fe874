"""The typed schema, composition from Hydra's groups, and `_target_`s. Nothing here imports torch."""

from trainer.config.composition import compose
from trainer.config.imports import import_target, importing_from
from trainer.config.paths import PATH_KEYS, pin_paths
from trainer.config.schema import Component, Config
from trainer.config.stored import changed_keys, load_stored
from trainer.config.targets import build, checked
from trainer.config.validation import validate

__all__ = [
    "PATH_KEYS",
    "Component",
    "Config",
    "build",
    "changed_keys",
    "checked",
    "compose",
    "import_target",
    "importing_from",
    "load_stored",
    "pin_paths",
    "validate",
]
