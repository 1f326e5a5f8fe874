"""Finds what a stored config would do beyond building known parts, by reading it and importing none of it."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trainer.config.checking import join_key
from trainer.config.environment import is_interpolation
from trainer.config.groups import SHIPPED
from trainer.config.imports import import_target, is_library
from trainer.config.stored import STAND_IN
from trainer.config.tree import Tree, nodes
from trainer.errors import UserError

# Whole names, since a prefix leads anywhere: torch.nn.modules.module.torch.load begins as a layer does.
_LIBRARY_PARTS = re.compile(
    r"""(torch\.(nn|optim|optim\.lr_scheduler) | torchvision\.(transforms|transforms\.v2|ops) | timm\.(loss|optim)
        | torchmetrics(\.classification|\.regression)? | optuna\.samplers) \.[A-Z]\w*
    | (torch\.nn\.functional | torchvision\.models | torchmetrics\.functional(\.classification|\.regression)?)
        \.[A-Za-z]\w*
    | timm\.create_model | torchvision\.ops\.sigmoid_focal_loss""",
    re.VERBOSE,
)


class Risk(NamedTuple):
    """One thing in a stored config that only its owner should be asked to run."""

    key: str
    name: str  # the `_target_`, or the value
    content: Any  # all that it would be given

    def __str__(self) -> str:
        return f"{self.key}={self.name}"


def risks_in(tree: Tree) -> Iterator[Risk]:
    """Yield the unknown code of an unresolved config, its `${...}`, and the addresses that it would reach."""
    for key, node in nodes(tree):
        if isinstance(node, str) and is_interpolation(node):
            yield Risk(key, node, node)
        elif isinstance(node, dict) and "_target_" in node:
            if key == "logger" or not _is_known_part(str(node["_target_"])):
                yield Risk(join_key(key, "_target_"), str(node["_target_"]), node)
        elif key.startswith("dataset.sources.") and key.endswith(".url") and node not in _shipped_values():
            yield Risk(key, str(node), node)


def is_defined_by_user(target: str, outside: Path) -> bool:
    """Tell whether a class or function is written in a module that the user's own imports would find.

    A module in the folder `outside`, or in a package around it, may have come with it.
    """
    *modules, name = target.split(".")
    if modules == ["__main__"]:
        return getattr(getattr(sys.modules["__main__"], name, None), "__module__", None) == "__main__"
    folders, file = [str(Path.cwd()), *sys.path], None
    for module in modules:
        if (spec := PathFinder.find_spec(module, folders)) is None:
            return False
        file = Path(spec.origin).resolve() if spec.origin else None
        # A namespace package's own list of folders needs its parent to have been imported.
        folders = [str(Path(each, module)) for each in folders if Path(each, module).is_dir()]
        if any(outside.resolve().is_relative_to(Path(each).resolve()) for each in folders):
            return False
    if file is None or is_library(file) or file.is_relative_to(outside.resolve()):
        return False
    with suppress(OSError, SyntaxError, ValueError):
        statements = ast.parse(file.read_bytes()).body
        return any(isinstance(each, ast.ClassDef | ast.FunctionDef) and each.name == name for each in statements)
    return False


def _is_known_part(target: str) -> bool:
    if target == STAND_IN or _LIBRARY_PARTS.fullmatch(target):
        return True
    if not re.fullmatch(r"trainer(\.[A-Za-z]\w*)+", target):
        return False
    with suppress(UserError):
        return target in _shipped_values() or "is_checked" in getattr(import_target(target, ""), "__dict__", ())
    return False


@cache
def _shipped_values() -> list[str]:
    options = (yaml.safe_load(file.read_bytes()) for file in SHIPPED.rglob("*.yaml"))
    return [node for option in options for key, node in nodes(option) if key.endswith(("_target_", ".url"))]
