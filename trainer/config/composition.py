"""Put a config together from the shipped options or a stored run, and the overrides."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from simpleeval import simple_eval

from trainer.config.edits import apply_override, fill_defaults
from trainer.config.environment import refuse_changed, settled
from trainer.config.exported import exported_config, is_exported
from trainer.config.groups import list_options, load_options, open_loader, project_options, selects_option
from trainer.config.hydra_internals import ConfigLoader
from trainer.config.overrides import Override, key_of, parse_override, shell_word
from trainer.config.paths import absolute
from trainer.config.schema import COMMAND, LASTING, has_role, keys_with
from trainer.config.stored import STAND_IN, folder_of, load_stored, stored_with
from trainer.config.tree import Tree, escape, map_text, resolved, texts, to_config, unresolved
from trainer.config.trust import vouch_for
from trainer.config.validation import validate
from trainer.errors import UserError
from trainer.host import cpu_has_bf16

RESOLVERS: dict[str, Callable[..., object]] = {
    "now": lambda pattern: datetime.now().strftime(pattern),
    "if_cpu_has_bf16": lambda then, otherwise: then if cpu_has_bf16() else otherwise,
    "eval": lambda text: simple_eval(str(text), functions={each.__name__: each for each in (int, min, max, round)}),
}


def compose(overrides: Sequence[str] = (), config_dir: str | Path | None = None) -> DictConfig:
    """Return the checked config for these command-line overrides. It writes nothing and leaves no global state.

    Args:
        overrides: Such as `["dataset=cifar10", "train.epochs=3"]`.
        config_dir: A folder of your own `GROUP/OPTION.yaml` files. By default it is `conf/`, if there is one.
    """
    config_dir = config_dir or project_options()
    config = assemble(overrides, config_dir)
    validate(config)
    return config


def with_option(config: DictConfig, group: str, option: str) -> Tree:
    """Return what `config` would hold had it been composed with this option, which may select other defaults.

    Whatever was assigned to it since it was composed is kept.
    """
    if not (origin := OmegaConf.get_cache(config).get("origin")):
        return settled(config)
    overrides, config_dir = origin["overrides"], origin["config_dir"]
    others = [text for text in overrides if parse_override(text).key.partition(".")[0] != group]
    before, after = (settled(assemble(each, config_dir)) for each in (overrides, [*others, f"{group}={option}"]))
    return _with_changes(after, before, settled(config))


def _with_changes(tree: Any, before: Any, now: Any) -> Any:
    if before == now:
        return tree
    if not all(isinstance(each, dict) for each in (tree, before, now)):
        return now
    changed = {name: value for name, value in now.items() if name not in before or before[name] != value}
    kept = {name: value for name, value in tree.items() if name in now or name not in before}
    return kept | {name: _with_changes(tree.get(name), before.get(name), value) for name, value in changed.items()}


def assemble(
    overrides: Sequence[str],
    config_dir: str | Path | None,
    stored: DictConfig | None = None,
    source: Path | None = None,
) -> DictConfig:
    """Return what `compose` does, before its values are checked.

    A `stored` config takes the place of the defaults. If it was read from the file `source`, it is vouched for.
    """
    config = to_config(fill_in(_combine(overrides, config_dir, stored, source)))
    if stored is None:
        OmegaConf.set_cache(config, defaultdict(dict, origin={"overrides": list(overrides), "config_dir": config_dir}))
    return config


def assemble_job(overrides: Sequence[str], config_dir: str | Path | None) -> tuple[DictConfig, Tree]:
    """Return a config and Hydra's settings for it, in which only `run` and `sweep` are filled in."""
    tree = _combine(overrides, config_dir, None, None)
    values = fill_in(tree | {f"hydra.{name}": tree["hydra"][name] for name in ("run", "sweep")})
    folders = {name: values.pop(f"hydra.{name}") for name in ("run", "sweep")}
    return to_config(values), tree["hydra"] | resolved(to_config(folders))


def run_named_in(overrides: Sequence[str]) -> Path | None:
    """Return the folder that `run=` names, without reading anything in it."""
    return _path_named("run", overrides)


