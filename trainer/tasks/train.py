"""task=train: a new run."""

from typing import Any

from omegaconf import DictConfig

from trainer.config.commands import command_of
from trainer.training.given import Given
from trainer.training.start import start


def run(config: DictConfig) -> dict[str, Any]:
    return start(config, Given(command=command_of(config)))
