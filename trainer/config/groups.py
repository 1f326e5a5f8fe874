"""The config groups, and Hydra's loader that combines their options."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from trainer.config.hydra_internals import PRIMARY, ConfigLoader, has_own_options, loader_for, print_info
from trainer.config.overrides import Override, key_of, quote
from trainer.config.paths import absolute
from trainer.config.schema import Config
from trainer.config.swaps import merge_options
from trainer.config.tree import Tree, escape
from trainer.errors import UserError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "conf" if (_PACKAGE / "conf" / f"{PRIMARY}.yaml").is_file() else _PACKAGE.parent / "conf"
PLUGINS = {"joblib": "hydra-joblib-launcher", "submitit": "hydra-submitit-launcher"}


def project_options() -> Path | None:
    """Return the conf/ of the current folder, if it holds only groups. One with a main file is another program's."""
    folder = Path.cwd() / "conf"
    return folder if any(folder.glob("*/*.yaml")) and not any(folder.glob("*.y*ml")) else None


@contextmanager
def open_loader(config_dir: str | Path | None = None) -> Iterator[ConfigLoader]:
    """Yield a loader for the shipped options and those in `config_dir`, which win when the names are the same."""
    own = None if config_dir is None else absolute(config_dir)
    if own and not own.is_dir():
        raise UserError(f"--config-dir {config_dir}: there is no folder {own}.")
    loader = loader_for(SHIPPED, own)

    # Hydra keeps these two in globals, where a program that calls us may have its own "config" and "model".
    store, base = ConfigStore.instance(), version.VersionBase.instance()
    with ExitStack() as restore:
        restore.callback(setattr, store, "repo", store.repo)
        restore.callback(setattr, base, "version_base", base.version_base)
        store.repo = {name: node for name, node in store.repo.items() if name.startswith(("hydra", "_dummy"))}
        version.setbase("1.3")
        yield loader


def list_options(loader: ConfigLoader) -> dict[str, list[str]]:
    """Return the options of each group. Files that start with an underscore are only parts of other options."""
    groups = (group for group in loader.list_groups("") if not group.startswith(("_", ".", "hydra")))
    options = {group: _options_of(loader, group) for group in groups}
    return {group: names for group, names in options.items() if names}


def selects_option(loader: ConfigLoader, override: Override) -> bool:
    """Tell whether the override chooses a file of a group, rather than sets a value."""
    group = override.key.partition("@")[0]
    if isinstance(override.value, dict) or group == "hydra":
        return False
    return loader.repository.group_exists(group) and bool(_options_of(loader, group))


def load_options(loader: ConfigLoader, choices: Sequence[Override]) -> Tree:
    """Return the values that the chosen options give together, with Hydra's own under `hydra`."""
    selections = tuple(_for_hydra(choice) for choice in choices)
    if has_own_options(loader):
        tree = _combine(loader, selections)
    else:
        tree = deepcopy(_combine_shipped(selections, tuple(file.read_bytes() for file in SHIPPED.rglob("*.yaml"))))
    tree["hydra"]["runtime"]["cwd"] = escape(str(Path.cwd()))
    return tree


def explain_options(topic: str, overrides: Sequence[Override], config_dir: str | Path | None) -> None:
    """Print Hydra's own account of where the options come from."""
    with open_loader(config_dir) as loader:
        print_info(loader, topic, [_for_hydra(each) for each in overrides if selects_option(loader, each)])


@lru_cache
def _combine_shipped(selections: tuple[str, ...], _texts: tuple[bytes, ...]) -> Tree:
    """Combine shipped options, and remember the result.

    Hydra is slow, and a sweep asks again for every job. The files' texts are in the key, so an edit is seen.
    """
    with open_loader() as loader:
        return _combine(loader, selections)


def _combine(loader: ConfigLoader, selections: Sequence[str]) -> Tree:
    try:
        tree = merge_options(loader, selections)
        if better := _substitutes(tree, selections):
            tree = merge_options(loader, [*selections, *better])
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if extra := next((name for name in PLUGINS if group.startswith("hydra/") and option.startswith(name)), None):
            raise UserError(f"{group}={option} needs a plug-in: pip install {PLUGINS[extra]}") from error
        options = _options_of(loader, group)
        raise UserError(
            f"{group}={option}: there is no such option.{did_you_mean(option, options)} "
            f"The options are {', '.join(options)}; yours go in {group}/NAME.yaml under conf/ or --config-dir."
        ) from error
    except (HydraException, OmegaConfBaseException, ValueError, RecursionError) as error:
        raise UserError(f"Cannot combine the config files: {error}") from error
    tree.pop("in_place_of", None)
    if experiment := tree["record"]["choices"].get("experiment"):
        tree["name"] = tree["name"] or escape(experiment if isinstance(experiment, str) else "+".join(experiment))
    return tree


def _substitutes(tree: Tree, selections: Sequence[str]) -> list[str]:
    """Return what an option's `in_place_of` takes instead of the options that other files selected.

    The user's own stay.
    """
    chosen, choices = set(map(key_of, selections)), tree["record"]["choices"]
    wishes = tree.get("in_place_of") or {}
    return [
        f"{group}={instead[choices[group]]}"
        for group, instead in wishes.items()
        if group not in chosen and isinstance(choices.get(group), str) and choices[group] in instead
    ]


def _options_of(loader: ConfigLoader, group: str) -> list[str]:
    return [name for name in loader.repository.get_group_options(group) if not name.startswith(("_", "."))]


def _for_hydra(choice: Override) -> str:
    if choice.prefix == "~":
        return str(choice)
    # Hydra needs a + exactly when the group is not in the defaults, so the user need not know.
    is_listed = (SHIPPED / choice.key).is_dir() or choice.key.startswith("hydra/")
    prefix = "" if is_listed else "+"
    field = Config.model_fields.get(choice.key)
    if choice.value is None and not (field and field.is_required()):
        return f"{prefix}{choice.key}=[]"
    if isinstance(choice.value, list):
        return f"{prefix}{choice.key}=[{','.join(quote(str(name)) for name in choice.value)}]"
    return f"{prefix}{choice.key}={quote(choice.value if isinstance(choice.value, str) else choice.typed_value)}"
