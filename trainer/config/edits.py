"""Apply an override to the values, with the schema saying which keys exist."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from trainer.config.checking import field_types, join_key
from trainer.config.overrides import Override, shell_word
from trainer.config.schema import Config, NormalizeConfig
from trainer.config.tree import Tree, leaves
from trainer.errors import UserError, nearest_few

_NAMED_TARGETS = ("transform.train", "transform.eval", "metrics", "callbacks")
_NORMALIZE_KEYS = [f"transform.normalize.{name}" for name in field_types(NormalizeConfig)]


def fill_defaults(tree: Tree, section: type[BaseModel] = Config) -> None:
    """Add the schema's keys that a short option file or a stored config leaves out."""
    for name, field in section.model_fields.items():
        key = field.alias or name
        if key not in tree and not field.is_required():
            tree[key] = {} if isinstance(field.default, BaseModel) else field.get_default()
        kind = field.annotation
        if isinstance(tree.get(key), dict) and isinstance(kind, type(BaseModel)):
            fill_defaults(tree[key], kind)


def apply_override(tree: Tree, override: Override, groups: Iterable[str]) -> None:
    """Change `tree` in place. The names of the `groups` are offered when a key is misspelt."""
    # The keys of `normalize` are the only ones of the schema that sit below a value that may be null.
    may_add = override.prefix.startswith("+") or override.key in _NORMALIZE_KEYS or override.key.startswith("vars.")
    parts = override.key.split(".")
    node: Any = tree
    for depth, part in enumerate(parts):
        name: Any = int(part) if isinstance(node, list) and part.isdecimal() else part
        if isinstance(node, dict) and name not in node and may_add:
            node[name] = None
        if not isinstance(node, dict | list) or name not in (node if isinstance(node, dict) else range(len(node))):
            raise UserError(_unknown_key(tree, override, groups, node, depth))
        if depth < len(parts) - 1:
            if node[name] is None and may_add:
                node[name] = {}
            node = node[name]
    if override.prefix == "~":
        del node[name]
    elif isinstance(node[name], dict) and not isinstance(override.value, dict | None):
        example = f"{override.key}.{next(reversed(node[name]), 'NAME')}"
        or_drop = ", or drop it with null" if parts[0] == "transform" else ""
        raise UserError(f"{override}: {override.key} holds keys, such as {example}. Set one of them{or_drop}.")
    else:
        node[name] = _merge(node[name], override.value)


def _merge(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: _merge(old.get(name), value) for name, value in new.items()}


def _unknown_key(tree: Tree, override: Override, groups: Iterable[str], node: Any, depth: int) -> str:
    parts = override.key.split(".")
    parent = join_key(*parts[:depth])
    siblings = [str(name) for name in node if name != "hydra"] if isinstance(node, dict) else []
    if depth == 0:
        siblings = list(dict.fromkeys([*siblings, *groups]))
    message = f"{override.key} is not a key."
    if nearest := _nearest_keys(tree, parts, depth, siblings):
        message += f" Did you mean {' or '.join(nearest)}?"
    elif set(siblings) - {"_target_"}:
        message += f" {parent or 'The config'} has {nearest_few(parts[depth], siblings)}."
    takes_new_keys = isinstance(node, dict) and (
        "_target_" in node or parent in _NAMED_TARGETS or parts[0] in ("hydra", "optimizer")
    )
    if takes_new_keys and override.prefix != "~":
        message += f" To add it, write {shell_word(f'+{override}')}"
    return message


def _nearest_keys(tree: Tree, parts: list[str], depth: int, siblings: list[str]) -> list[str]:
    """Return the keys that may be meant: a misspelt sibling, the same name in another section, or anything alike."""
    keys = [key for key, _ in leaves(tree) if key.startswith("hydra.") == (parts[0] == "hydra")]

    def respelt(cutoff: float, most: int) -> list[str]:
        names = get_close_matches(parts[depth], siblings, n=most, cutoff=cutoff)
        return [join_key(*parts[:depth], name, *parts[depth + 1 :]) for name in names]

    names = get_close_matches(parts[-1], {key.rpartition(".")[2] for key in keys}, n=1, cutoff=0.8)
    elsewhere = [key for key in keys if key.rpartition(".")[2] in names and parts[-1] != "_target_"]
    return respelt(0.8, most=1) or elsewhere or respelt(0.6, most=4)
