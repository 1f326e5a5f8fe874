"""task=doctor: measures what holds a command back, and searches for settings that make it faster."""

from typing import Any

from omegaconf import DictConfig

from trainer.config import pin_paths, validate
from trainer.doctor.examine import examine


def run(config: DictConfig) -> dict[str, Any]:
    return examine(validate(pin_paths(config)))
