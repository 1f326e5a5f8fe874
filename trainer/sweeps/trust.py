"""Vouches for a stored sweep, which names code in its launcher and its search as well as in its jobs."""

import re
from collections.abc import Iterator

from omegaconf import OmegaConf

from trainer.config.harmless import risks_in
from trainer.config.stored import SWEEP_FILE
from trainer.config.tree import unresolved
from trainer.config.trust import is_remembered, is_written_here, refuse_foreign, remember, remember_config, vouch_for
from trainer.sweeps import engines
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.state import Sweep

# A search composes its further jobs from the stored arguments, so none may lead to code.
_PLAIN_ARGUMENT = re.compile(r"(?!.*(_target_|logger|sources|init_from|working_dir|trust|\brun=))[\w./+~=,()\[\] -]*")


def remember_sweep(sweep: Sweep) -> None:
    remember(_settings(sweep))
    for job in sweep.jobs:
        remember_config(unresolved(job.read_config()))


def vouch_for_sweep(sweep: Sweep, folder: SweepFolder) -> None:
    """Refuse a sweep that is neither harmless nor the user's own, and take a stranger's folders out of it."""
    file = folder.path / SWEEP_FILE
    if any(is_written_here(file, folder.run_of(job).path) for job in sweep.jobs):
        return
    for job in sweep.jobs:
        stored = unresolved(job.read_config())
        vouch_for(tree := dict(stored), stored, file)
        if tree != stored:
            job.config = OmegaConf.to_yaml(tree)
    if not is_remembered(_settings(sweep)):
        refuse_foreign(_risks_of_engines(sweep), file)
        sweep.working_dir, sweep.config_dir = ".", None


def _settings(sweep: Sweep) -> dict[str, object]:
    return sweep.model_dump(include={"arguments", "config_dir", "working_dir", "hydra"})


def _risks_of_engines(sweep: Sweep) -> Iterator[object]:
    launcher, sweeper = sweep.hydra["launcher"], sweep.hydra["sweeper"]
    if engines.is_queued(sweep):  # its settings include lines for the shell
        yield f"hydra.launcher._target_={launcher['_target_']}"
    # The launcher and the sweeper themselves must be installed plug-ins, which is checked before they are used.
    yield from (risk for risk in risks_in({"hydra": sweep.hydra}) if _is_setting(risk.key))
    yield from (f"hydra.job.env_set.{name}" for name in sweep.hydra.get("job", {}).get("env_set") or ())
    if engines.is_search(sweep):
        yield from (f"hydra.sweeper.{key}" for key in ("search_space", "custom_search_space") if sweeper.get(key))
        yield from (text for text in sweep.arguments if not _PLAIN_ARGUMENT.fullmatch(text))
        if sweep.config_dir:
            yield f"--config-dir {sweep.config_dir}"


def _is_setting(key: str) -> bool:
    return key not in ("hydra.launcher._target_", "hydra.sweeper._target_")
