"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from trainer.errors import UserError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Return the module, or a UserError with the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs {error.name or module}, which comes with the {extra} extra: "
            f'pip install "hydra-image-trainer[{extra}]"'
        ) from error
