"""Turn a `_target_` and its arguments into an object."""

import importlib
import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from trainer.config.checking import check, join_key
from trainer.config.schema import Component
from trainer.errors import TrainerError, UserError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_LIBRARY_FOLDERS = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]


def import_from(folders: Iterable[str | Path | None] = ()) -> None:
    """Make the modules in `folders`, and then those in the current folder, importable here and in workers."""
    wanted = [str(Path(folder).expanduser().absolute()) for folder in (*folders, Path.cwd()) if folder]
    sys.path[:] = dict.fromkeys([*wanted, *sys.path])
    importlib.invalidate_caches()


def import_target(target: str, key: str) -> Any:
    """The object with the dotted name `target`, which the config gives as `<key>._target_`."""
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


def build(component: Component, key: str, /, *args: Any, **offered: Any) -> Any:
    """Call the component's target with `args`, its configured arguments, and the `offered` ones that it asks for.

    An offered keyword is passed when the signature names it, unless the config gives it a value other than null.
    """
    target = _import_callable(component, key)
    arguments = {name: _build_nested(value, f"{key}.{name}") for name, value in component.arguments.items()}
    if arguments.pop("_partial_", False):
        return partial(target, *args, **arguments)

    is_ours = _is_ours(target)
    signature = _signature(target, evaluate=is_ours)
    if signature is not None:
        arguments = _match(signature, component.target, key, len(args), arguments, offered, check_types=is_ours)
        named = _named(signature, len(args))
        if missing := [name for name, p in named.items() if p.default is p.empty and name not in arguments]:
            overrides = " ".join(f"+{key}.{name}=VALUE" for name in missing)
            raise UserError(f"{key}: {component.target} needs {' and '.join(missing)}. Add {overrides}")
    try:
        return target(*args, **arguments)
    except (TypeError, ValueError) as error:
        if is_ours and isinstance(error, TypeError):
            raise  # The types were checked above, so this is a bug and deserves its traceback.
        raise UserError(f"{key}: {component.target} failed{_place(error)}: {error}") from error


def check_arguments(component: Component, key: str) -> None:
    """Refuse a target that does not exist and arguments that it would not take, without calling it."""
    target = _import_callable(component, key)
    # Null may ask for an offered value, and a nested target has no type until it is built.
    plain = {name: value for name, value in component.arguments.items() if value is not None and not _nests(value)}
    signature = _signature(target, evaluate=_is_ours(target))
    if signature is not None and not plain.pop("_partial_", False):
        _match(signature, component.target, key, 0, plain, {}, check_types=_is_ours(target))


def _import_callable(component: Component, key: str) -> Callable[..., Any]:
    target = import_target(component.target, key)
    if not callable(target):
        raise UserError(f"{key}._target_={component.target}: must be a class or a function.")
    return target


def _is_ours(target: Callable[..., Any]) -> bool:
    return (getattr(target, "__module__", None) or "").startswith("trainer.")


def _nests(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or _nests(list(value.values()))
    return isinstance(value, list) and any(map(_nests, value))


def _build_nested(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_build_nested(item, join_key(key, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(check(value, Component, key), key)
    return {name: _build_nested(item, join_key(key, name)) for name, item in value.items()}


def _signature(target: Callable[..., Any], *, evaluate: bool) -> inspect.Signature | None:
    try:
        return inspect.signature(target, eval_str=evaluate)
    except ValueError:  # Some functions written in C have none.
        return None


def _match(
    signature: inspect.Signature,
    target: str,
    key: str,
    positional: int,
    configured: dict[str, Any],
    offered: dict[str, Any],
    *,
    check_types: bool,
) -> dict[str, Any]:
    """The keywords to call with, after refusing unknown and (if asked) mistyped ones."""
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    named = _named(signature, positional)
    arguments = {name: value for name, value in offered.items() if name in named or (takes_any and name in configured)}
    for name, value in configured.items():
        if value is None and name in offered:
            continue
        if name not in named and not takes_any:
            hint = did_you_mean(name, named) or f" It takes {', '.join(named) or 'none'}."
            raise UserError(f"{key}.{name} is not an argument of {target}.{hint}")
        is_typed = check_types and name in named and named[name].annotation is not signature.empty
        arguments[name] = check(value, named[name].annotation, f"{key}.{name}") if is_typed else value
    return arguments


def _named(signature: inspect.Signature, positional: int) -> dict[str, inspect.Parameter]:
    return {
        p.name: p
        for index, p in enumerate(signature.parameters.values())
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and index >= positional)
    }


def _import_module(name: str, setting: str) -> ModuleType | None:
    """The module, or None when there is none by that name."""
    try:
        return importlib.import_module(name)
    except TrainerError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return None
        cause = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        raise UserError(f"{setting}: importing {name} failed{_place(error)}: {cause}") from error


def _place(error: Exception) -> str:
    """The file and line of the user's own code that the error came through last, if any."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    own = [(file, line) for file, line in frames if not file.startswith("<") and not _is_library(file)]
    return " at {}, line {}".format(*own[-1]) if own else ""


def _own_folders() -> list[str]:
    folders = dict.fromkeys(Path(entry).absolute() for entry in sys.path)
    return [str(folder) for folder in folders if folder.is_dir() and not _is_library(folder)]


def _is_library(path: str | Path) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
