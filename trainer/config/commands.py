"""Command lines for users to paste."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainer.config.composition import assemble
from trainer.config.environment import with_references
from trainer.config.overrides import quote, shell_word
from trainer.config.paths import PATH_KEYS, absolute
from trainer.config.schema import Config
from trainer.config.tree import escape, resolved
from trainer.errors import UserError


def command_line(*overrides: str) -> str:
    return " ".join(map(shell_word, ["python", "-m", "trainer", *with_references(list(overrides))]))


def command_of(config: DictConfig) -> str | None:
    """Return the command that composes this config, if it came from overrides."""
    origin = OmegaConf.get_cache(config).get("origin")
    return command_with(**origin) if origin else None


def command_with(overrides: Sequence[str], config_dir: str | Path | None) -> str:
    return command_line(*([f"--config-dir={absolute(config_dir)}"] if config_dir else []), *overrides)


def data_overrides(config: Config) -> list[str] | None:
    """Return the overrides that give a new run this config's data and objective, or None if no shipped option does."""
    objective = config.objective.target.rpartition(".")[2].lower()
    words = [f"dataset={config.dataset.name}", *[f"objective={objective}"] * (objective != "classification")]
    try:
        usual = resolved(assemble(words, None))
    except UserError:
        return None
    return None if config.dataset.name == "given" else [*words, *_departures(config, usual)]


def changed_data_overrides(config: Config, stored: Config) -> list[str] | None:
    """Return the overrides that give this config's data to a new run that starts from a stored one."""
    if config.dataset.name != stored.dataset.name:
        return data_overrides(config)
    return _departures(config, stored.model_dump(by_alias=True))


def _departures(config: Config, usual: dict[str, Any]) -> list[str]:
    values, words = config.model_dump(by_alias=True), []
    for section in ("dataset", "objective"):
        for name, value in values[section].items():
            if name not in usual[section] or value != usual[section][name]:
                key = f"{section}.{name}"
                text = value if key in PATH_KEYS and value else written(value)
                words.append(f"{'+' * (name not in usual[section])}{key}={text}")
    return words


def written(value: Any) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{written(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(written, value))}]"
    return quote(escape(value)) if isinstance(value, str) else json.dumps(value)
