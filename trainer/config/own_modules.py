"""Finds the user's own modules among those that are imported, and remembers the text that each was imported with."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path, PurePosixPath

from trainer.config.imports import is_library

# A file may be edited while a sweep or a notebook still runs what it imported. A reload gives a module a new spec.
_sources: dict[str, tuple[ModuleSpec, bytes]] = {}


def own_sources(names: Iterable[str]) -> dict[str, bytes]:
    """Return the text of the user's imported modules among these dotted names, and of those that they import.

    Each is under its path in the folder that it was imported from.
    """
    found: dict[str, bytes] = {}
    waiting = list(names)
    while waiting:
        for name in accumulate(waiting.pop().split("."), "{}.{}".format):
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if not isinstance(spec, ModuleSpec) or spec.name != name or (path := _path_of(spec)) in found:
                continue
            if _is_own(spec) and (source := _source_of(spec)) is not None:
                found[path] = source
                waiting += _imports_in(source, spec)
    return found


def source_at(path: str) -> bytes | None:
    """Return the text that importing the module with this path gives, or None if there is none. It imports nothing."""
    if spec := getattr(sys.modules.get(module_name(path)), "__spec__", None):
        return _source_of(spec)
    top, *rest = PurePosixPath(path).parts
    with suppress(OSError, ValueError):
        if not (spec := find_spec(top.removesuffix(".py"))):
            return None
        files = [Path(each, *rest) for each in spec.submodule_search_locations or ()] if rest else [spec.origin]
        return next((Path(file).read_bytes() for file in files if file and Path(file).is_file()), None)
    return None


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _path_of(spec: ModuleSpec) -> str:
    return spec.name.replace(".", "/") + (".py" if spec.submodule_search_locations is None else "/__init__.py")


def _is_own(spec: ModuleSpec) -> bool:
    origin, path = Path(spec.origin or "").as_posix(), _path_of(spec)
    return origin.endswith(f"/{path}") and not _holds_libraries(origin.removesuffix(path), path.partition("/")[0])


@cache
def _holds_libraries(folder: str, package: str) -> bool:
    return is_library(Path(folder, package)) or any(Path(folder).glob("*.dist-info"))


def _source_of(spec: ModuleSpec) -> bytes | None:
    if spec.name not in _sources or _sources[spec.name][0] is not spec:
        try:
            _sources[spec.name] = spec, Path(spec.origin or "").read_bytes()
        except OSError:
            return None
    return _sources[spec.name][1]


def _imports_in(source: bytes, spec: ModuleSpec) -> Iterator[str]:
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = resolve_name("." * node.level + (node.module or ""), spec.parent)
                yield from (f"{package}.{each.name}" for each in node.names)
