"""task=export: a run's model as one file, with its class names and its preprocessing."""

from pathlib import Path

from omegaconf import DictConfig

from trainer.inference.export import export_path
from trainer.inference.model import TrainedModel
from trainer.inference.opening import config_of_run, open_for_task

DEFAULT_OUTPUT = "model.onnx"


def run(config: DictConfig) -> Path:
    typed = config_of_run(config)
    output = export_path(typed.output or DEFAULT_OUTPUT, overwrite=typed.overwrite)
    return TrainedModel(open_for_task(typed)).export(output, overwrite=typed.overwrite)
