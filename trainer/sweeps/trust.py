"""Vouches for a stored sweep, which names code in its launcher and its search as well as in its jobs."""

import re
from collections.abc import Iterator

from omegaconf import OmegaConf

from trainer.config.harmless import risks_in
from trainer.config.stored import SWEEP_FILE
from trainer.config.tree import unresolved
from trainer.config.trust import is_remembered, is_written_here, refuse_foreign, remember, remember_config, vouch_for
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.state import Job, Sweep

# A search composes its further jobs from the stored arguments, so none may lead to code.
_PLAIN_ARGUMENT = re.compile(r"(?!.*(_target_|logger|sources|init_from|working_dir|trust|\brun=))[\w./+~=,()\[\] -]*")
_NEVER_IMPORTED = ("hydra.launcher._target_", "hydra.sweeper._target_")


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
        refuse_foreign(_risks_of_settings(sweep), file)
        sweep.working_dir, sweep.config_dir = ".", None


def vouch_for_added(job: Job, model: Job, arguments: list[str], typed: set[str], folder: SweepFolder) -> None:
    """Refuse code that the stored `arguments` bring into a job which is added, and that its `model` did not name."""
    if not all(map(_PLAIN_ARGUMENT.fullmatch, (*arguments, *model.choices))):
        new, old = (list(risks_in(unresolved(each.read_config()))) for each in (job, model))
        added = (risk for risk in new if str(risk) not in map(str, old) and not is_remembered(risk.content))
        refuse_foreign((risk for risk in added if risk.key not in typed), folder.path / SWEEP_FILE)


def _settings(sweep: Sweep) -> dict[str, object]:
    return sweep.model_dump(include={"arguments", "config_dir", "working_dir", "hydra"})


def _risks_of_settings(sweep: Sweep) -> Iterator[object]:
    if sweep.is_queued:  # its settings include lines for the shell
        yield f"hydra.launcher._target_={sweep.hydra['launcher']['_target_']}"
    yield from (risk for risk in risks_in({"hydra": sweep.hydra}) if risk.key not in _NEVER_IMPORTED)
    yield from (f"hydra.job.env_set.{name}" for name in sweep.hydra.get("job", {}).get("env_set") or ())
    if sweep.is_search:
        yield from (text for text in sweep.arguments if not _PLAIN_ARGUMENT.fullmatch(text))
        if sweep.config_dir:
            yield f"--config-dir {sweep.config_dir}"
