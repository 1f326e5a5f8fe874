"""Refuses a config that is short to write and endless to read, before OmegaConf expands it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import yaml

from trainer.errors import UserError

MOST_CHARACTERS = 2_000_000
MOST_LEVELS = 32
MOST_VALUES = 100_000
CHARACTERS_PER_VALUE = 32
VALUES_PER_INTERPOLATION = 10  # which takes that much longer

_TOO_DEEP = f"is nested more than {MOST_LEVELS} levels deep, which is the limit"
_TOO_MANY = f"expands to more than {MOST_VALUES:,} values, which is the limit"
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.(?:select|deprecated|dict\.values)\s*:\s*['\"]?)?(\.*)([^${}:,'\"\s]*)")


@dataclass
class _Extent:
    values: int = 1
    levels: int = 0

    def add(self, part: "_Extent") -> None:
        self.values += part.values
        self.levels = max(self.levels, part.levels + 1)


def vet_yaml(text: str, source: object, loader: Any = yaml.SafeLoader) -> None:
    """Refuse YAML that is too long, too deep or expands too far.

    Call it before `text` is loaded. `source` names it in the message. Bad syntax is left to the `loader`.
    """
    if len(text) > MOST_CHARACTERS:
        raise UserError(f"{source} is longer than {MOST_CHARACTERS:,} characters, which is the limit for a config.")
    anchors: dict[str | None, _Extent] = {}
    unclosed, total = [_Extent()], 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append(_Extent())
                anchors[event.anchor], part = unclosed[-1], _Extent()
            elif isinstance(event, yaml.CollectionEndEvent):
                closed = unclosed.pop()
                unclosed[-1].add(closed)
                continue
            elif isinstance(event, yaml.AliasEvent):
                part = anchors.get(event.anchor, _Extent())
                if any(part is each for each in unclosed):
                    raise UserError(f"{source}: the alias *{event.anchor} lies inside its own anchor. Remove it.")
                unclosed[-1].add(part)
            elif isinstance(event, yaml.ScalarEvent):
                if "${" in event.value:
                    vet_brackets(event.value, source)
                anchors[event.anchor] = part = _Extent(1 + len(event.value) // CHARACTERS_PER_VALUE)
                unclosed[-1].add(part)
            else:
                continue
            total += part.values
            if len(unclosed) - 1 + part.levels > MOST_LEVELS:
                raise UserError(f"{source} {_TOO_DEEP}. Flatten it.")
            if total > MOST_VALUES:
                raise UserError(
                    f"{source} {_TOO_MANY}. Use fewer aliases (*name), and keep long lists in a file apart."
                )


def vet_brackets(text: str, source: object) -> None:
    """Refuse brackets that are nested too deeply for Hydra's and OmegaConf's parsers."""
    if max(accumulate(1 if each in "([{" else -1 for each in re.findall(r"[][(){}]", text)), default=0) > MOST_LEVELS:
        raise UserError(f"{source} {_TOO_DEEP}. Use fewer brackets.")


def vet_interpolations(tree: dict[str, Any]) -> None:
    """Refuse interpolations that multiply one another.

    OmegaConf works out a `${...}` anew wherever it is used, so ten lines that each use the next can take years.
    """
    known: dict[tuple[Any, ...], int] = {}

    def values_at(path: tuple[Any, ...], node: Any, level: int) -> int:
        if path in known:
            return known[path]
        key = ".".join(map(str, path)) or "The config"
        if level > 2 * MOST_LEVELS:
            raise UserError(f"{key} is reached through more than {2 * MOST_LEVELS} keys and ${{...}}. Use fewer.")
        known[path] = total = 1  # a circle is reported when it is resolved
        if isinstance(node, dict | list):
            total += sum(values_at((*path, name), item, level + 1) for name, item in _children(node).items())
        elif isinstance(node, str):
            total += len(node) // CHARACTERS_PER_VALUE
            for dots, name in _REFERENCE.findall(node):
                start = path[: -len(dots)] if dots else ()
                target, found = _follow(tree, [*map(str, start), *re.findall(r"[^.\[\]]+", name)])
                total += VALUES_PER_INTERPOLATION + (values_at(target, found, level + 1) if target else 0)
        if total > MOST_VALUES:
            raise UserError(f"{key} {_TOO_MANY}. Look for ${{...}} that multiply one another.")
        known[path] = total
        return total

    values_at((), tree, 0)


def _children(node: Any) -> dict[Any, Any]:
    return node if isinstance(node, dict) else dict(enumerate(node))


def _follow(node: Any, names: list[str]) -> tuple[tuple[Any, ...], Any]:
    """Follow the names to a value or an interpolation, and return its path and itself. The path is empty if none."""
    path: list[Any] = []
    for name in names:
        if not isinstance(node, dict | list):
            break
        keys = node if isinstance(node, dict) else range(len(node))
        key = int(name) if name not in keys and name.isdecimal() else name
        if key not in keys:
            return (), None
        path.append(key)
        node = node[key]  # type: ignore[index]
    return tuple(path), node