def _path_named(key: str, overrides: Sequence[str]) -> Path | None:
    paths = [parse_override(text).value for text in overrides if text.lstrip("+").startswith(f"{key}=")]
    return absolute(to_config(fill_in({key: paths[-1]}))[key]) if paths and paths[-1] else None


def _refuse_expanded_braces(tree: Tree, overrides: list[Override]) -> None:
    """Refuse a pattern of shards that the shell has expanded.

    A shell makes an override of each shard in a bare pattern, and the last one alone would be read.
    """
    is_repeated = any(first.key == second.key == "dataset.root" for first, second in pairwise(overrides))
    if is_repeated and isinstance(tree["dataset"], dict) and tree["dataset"].get("name") == "shards":
        example = shell_word("dataset.root=train-{0000..0099}.tar")
        raise UserError(f"dataset.root is given several times in a row. Put a pattern in quotes: {example}")


def _refuse_idle_variables(tree: Tree, edits: Sequence[Override]) -> None:
    """Refuse to set a variable that no key reads, which is a misspelling or a run that has its values already."""
    readers = " ".join(text for _, text in texts(tree) if "${" in text)
    for edit in edits:
        section, _, name = edit.key.partition(".")
        name = name.partition(".")[0]
        if section == "vars" and name and not edit.prefix and not re.search(rf"\.{re.escape(name)}\b", readers):
            raise UserError(
                f"{edit} would change nothing, as no key holds ${{vars.{name}}}. Check its spelling. A stored run has "
                "its variables filled in, so set the keys themselves."
            )


def _combine(
    overrides: Sequence[str], config_dir: str | Path | None, stored: DictConfig | None, source: Path | None
) -> Tree:
    if isinstance(overrides, str):
        raise UserError(f"The overrides must be a list of strings, such as {overrides.split()}.")
    parsed = [parse_override(text) for text in overrides]
    with open_loader(config_dir) as loader:
        choices = [override for override in parsed if selects_option(loader, override)]
        groups = list_options(loader)
        tree = load_options(loader, choices)
        first_weights = _path_named("train.init_from", overrides)
        first_config = stored_with(first_weights) if first_weights else None
        first_run = unresolved(first_config) if first_config else None
        if first_run and not any(choice.key == "model" for choice in choices):
            tree = _with_model(tree, first_run["model"], loader, choices)
    edits = [override for override in parsed if override not in choices]

    run = run_named_in(overrides)
    if run and is_exported(run):
        stored, source = exported_config(run), run
    elif run:
        stored, source = load_stored(run), run / "config.yaml"
    is_new_run = run and "task=train" in overrides  # said outright, so task=resume has not been forgotten
    if stored is not None:
        stored = _as_asked(stored) if is_new_run else stored
        tree = _reopen(stored, tree, choices)
    elif first_run and first_run["dataset"]["name"] == tree["dataset"].get("name"):
        tree["dataset"]["stable_split"] = first_run["dataset"]["stable_split"]  # the same data is split as it was
    fill_defaults(tree)
    for edit in edits:
        apply_override(tree, edit, groups)
    _refuse_expanded_braces(tree, parsed)
    _refuse_idle_variables(tree, edits)
    record, edited = tree.get("record") or {}, {edit.key for edit in edits}
    if record.get("with_model"):
        record["with_model"] = [text for text in record["with_model"] if key_of(text) not in edited]
    if record.get("lasting"):  # a key that is typed is the user's own choice
        record["lasting"] = [key for key in record["lasting"] if f"dataset.{key}" not in edited]

    if is_new_run:
        tree["run"], tree["record"] = None, {"format": record["format"], "choices": record.get("choices", {})}
    if stored is not None and source:
        vouch_for(tree, unresolved(stored), source)
    if first_weights and first_run:
        vouch_for(tree, {key: first_run[key] for key in ("model", "record")}, folder_of(first_weights) / "config.yaml")
    refuse_changed(tree)

    _apply_hydra_settings(tree, parsed)
    return tree


def _apply_hydra_settings(tree: Tree, overrides: Sequence[Override]) -> None:
    hydra = tree["hydra"]
    _refuse_unsupported(hydra)
    if hydra["job"]["num"] == MISSING:
        hydra["job"]["num"] = 0
    typed = sorted(str(each) for each in overrides if not each.key.startswith("hydra"))
    hydra["job"]["override_dirname"] = escape(",".join(typed))
    if hydra["run"]["dir"] and not any(each.key == "output_dir" for each in overrides):
        tree["output_dir"] = hydra["run"]["dir"]


