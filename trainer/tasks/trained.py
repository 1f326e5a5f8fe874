"""A run's model, opened for evaluate, predict and export from the run's folder alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from trainer.config import Config, pin_paths, validate
from trainer.config.schema import StrategyConfig
from trainer.console import console
from trainer.engine.checkpoints import load_checkpoint, load_weights
from trainer.errors import UserError
from trainer.models.build import build_model, check_model
from trainer.runs.folder import RunFolder
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import open_strategy
from trainer.strategies.single import Strategy
from trainer.tasks.assembly import torch_settings, uses_channels_last
from trainer.tasks.inputs import Inputs, make_pipeline, settle_as_recorded
from trainer.transforms.per_image import as_tensor
from trainer.transforms.pipeline import Pipeline


@dataclass(frozen=True)
class Trained:
    config: Config  # the stored one with the overrides, settled
    model: nn.Module  # on the CPU, in evaluation mode
    classes: list[str]
    inputs: Inputs
    data: dict[str, Any]  # the fingerprints of the run's splits
    weights: dict[str, Any]  # which ones: file, step and ema

    def pipeline(self) -> Pipeline:
        """The evaluation transform, for images that are conformed to `inputs`."""
        inputs = self.inputs
        size = (inputs.size[0], inputs.size[1]) if inputs.size else None
        is_float = inputs.dtype == "float32"
        return make_pipeline(self.config, len(self.classes), inputs.channels, size, is_float=is_float, training=False)

    def layout(self, device: torch.device) -> torch.memory_format:
        return torch.channels_last if uses_channels_last(self.config, device) else torch.contiguous_format

    def check(self, shape: tuple[int, ...], device: torch.device) -> None:
        images = torch.zeros((2, *shape), device=device).contiguous(memory_format=self.layout(device))
        check_model(self.model, images, len(self.classes))

    @contextmanager
    def on_one_device(self) -> Iterator[Strategy]:
        """The run's first device where this machine has it, and otherwise the best there is."""
        config, machine = self.config, Machine.detect()
        listed = config.strategy.devices[:1] if isinstance(config.strategy.devices, list) else []
        wanted = StrategyConfig(name="cpu" if config.strategy.name == "cpu" else "auto", devices=1)
        if wanted.name == "auto" and listed and listed[0] in machine.usable_gpus:
            wanted = StrategyConfig(devices=listed)
        placement = place(wanted, machine)
        with torch_settings(config.train), open_strategy(wanted, placement) as strategy:
            if note := strategy.settle_precision(config.train, reopened=True):
                console.print(note)
            strategy.adapt(self.model)
            if uses_channels_last(config, strategy.device):
                self.model.to(memory_format=torch.channels_last)
            yield strategy


def config_of_run(config: DictConfig) -> Config:
    typed = validate(pin_paths(config))
    if typed.run is None:
        raise UserError(f"task={typed.task} needs the folder of a run. Add run=FOLDER")
    return typed


def open_trained(config: Config) -> Trained:
    """Nothing is downloaded, and neither the data nor `train.init_from` is read."""
    assert config.run
    folder = RunFolder(Path(config.run))
    path = folder.best if config.weights == "best" and folder.best.exists() else folder.last
    if not path.exists():
        raise UserError(f"{path} does not exist. If the run stopped early, continue it with: {folder.resume_command}")
    checkpoint = load_checkpoint(path, ("model", "classes", "inputs", "data", "step"))
    classes, inputs = checkpoint["classes"], Inputs(**checkpoint["inputs"])

    channels, height, width = inputs.shape
    model = build_model(config.model, len(classes), (channels, height, width), restoring=True, download=False)
    load_weights(model, checkpoint.get("ema") or checkpoint["model"])
    model.eval()

    averaged = bool(config.train.ema_decay)
    chosen = f"the best by validation {config.train.monitor}" if path == folder.best else "the last"
    console.print(f"Weights: {chosen}, from step {checkpoint['step']:,}{', averaged' * averaged}: {path}")
    weights = {"file": path.relative_to(folder.path).as_posix(), "step": checkpoint["step"], "ema": averaged}
    return Trained(settle_as_recorded(config, inputs.normalize), model, classes, inputs, checkpoint["data"], weights)


def transform_one(pipeline: Pipeline, image: Tensor) -> Tensor:
    """Take a C×H×W image, which a step may write to, through the pipeline."""
    for step in pipeline.steps:
        try:
            image = step.per_image(image)
        except Exception as error:
            raise UserError(f"transform.eval.{step.name} failed with {type(error).__name__}: {error}") from error
    return as_tensor(image).float()
