"""task=resume: continue a run in its own folder."""

from typing import Any

from omegaconf import DictConfig

from trainer.training.given import Given
from trainer.training.resume import resume


def run(config: DictConfig) -> dict[str, Any]:
    return resume(config, Given())
