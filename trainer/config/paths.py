"""The keys that hold paths."""

import os
import re
from pathlib import Path

from omegaconf import DictConfig

from trainer.config.environment import settled
from trainer.config.schema import PATH, keys_with
from trainer.config.tree import Reference, escape, leaves, resolved, to_config
from trainer.errors import UserError

PATH_KEYS = keys_with(PATH)
# Azure writes container@account, which is no secret. A secret key may hold a slash, and a port is not one.
_CREDENTIALS = re.compile(r"(https?|s3a?|gc?s)://[^/]*@|\w://[^/@:\[]*:(?!\d+/)[^@]*@|\w://.*\?.*=", re.IGNORECASE)


def absolute(path: str | Path) -> Path:
    # Path.expanduser raises on a name such as ~draft, which is an ordinary folder when no such user exists.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(re.match(r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://", path))


def located(path: str | Path) -> str:
    """Return a URL as it is, or an absolute path."""
    return str(path if is_url(path) else absolute(path))


def refuse_credentials(key: str, path: object) -> None:
    """Refuse a URL that holds a secret.

    Call it before the config is shown or stored. The message must not repeat the URL.
    """
    if isinstance(path, str) and _CREDENTIALS.search(path):
        raise UserError(
            f"The URL in {key} holds a user name, a password or a query, which would be stored with the run. Leave "
            "that out, and put credentials where the storage's own tools look, such as AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. A mirror's or a logger's whole address may be given as ${oc.env:NAME}."
        )


def pin_paths(config: DictConfig) -> DictConfig:
    """Return a copy that means the same from any folder and at any time.

    Its paths are absolute, and its only interpolations are those that read the environment.
    """
    tree, values = settled(config), dict(leaves(resolved(config)))
    tree["working_dir"] = tree.get("working_dir") or "."
    for key in PATH_KEYS:
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.get(section) or {}
        if node.get(name) is None:
            continue
        value = values.get(key) or node[name]
        refuse_credentials(key, value)
        path = located(value) if key == "dataset.root" else str(absolute(value))
        if not isinstance(node[name], Reference):
            node[name] = path
        elif not (is_url(value) or Path(value).is_absolute() or value.startswith("~")):
            node[name] = Reference(f"{escape(Path.cwd().as_posix())}/{node[name]}")
    return to_config(tree)
