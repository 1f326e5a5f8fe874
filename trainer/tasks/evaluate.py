"""task=evaluate: a run's scores on its own data or on other data."""

from typing import Any

from omegaconf import DictConfig

from trainer.console import console
from trainer.errors import UserError
from trainer.inference.model import TrainedModel
from trainer.inference.opening import config_of_run, open_for_task
from trainer.inference.output_file import output_path
from trainer.inference.scoring import SUFFIXES, describe_report


def run(config: DictConfig) -> dict[str, Any]:
    typed = config_of_run(config)
    if typed.input is not None:
        raise UserError("input= is for task=predict. To evaluate on other images, add dataset=folder dataset.root=PATH")
    output = output_path(typed.output, SUFFIXES, overwrite=typed.overwrite) if typed.output else None
    trained = open_for_task(typed)
    report = TrainedModel(trained).evaluate(split=typed.split, output=output, overwrite=typed.overwrite)
    console.print(describe_report(report, trained.objective, list(typed.metrics)))
    if output:
        console.print(f"\nWrote {output}")
    return report
