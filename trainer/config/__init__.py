"""The typed schema, composition from Hydra's groups, and `_target_`s. Nothing here imports torch."""

from trainer.config.composition import compose
from trainer.config.paths import PATH_KEYS, pin_paths
from trainer.config.schema import Component, Config
from trainer.config.stored import changed_keys, load_stored
from trainer.config.targets import build, import_from, import_target
from trainer.config.validation import validate

__all__ = [
    "PATH_KEYS",
    "Component",
    "Config",
    "build",
    "changed_keys",
    "compose",
    "import_from",
    "import_target",
    "load_stored",
    "pin_paths",
    "validate",
]
