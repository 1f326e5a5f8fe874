"""What a process needs to take part in a run."""

from dataclasses import dataclass

from trainer.config import Config
from trainer.config.tree import Tree
from trainer.runs.folder import RunFolder
from trainer.strategies.devices import Placement
from trainer.training.given import Given


@dataclass(frozen=True)
class RunRequest:
    """A run whose folder is locked for it."""

    config: Config
    stored: Tree  # the same config as it is to be stored, with references in place of the environment's values
    folder: RunFolder
    placement: Placement
    resumes: bool
    began: float  # when the task began, by `perf_counter`
    given: Given