def _refuse_unsupported(hydra: Tree) -> None:
    if hydra["job"]["chdir"]:
        raise UserError(
            "hydra.job.chdir=true is not supported: a run stays in the current folder, so that relative paths hold. "
            "Leave it out. A callback finds the run's own folder in run.folder."
        )
    if any((hydra["callbacks"] or {}).values()):
        raise UserError(
            "hydra.callbacks are not supported. Subclass trainer.Callback, whose on_start and on_end surround each "
            "run or job, and add it with +callbacks.NAME._target_=my_file.MyCallback"
        )


def _reopen(stored: DictConfig, fresh: Tree, choices: Sequence[Override]) -> Tree:
    """Return the stored values, except for the task and the groups that are chosen again."""
    tree = unresolved(stored)
    groups = [choice.key for choice in choices if not choice.key.startswith("hydra/")]
    for group in groups:
        if group not in tree or group not in fresh:
            raise UserError(f"{group} cannot be changed in an existing run. Override single keys instead.")
    if "dataset" in groups:
        fresh["dataset"] = _read_as(tree, fresh["dataset"])
    if record := tree["record"]:
        record.pop("names_data", None)
        if "dataset" in groups:
            record["names_data"] = True
    if groups and record:
        record["choices"] = record.get("choices", {}) | {each: fresh["record"]["choices"].get(each) for each in groups}
    return tree | {key: fresh[key] for key in (*keys_with(COMMAND), "hydra", *groups) if key in fresh}


def _read_as(stored: Tree, dataset: Tree) -> Tree:
    """Return `dataset` with the pixels and the kind of split that a stored run had, and without keys that it lacks."""
    earlier = stored["dataset"]
    dataset = dataset | {key: earlier[key] for key in dataset if key in earlier and has_role(f"dataset.{key}", LASTING)}
    if dataset.get("name") != earlier.get("name"):
        return dataset
    dataset |= {key: earlier.get(key) for key in (stored["record"] or {}).get("lasting", [])}
    return {key: value for key, value in dataset.items() if key in earlier or value is None}


def _as_asked(stored: DictConfig) -> DictConfig:
    """Undo what a run chose for its own data and machine."""
    tree = unresolved(stored)
    for key, value in (tree["record"] or {}).get("chosen", {}).items():
        section, _, name = key.partition(".")
        if isinstance(tree.get(section), dict) and name in tree[section]:
            tree[section][name] = value
    return DictConfig(tree)


def _with_model(tree: Tree, model: Tree, loader: ConfigLoader, choices: Sequence[Override]) -> Tree:
    """Put in an earlier run's model, and what goes with its kind, such as an optimizer and a precision."""
    target = model["_target_"]
    if target == STAND_IN:
        return tree
    if tree["model"]["_target_"] != target:
        options = (f"model={name}" for name in list_options(loader)["model"])
        trees = (load_options(loader, [*choices, parse_override(option)]) for option in options)
        same_kind = next((each for each in trees if each["model"]["_target_"] == target), None)
        tree = same_kind or load_options(loader, [*choices, parse_override("model=custom")])
    own: Tree = {
        key: tree["model"][key] for key in ("freeze_backbone", "tuned_blocks") if key in model and key in tree["model"]
    }
    if tree["model"].get("random_features") == "auto":
        own["random_features"] = "auto"
    return tree | {"model": model | own}  # what trains, and a head that is solved anew, are the new run's choice


def fill_in(tree: Tree) -> Tree:
    """Fill in the interpolations, Hydra's `${now:...}` and `${hydra:...}` among them."""
    try:
        config = DictConfig(map_text(tree, lambda text: re.sub(r"(?<!\\)\$\{hydra:", "${hydra.", text)))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: cannot read its value: {str(error).splitlines()[0]}") from error
    with ExitStack() as restore:
        for name, resolver in RESOLVERS.items():
            if not OmegaConf.has_resolver(name):
                OmegaConf.register_new_resolver(name, resolver, use_cache=name == "now")
                restore.callback(OmegaConf.clear_resolver, name)
        return settled(config)
