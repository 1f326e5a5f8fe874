"""What sweep.json holds: all that is needed to go on with a sweep from its folder alone."""

import re
from pathlib import PurePath
from typing import Any

from omegaconf import DictConfig
from pydantic import BaseModel, field_validator, model_validator

from trainer.compare.ranking import Goal
from trainer.compare.table import brief
from trainer.config.migration import FORMAT
from trainer.config.overrides import key_of, parse_override
from trainer.config.stored import parse_stored
from trainer.reporting.scores import Score
from trainer.sweeps.space import Choices

LONGEST_NAME = 80


class Job(BaseModel):
    number: int
    folder: str  # relative to the sweep's, so that it can be moved
    choices: Choices
    overrides: list[str]  # the command line of the same run on its own
    config: str  # YAML, as a run stores it

    @model_validator(mode="after")
    def _has_a_value_for_each_choice(self) -> "Job":
        used = {key_of(choice) for choice in self.choices if not choice.endswith("=null")}
        if absent := used - set(map(key_of, self.overrides)):
            raise ValueError(f"the overrides of job {self.number} lack {', '.join(sorted(absent))}")
        return self

    @field_validator("folder")
    @classmethod
    def _lies_in_the_sweep(cls, folder: str) -> str:
        if not is_subfolder(folder):
            raise ValueError(f"{folder} is not a folder inside the sweep's")
        return folder

    @property
    def values(self) -> dict[str, Any]:
        """The swept keys, with this job's value of each."""
        return values_of(self.choices, self.overrides)

    def read_config(self) -> DictConfig:
        return parse_stored(self.config, f"The config of job {self.number}")


class Sweep(BaseModel):
    format_version: int = FORMAT
    arguments: list[str]
    config_dir: str | None
    working_dir: str
    objective: str  # the score that ranks the jobs, or "throughput"
    scores: dict[str, Score]  # what the jobs are scored by, the headline first
    hydra: dict[str, Any]  # the settings of the sweeper and the launcher
    # Values for the dataset keys of each new job that has them, so that it reads the data as the first job did.
    dataset_values: dict[str, bool | str | None] = {}
    cannot_extend: str | None = None  # why a search can propose no further job
    jobs: list[Job] = []

    @property
    def goal(self) -> Goal:
        return Goal(self.objective, self.scores)

    @property
    def is_search(self) -> bool:
        """Whether the results so far decide the next jobs."""
        return not self.hydra["sweeper"]["_target_"].endswith(".BasicSweeper")

    @property
    def launcher(self) -> str:
        """The kind of launcher: basic, joblib, or submitit's local or slurm."""
        return self.hydra["launcher"]["_target_"].rpartition(".")[2].removesuffix("Launcher").lower()

    @property
    def is_queued(self) -> bool:
        """Whether the jobs go to a scheduler, and live on without this process."""
        return self.launcher in ("local", "slurm")

    @field_validator("hydra")
    @classmethod
    def _names_its_launcher_and_sweeper(cls, hydra: dict[str, Any]) -> dict[str, Any]:
        for kind in ("launcher", "sweeper"):
            if "_target_" not in hydra.get(kind, {}):
                raise ValueError(f"the {kind} has no _target_")
        return hydra


def is_subfolder(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def values_of(choices: Choices, overrides: list[str]) -> dict[str, Any]:
    typed = {key_of(text): text for text in overrides}
    return {key_of(choice): parse_override(typed.get(key_of(choice), choice)).value for choice in choices}


def job_name(number: int, total: int, values: dict[str, Any]) -> str:
    """Return a name for the job's folder and its run in TensorBoard, such as 03_lr-0.01_model-lenet."""
    short = {key: key.removesuffix("._target_").rpartition(".")[2] for key in values}
    words = [f"{number:0{len(str(total - 1))}}"]
    for key, value in values.items():
        name = short[key] if list(short.values()).count(short[key]) == 1 else key
        words.append("-".join(re.findall(r"[\w.-]+", f"{name} {brief(value)}")))
    # File systems count bytes, and Windows drops a final dot.
    return "_".join(words).encode()[:LONGEST_NAME].decode(errors="ignore").rstrip(".-_")
