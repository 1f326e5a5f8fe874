"""Finds the object that a `_target_` names, in the user's folders or among the installed packages."""

import importlib
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from trainer.errors import TrainerError, UserError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_LIBRARY_FOLDERS = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
_added: list[str] = []  # to sys.path


@contextmanager
def importing_from(folders: Iterable[str | Path | None] = ()) -> Iterator[None]:
    """Make the modules in `folders`, and then those in the current folder, importable for a while.

    A folder that an outer call has added keeps its place.
    """
    wanted = (str(Path(folder).expanduser().absolute()) for folder in (*folders, Path.cwd()) if folder)
    added = [folder for folder in wanted if folder not in _added]
    sys.path[:0] = added
    _added.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in added:
            _added.remove(folder)
            with suppress(ValueError):
                sys.path.remove(folder)


def import_target(target: str, key: str) -> Any:
    """Return the object with the dotted name `target`, which the config gives as `<key>._target_`."""
    setting = f"{key}._target_={target}"
    parts = target.split(".")
    if len(parts) < 2 or not all(parts) or parts[1:2] == ["py"] or {"/", "\\", ":"} & set(target):
        raise UserError(f"{setting}: must be a module and a name in it, such as my_file.Net for my_file.py.")
    found = _import_module(parts[0], setting)
    if found is None:
        hint = did_you_mean(parts[0], (module.name for module in pkgutil.iter_modules()))
        folders = " and ".join(_own_folders()) or "no folder of yours"
        raise UserError(f"{setting}: there is no module {parts[0]} in {folders}, and none is installed.{hint}")
    for count, name in enumerate(parts[1:], start=1):
        parent, parent_name = found, ".".join(parts[:count])
        found = getattr(parent, name, None)
        if found is None and hasattr(parent, "__path__"):
            found = _import_module(f"{parent_name}.{name}", setting)
        if found is None:
            submodules = [module.name for module in pkgutil.iter_modules(getattr(parent, "__path__", []))]
            raise UserError(f"{setting}: {parent_name} has no {name}.{did_you_mean(name, dir(parent) + submodules)}")
    return found


def _import_module(name: str, setting: str) -> ModuleType | None:
    """Return the module, or None when there is none by that name."""
    try:
        return importlib.import_module(name)
    except TrainerError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return None
        cause = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        raise UserError(f"{setting}: importing {name} failed{place_in_own_code(error)}: {cause}") from error


def place_in_own_code(error: Exception) -> str:
    """Return the file and line of the user's own code that the error came through last, if any."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    own = [(file, line) for file, line in frames if not file.startswith("<") and not is_library(file)]
    return " at {}, line {}".format(*own[-1]) if own else ""


def _own_folders() -> list[str]:
    folders = dict.fromkeys(Path(entry).absolute() for entry in sys.path)
    return [str(folder) for folder in folders if folder.is_dir() and not is_library(folder)]


def is_library(path: str | Path) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
