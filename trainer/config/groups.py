"""The config groups, and Hydra's loader that combines their options."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf.errors import OmegaConfBaseException

from trainer.config.overrides import Override, quote
from trainer.config.paths import absolute
from trainer.config.schema import Config
from trainer.config.tree import Tree, escape, unresolved
from trainer.errors import UserError, did_you_mean

PRIMARY = "config"
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "conf" if (_PACKAGE / "conf" / f"{PRIMARY}.yaml").is_file() else _PACKAGE.parent / "conf"
PLUGINS = {"joblib": "hydra-joblib-launcher", "submitit": "hydra-submitit-launcher", "optuna": "hydra-optuna-sweeper"}


@contextmanager
def open_loader(config_dir: str | Path | None = None) -> Iterator[ConfigLoaderImpl]:
    """A loader for the shipped options and those in `config_dir`, which win when the names are the same."""
    search_path = create_config_search_path(f"file://{SHIPPED}")
    if config_dir is not None:
        if not absolute(config_dir).is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no folder {absolute(config_dir)}.")
        search_path.prepend("user", f"file://{absolute(config_dir)}")
    loader = ConfigLoaderImpl(search_path)
    if config_dir is not None:
        loader.repository.sources[0] = _OptionsOnly("user", f"file://{absolute(config_dir)}")

    # Hydra keeps these two in globals, where a program that calls us may have its own "config" and "model".
    store, base = ConfigStore.instance(), version.VersionBase.instance()
    with ExitStack() as restore:
        restore.callback(setattr, store, "repo", store.repo)
        restore.callback(setattr, base, "version_base", base.version_base)
        store.repo = {name: node for name, node in store.repo.items() if name.startswith(("hydra", "_dummy"))}
        version.setbase("1.3")
        yield loader


def list_options(loader: ConfigLoaderImpl) -> dict[str, list[str]]:
    """The options of each group. Files that start with an underscore are only parts of other options."""
    groups = (group for group in loader.list_groups("") if not group.startswith(("_", ".", "hydra")))
    options = {group: _options_of(loader, group) for group in groups}
    return {group: names for group, names in options.items() if names}


def selects_option(loader: ConfigLoaderImpl, override: Override) -> bool:
    """Whether the override chooses a file of a group, rather than sets a value."""
    group = override.key.partition("@")[0]
    if isinstance(override.value, dict) or group == "hydra":
        return False
    return loader.repository.group_exists(group) and bool(_options_of(loader, group))


def load_options(loader: ConfigLoaderImpl, choices: Sequence[Override]) -> Tree:
    """The values that the chosen options give together, with Hydra's own under `hydra`."""
    selections = tuple(_for_hydra(choice) for choice in choices)
    if isinstance(loader.repository.sources[0], _OptionsOnly):
        tree = _combine(loader, selections)
    else:
        tree = deepcopy(_combine_shipped(selections, tuple(file.read_bytes() for file in SHIPPED.rglob("*.yaml"))))
    tree["hydra"]["runtime"]["cwd"] = escape(str(Path.cwd()))
    return tree


@lru_cache
def _combine_shipped(selections: tuple[str, ...], _texts: tuple[bytes, ...]) -> Tree:
    """Hydra is slow, and a sweep asks again for every job. The files' texts are in the key, so an edit is seen."""
    with open_loader() as loader:
        return _combine(loader, selections)


def _combine(loader: ConfigLoaderImpl, selections: Sequence[str]) -> Tree:
    files = CachingConfigRepository(loader.repository)
    try:
        overrides = OverridesParser.create().parse_overrides(list(selections))
        # These are the first two steps of load_configuration, whose rest fails in a folder with ${ in its name.
        plan = create_defaults_list(files, PRIMARY, overrides, prepend_hydra=True, skip_missing=False)
        tree = unresolved(loader._compose_config_from_defaults_list(plan.defaults, files))
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if extra := next((name for name in PLUGINS if group.startswith("hydra/") and option.startswith(name)), None):
            raise UserError(f"{group}={option} needs a plug-in: pip install {PLUGINS[extra]}") from error
        options = _options_of(loader, group)
        raise UserError(
            f"{group}={option}: there is no such option.{did_you_mean(option, options)} "
            f"The options are {', '.join(options)}; yours go in {group}/NAME.yaml under --config-dir."
        ) from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise UserError(f"Cannot combine the config files: {error}") from error
    tree["hydra"]["runtime"]["choices"] = plan.overrides.known_choices
    return tree


def _options_of(loader: ConfigLoaderImpl, group: str) -> list[str]:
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


class _OptionsOnly(FileConfigSource):
    """The user's folder: a config.yaml in it belongs to something else, and a file that cannot be read is named."""

    def is_config(self, config_path: str) -> bool:
        return config_path != PRIMARY and super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        try:
            loaded = super().load_config(config_path)
            # Hydra misses a `# @package` line that follows a byte-order mark.
            loaded.header = self._get_header_dict(file.read_text(encoding="utf-8-sig"))
        except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError) as error:
            raise UserError(f"Cannot read {file}, which must be YAML in UTF-8: {error}") from error
        return loaded
