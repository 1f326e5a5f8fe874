"""Everything that trainer takes from Hydra's private modules. A new Hydra is checked against this file alone."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl as ConfigLoader
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from trainer.config.vetting import MOST_CHARACTERS, vet_yaml
from trainer.errors import UserError

__all__ = ["BasicSweeper", "ConfigLoader"]

PRIMARY = "config"
MOST_INCLUSIONS = 200


def loader_for(shipped: Path, own: Path | None) -> ConfigLoader:
    search_path = create_config_search_path(f"file://{shipped}")
    if own is not None:
        search_path.prepend("user", f"file://{own}")
    loader = ConfigLoader(search_path)
    if own is not None:
        loader.repository.sources[0] = _OptionsOnly("user", f"file://{own}")
    return loader


def has_own_options(loader: ConfigLoader) -> bool:
    return isinstance(loader.repository.sources[0], _OptionsOnly)


class OptionFiles:
    """The files that some selections lead to, and the option of each group.

    These are the first two steps of load_configuration, whose rest fails in a folder with ${ in its name.
    """

    def __init__(self, loader: ConfigLoader, selections: Sequence[str]) -> None:
        self._loader, self._files = loader, _CountingRepository(loader.repository)
        overrides = OverridesParser.create().parse_overrides(list(selections))
        plan = create_defaults_list(self._files, PRIMARY, overrides, prepend_hydra=True, skip_missing=False)
        self._defaults = plan.defaults
        self.choices: dict[str, Any] = plan.overrides.known_choices
        # The file that chose each group's option, where that is not the main one or the command line.
        self.chosen_by = {key: each.containing_config_path for key, each in plan.overrides.override_metadata.items()}

    def of_group(self, group: str) -> list[DictConfig]:
        """Return the values in a group's option and the files that it includes. An edit of them shows in `merged`."""
        return [
            values
            for each in self._defaults
            if any(str(path).startswith(f"{group}/") for path in (each.config_path, each.parent))
            if isinstance(values := self._loader._load_single_config(each, self._files).config, DictConfig)
        ]

    def merged(self) -> DictConfig:
        return self._loader._compose_config_from_defaults_list(self._defaults, self._files)


def print_info(loader: ConfigLoader, topic: str, selections: Sequence[str]) -> None:
    Hydra("trainer", loader).show_info(topic, PRIMARY, list(selections))


class _CountingRepository(CachingConfigRepository):
    """Hydra follows `defaults` without end."""

    def __init__(self, delegate: Any) -> None:
        super().__init__(delegate)
        self._loads: Counter[str] = Counter()

    def load_config(self, config_path: str) -> ConfigResult | None:
        self._loads[config_path] += 1
        if self._loads.total() > 3 * MOST_INCLUSIONS:  # Hydra loads a file for its header, its defaults and its values
            raise UserError(
                f"The defaults lists include more than {MOST_INCLUSIONS} files, which is the limit. Most often it is "
                f"{self._loads.most_common(1)[0][0]}: see that it does not include itself, or a file that includes it."
            )
        return super().load_config(config_path)


class _OptionsOnly(FileConfigSource):
    """The user's folder: a config.yaml in it belongs to something else, and a file that cannot be read is named."""

    def is_config(self, config_path: str) -> bool:
        return config_path != PRIMARY and super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        try:
            with file.open(encoding="utf-8-sig") as stream:
                vet_yaml(text := stream.read(MOST_CHARACTERS + 1), file)
            loaded = super().load_config(config_path)
            # Hydra misses a `# @package` line that follows a byte-order mark.
            loaded.header = self._get_header_dict(text)
        except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError) as error:
            raise UserError(f"Cannot read {file}, which must be YAML in UTF-8: {error}") from error
        return loaded
