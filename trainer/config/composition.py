"""Put a config together from the shipped options or a stored run, and the overrides."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config.edits import apply_override, fill_defaults
from trainer.config.groups import list_options, load_options, open_loader, selects_option
from trainer.config.overrides import Override, parse_override
from trainer.config.stored import load_stored
from trainer.config.tree import Tree, escape, map_text, resolved, to_config, unresolved
from trainer.config.validation import validate
from trainer.errors import UserError


def compose(overrides: Sequence[str] = (), config_dir: str | Path | None = None) -> DictConfig:
    """The checked config for these command-line overrides. It writes nothing and leaves no global state."""
    config = assemble(overrides, config_dir)
    validate(config)
    return config


def assemble(overrides: Sequence[str], config_dir: str | Path | None) -> DictConfig:
    """What `compose` returns, before its values are checked."""
    if isinstance(overrides, str):
        raise UserError(f"The overrides must be a list of strings, such as {overrides.split()}.")
    parsed = [parse_override(text) for text in overrides]
    with open_loader(config_dir) as loader:
        choices = [override for override in parsed if selects_option(loader, override)]
        groups = list_options(loader)
        tree = load_options(loader, choices)
    edits = [override for override in parsed if override not in choices]

    run = {edit.key: edit.value for edit in edits if edit.prefix != "~"}.get("run")
    if run:
        tree = _reopen(_resolve({"run": run})["run"], tree, choices)
    fill_defaults(tree)
    for edit in edits:
        apply_override(tree, edit, groups)

    hydra = tree["hydra"]
    hydra["job"]["override_dirname"] = escape(",".join(sorted(str(o) for o in parsed if not o.key.startswith("hydra"))))
    if hydra["run"]["dir"] and not any(edit.key == "output_dir" for edit in edits):
        tree["output_dir"] = hydra["run"]["dir"]
    return to_config(_resolve(tree))


def _reopen(folder: str, fresh: Tree, choices: Sequence[Override]) -> Tree:
    """The stored values, except for the task and the groups that are chosen again."""
    tree = unresolved(load_stored(folder))
    groups = [choice.key for choice in choices if not choice.key.startswith("hydra/")]
    for group in groups:
        if group not in tree or group not in fresh:
            raise UserError(f"{group} cannot be changed in an existing run. Override single keys instead.")
    return tree | {key: fresh[key] for key in ("task", "hydra", *groups)}


def _resolve(tree: Tree) -> Tree:
    """Fill in the interpolations, Hydra's `${now:...}` and `${hydra:...}` among them."""
    try:
        config = DictConfig(map_text(tree, lambda text: re.sub(r"(?<!\\)\$\{hydra:", "${hydra.", text)))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: cannot read its value: {str(error).splitlines()[0]}") from error
    with ExitStack() as restore:
        if not OmegaConf.has_resolver("now"):
            OmegaConf.register_new_resolver("now", lambda pattern: datetime.now().strftime(pattern), use_cache=True)
            restore.callback(OmegaConf.clear_resolver, "now")
        return resolved(config)
