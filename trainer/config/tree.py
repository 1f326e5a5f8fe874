"""Move between OmegaConf's configs and plain dicts, and walk the dicts."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from omegaconf import MISSING, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config.checking import join_key
from trainer.config.vetting import MOST_LEVELS, vet_interpolations
from trainer.errors import UserError

Tree = dict[str, Any]


class Reference(str):
    """Text whose interpolations are to stay as they are, because they read the environment."""


def escape(text: str) -> str:
    """Return `text` written so that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: map_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def leaves(tree: Tree, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value that is not a mapping, with its dotted key."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, join_key(key, name))
        else:
            yield join_key(key, name), value


def nodes(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a node and all that is below it, through mappings and lists, each with its dotted key."""
    yield key, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for name, child in children:
        yield from nodes(child, join_key(key, name))


def texts(tree: Tree, key: str = "") -> Iterator[tuple[str, str]]:
    return ((name, node) for name, node in nodes(tree, key) if isinstance(node, str))


def unresolved(config: DictConfig) -> Tree:
    return OmegaConf.to_container(config)  # type: ignore[return-value]


def resolved(config: DictConfig) -> Tree:
    """Return the values with interpolations filled in and `???` kept. Hydra's own settings are left out."""
    vet_interpolations(unresolved(config))
    return {str(name): _resolve(config, name, str(name)) for name in config if name != "hydra"}


def to_config(tree: Tree) -> DictConfig:
    """Make a config of resolved values. Assigning to a key that the result lacks is an error."""
    config = DictConfig(map_text(tree, lambda text: str(text) if isinstance(text, Reference) else escape(text)))
    OmegaConf.set_struct(config, True)
    return config


def _resolve(parent: Any, name: Any, key: str) -> Any:
    if OmegaConf.is_missing(parent, name):
        return MISSING
    if key.count(".") > 2 * MOST_LEVELS:
        start = ".".join(key.split(".")[:4])
        raise UserError(f"{start} is nested more than {2 * MOST_LEVELS} levels deep. Does a ${{...}} lead back to it?")
    try:
        value = parent[name]
    except OmegaConfBaseException as error:
        raise UserError(f"{key}: cannot fill in its ${{...}}: {str(error).splitlines()[0]}") from error
    if isinstance(value, DictConfig):
        return {child: _resolve(value, child, join_key(key, child)) for child in value}
    if isinstance(value, ListConfig):
        return [_resolve(value, index, join_key(key, index)) for index in range(len(value))]
    return value
