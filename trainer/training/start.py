"""Starts a run: in this process, in ranks of its own, or as one rank of torchrun's."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainer import launch
from trainer.config import Config, pin_paths, validate
from trainer.config.environment import refuse_unset
from trainer.config.stored import to_store
from trainer.config.tree import resolved
from trainer.config.trust import remember_config
from trainer.runs.folder import RunFolder, claim, folder_mode
from trainer.runs.restarts import RestartNote
from trainer.signals import Signals
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import launched_ranks, open_strategy
from trainer.strategies.single import Strategy
from trainer.training.given import Given, name_of
from trainer.training.ranks import run_in_ranks
from trainer.training.request import RunRequest
from trainer.training.session import Session

OpenFolder = Callable[[Config, str], AbstractContextManager[RunFolder]]


def start(config: DictConfig, given: Given) -> dict[str, Any]:
    refuse_unset(resolved(config))
    return execute(config, _claim, given)


def execute(config: DictConfig, open_folder: OpenFolder, given: Given) -> dict[str, Any]:
    """Start or resume a run, and return its summary.

    `open_folder` gets the typed config and the text to store, and locks the run's folder.
    """
    began = launch.began()
    pinned = pin_paths(config)
    typed = validate(pinned)
    stored = to_store(pinned)
    text = OmegaConf.to_yaml(stored)
    remember_config(stored)
    launched = launched_ranks()
    placement = place(typed.strategy, Machine.detect(), launched)
    resumes = typed.task == "resume"

    with ExitStack() as stack:
        signals = stack.enter_context(Signals().handled())
        if placement.name == "ddp" and launched is None:
            folder = stack.enter_context(open_folder(typed, text))
            summary = run_in_ranks(RunRequest(typed, stored, folder, placement, resumes, began, given), signals)
            given.take_result(folder)
            return summary

        strategy = stack.enter_context(open_strategy(typed.strategy, placement))
        if launched is None or resumes:
            folder = strategy.from_main(lambda: stack.enter_context(open_folder(typed, text)))
        else:
            folder, resumes = _claim_or_continue(typed, text, strategy, stack)
        return Session(RunRequest(typed, stored, folder, placement, resumes, began, given), strategy, signals).run()


def _claim(config: Config, text: str) -> AbstractContextManager[RunFolder]:
    label = "_".join([config.name or f"{config.dataset.name}_{name_of(config.model).lower()}", *config.tags])
    return claim(Path(config.output_dir) if config.output_dir else None, label, text, folder_mode(config))


def _claim_or_continue(config: Config, text: str, strategy: Strategy, stack: ExitStack) -> tuple[RunFolder, bool]:
    """Lock a new folder, or the one that these workers had before.

    torchrun restarts its workers with the command they began with. That counts as a resume.
    """
    note = RestartNote(text)
    noted = strategy.gather(note.read())  # rank 0 may be on another machine this time

    def enter() -> tuple[RunFolder, bool]:
        earlier = next((folder for folder in noted if folder and folder.holds_a_run()), None)
        return stack.enter_context(earlier.locked() if earlier else _claim(config, text)), earlier is not None

    folder, resumes = strategy.from_main(enter)
    note.write(folder)
    return folder, resumes
