"""The config that a run keeps in its folder."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.config.checking import check, join_key
from trainer.config.edits import fill_defaults
from trainer.config.environment import fingerprints, without_unset
from trainer.config.migration import FORMAT, refuse_later, upgrade_config
from trainer.config.paths import absolute
from trainer.config.schema import COMMAND, Config, RecordConfig, keys_with
from trainer.config.tree import Tree, map_text, texts, unresolved
from trainer.config.vetting import vet_interpolations, vet_yaml
from trainer.errors import UserError

SWEEP_FILE = "sweep.json"
STAND_IN = "trainer.training.given.from_python"  # the `_target_` of a model or a loss that was passed to `fit`
ORDERED = ("transform.train", "transform.eval", "optimizer.groups")


def load_stored(folder: str | Path) -> DictConfig:
    """Load the config of the run in `folder`, in today's format."""
    file = absolute(folder) / "config.yaml"
    try:
        if not file.parent.is_dir():
            problem = "is a file; give the run's folder" if file.parent.exists() else "does not exist"
            raise UserError(f"run={folder}: {file.parent} {problem}.")
        if file.with_name(SWEEP_FILE).exists():
            raise UserError(
                f"run={folder} is a sweep. Give the folder of one of its jobs, which its results.csv ranks, "
                "or continue the whole sweep with task=resume on the command line."
            )
        if not file.exists():
            raise UserError(f"run={folder}: {file.parent} is not a run's folder, because it has no {file.name}.")
        return parse_stored(file.read_text(encoding="utf-8"), file, lambda: read_summary(file.parent))
    except UnicodeError as error:
        raise _damaged(file, error) from error
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from error


def read_summary(folder: Path) -> Tree:
    """Return a run's summary, which is empty unless it is readable and has what every summary has."""
    with suppress(OSError, ValueError):
        summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        if isinstance(summary, dict) and summary.keys() >= {"status", "steps", "seconds"}:
            return summary
    return {}


def stored_with(weights: Path) -> DictConfig | None:
    """Return the config of the run whose folder or checkpoint this is.

    Weights from elsewhere are judged when loaded.
    """
    with suppress(UserError):
        return load_stored(folder_of(weights))
    return None


def folder_of(weights: Path) -> Path:
    """Return the run's folder for a checkpoint that lies in one, and any other path as it is."""
    return weights.parent.parent if weights.match("checkpoints/*.pt") else weights


def to_store(config: DictConfig) -> Tree:
    """Return what a run keeps of a config with pinned paths. It starts the same run afresh."""
    tree = _without_command(unresolved(config))
    record = {"format": FORMAT, "is_marked": True, "environment": fingerprints(tree)}
    return tree | {"record": RecordConfig(**(tree["record"] or {}) | record).model_dump()}


def parse_stored(text: str, source: object, summary: Callable[[], Tree] = dict) -> DictConfig:
    """Return the config in `text`, which was read from `source`. None of its `${...}` is evaluated."""
    vet_yaml(text, source)
    try:
        config = OmegaConf.create(text)
        tree = map_text(unresolved(config), without_unset) if isinstance(config, DictConfig) else {}
        vet_interpolations(tree)
        tree = _without_command(upgrade_config(tree, summary))
        refuse_later(tree["record"]["format"], source)
        if not any("${" in value for _, value in texts(tree)):
            check(tree, Config)
        if tree["train"]["precision"] == tree["train"]["chosen_precision"]:
            tree["train"]["precision"] = "auto"  # the run may be opened on another device
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, AttributeError, TypeError, UserError) as error:
        raise _damaged(source, error) from error
    except KeyError as error:
        raise _damaged(source, f"{error.args[0]} is missing.") from error
    return DictConfig(tree, flags={"struct": True})


def _without_command(tree: Tree) -> Tree:
    """Return the config with the defaults for the keys that belong to one command, and for those that it lacks."""
    tree.pop("hydra", None)
    for key in keys_with(COMMAND):
        section, _, name = key.rpartition(".")
        (tree.get(section, {}) if section else tree).pop(name, None)
    fill_defaults(tree)
    return tree


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """Return the config with other values for some keys, which are named as `section.key`."""
    tree = config.model_dump(by_alias=True)
    for key, value in values.items():
        section, name = key.split(".")
        tree[section][name] = value
    return check(tree, Config)


def changed_keys(a: Config, b: Config) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each dotted key that differs. Reordered steps show as two lists of names."""
    old, new = (each.model_dump(by_alias=True, exclude={"record"}) for each in (a, b))
    return _differences(old, new, "")


def _damaged(file: object, error: object) -> UserError:
    return UserError(f"{file} is damaged, or was not written by this version of trainer:\n{error}")


def _differences(old: Any, new: Any, key: str) -> dict[str, tuple[Any, Any]]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    changes: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        changes |= _differences(old.get(name), new.get(name), join_key(key, name))
    if key in ORDERED:
        before, after = ([name for name in steps if old.get(name) and new.get(name)] for steps in (old, new))
        if before != after:
            changes[key] = (before, after)
    return changes
