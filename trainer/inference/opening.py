"""Opens a run's model from its folder, from a checkpoint alone, or from an exported file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from trainer.config import Component, Config, importing_from, load_stored, pin_paths, validate
from trainer.config.composition import assemble
from trainer.config.exported import WEIGHTS, exported_config, is_exported, read_facts, reading
from trainer.config.paths import absolute
from trainer.config.schema import StrategyConfig
from trainer.config.stored import STAND_IN, folder_of, parse_stored
from trainer.config.tree import unresolved
from trainer.config.trust import refuse_foreign
from trainer.console import console
from trainer.engine.checkpoints import Checkpoint, load_checkpoint, load_weights
from trainer.engine.state import lost_best
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.inference import pt2_file, pt2_safety
from trainer.inference.graph_parts import Graph
from trainer.models.build import build_model, check_model
from trainer.models.weight_files import read_weight_file
from trainer.objectives import Objective, build_objective
from trainer.runs.folder import RunFolder
from trainer.seeding import host_generators_restored
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import open_strategy
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import make_pipeline, uses_channels_last
from trainer.training.given import Given
from trainer.training.inputs import Inputs
from trainer.training.normalization import with_recorded_normalization
from trainer.training.seen import EARLIER, OWN, PARTIAL
from trainer.training.torch_settings import torch_settings
from trainer.transforms.pipeline import Pipeline

REQUIRED = ("model", "classes", "inputs", "data", "step")
SMALL_PARTS = ("data", "step", "weights", "loss", OWN, EARLIER, PARTIAL)


@dataclass(frozen=True)
class Trained:
    config: Config  # the stored one with the overrides, and with numbers for its normalization
    stored: Config  # without the overrides
    objective: Objective
    model: nn.Module  # in evaluation mode
    classes: list[str]
    inputs: Inputs
    file: Path
    folder: RunFolder | None
    checkpoint: dict[str, Any]  # the small parts: data, step, the loss's state and what it was trained on
    given: Given
    _said: set[str] = field(default_factory=set)

    @property
    def weights(self) -> dict[str, Any]:
        """Which ones these are."""
        if "weights" in self.checkpoint:
            return self.checkpoint["weights"]
        name = self.file.relative_to(self.folder.path).as_posix() if self.folder else self.file.name
        return {"file": name, "step": self.checkpoint["step"], "ema": bool(self.config.train.ema_decay)}

    def pipeline(self) -> Pipeline:
        """The evaluation transform, for images that are made like `inputs`."""
        inputs = self.inputs
        size = (inputs.size[0], inputs.size[1]) if inputs.size else None
        is_float = inputs.dtype == "float32"
        return make_pipeline(self.config, len(self.classes), inputs.channels, size, is_float=is_float, training=False)

    def layout(self, device: torch.device) -> torch.memory_format:
        return torch.channels_last if uses_channels_last(self.config, device) else torch.contiguous_format

    def check(self, shape: tuple[int, ...], device: torch.device) -> Any:
        images = torch.zeros((2, *shape), device=device).contiguous(memory_format=self.layout(device))
        return check_model(self.model, images, len(self.classes))

    @contextmanager
    def on_one_device(self) -> Iterator[Strategy]:
        config = self.config
        with one_device(config) as strategy:
            if (note := strategy.pick_precision(config.train, reopened=True)) and note not in self._said:
                self._said.add(note)
                console.print(note)
            strategy.adapt(self.model.eval())
            if uses_channels_last(config, strategy.device):
                self.model.to(memory_format=torch.channels_last)
            yield strategy


@contextmanager
def one_device(config: Config) -> Iterator[Strategy]:
    """The config's first device where this machine has it, and otherwise the best there is."""
    machine = Machine.detect()
    listed = config.strategy.devices[:1] if isinstance(config.strategy.devices, list) else []
    wanted = StrategyConfig(name="cpu" if config.strategy.name == "cpu" else "auto", devices=1)
    if wanted.name == "auto" and listed and listed[0] in machine.usable_gpus:
        wanted = StrategyConfig(devices=listed)
    placement = place(wanted, machine)
    with torch_settings(config.train), open_strategy(wanted, placement) as strategy, host_generators_restored():
        yield strategy


def open_trained(path: str | Path, weights: str, overrides: Sequence[str], given: Given) -> Trained:
    """`path` is a run's folder, a checkpoint or an exported file."""
    if weights not in ("best", "last"):
        raise UserError(f"weights={weights}: must be best or last.")
    path = absolute(path)
    # The file's own is not built, so it needs no trust.
    unused = [role for role in ("model", "loss") if getattr(given, role) is not None]
    if is_exported(path):
        config = _reopened(exported_config(path), path, overrides, unused)
        with importing_from([config.working_dir]):
            return _open_exported(config, path, given)
    folder = RunFolder(folder_of(path))
    if path.is_file() and not folder.config.exists():
        file, home, source, checkpoint = path, None, path, load_checkpoint(path, REQUIRED)
        if not checkpoint["config"]:
            raise UserError(f"{file} holds no config. Load it from its run's folder.")
        stored = parse_stored(checkpoint["config"], file)
    else:
        stored, home, source = load_stored(folder.path), folder, folder.config
        file = path if path.is_file() else _chosen_file(folder, weights)
        checkpoint = _read(file, folder, wants_best=weights == "best" and file != path)
    config = _reopened(stored, source, overrides, unused)
    with importing_from([config.working_dir]):
        return _open(config, validate(stored), file, home, checkpoint, given)


def _reopened(stored: DictConfig, source: Path, overrides: Sequence[str], unused: Sequence[str]) -> Config:
    tree = unresolved(stored) | {role: {"_target_": STAND_IN, "name": role} for role in unused}
    config = validate(pin_paths(assemble(overrides, None, DictConfig(tree), source)))
    return config.model_copy(update={role: Component.model_validate(unresolved(stored)[role]) for role in unused})


def config_of_run(config: DictConfig) -> Config:
    typed = validate(pin_paths(config))
    if typed.run is None:
        raise UserError(f"task={typed.task} needs the folder of a run. Add run=FOLDER")
    return typed


def open_for_task(config: Config) -> Trained:
    assert config.run
    if is_exported(file := Path(config.run)):
        trained = _open_exported(config, file, Given())
        console.print(f"Weights: exported from step {trained.weights['step']:,}: {file}")
        return trained
    folder = RunFolder(Path(config.run))
    file, stored = _chosen_file(folder, config.weights), validate(load_stored(config.run))
    trained = _open(config, stored, file, folder, _read(file, folder, wants_best=config.weights == "best"), Given())
    chosen = f"the best by validation {config.train.monitor}" if file == folder.best else "the last"
    averaged = ", averaged" * trained.weights["ema"]
    console.print(f"Weights: {chosen}, from step {trained.weights['step']:,}{averaged}: {file}")
    return trained


def for_graph(config: Config) -> Config:
    """A graph has its views inside it, and runs in float32 on the CPU."""
    train = config.train.model_copy(update={"precision": "fp32", "channels_last": False})
    return config.model_copy(update={"tta": "none", "train": train, "strategy": StrategyConfig(name="cpu")})


def _open_exported(config: Config, file: Path, given: Given) -> Trained:
    facts, stored = read_facts(file), validate(pin_paths(exported_config(file)))
    saved = {key: facts[key] for key in ("classes", "inputs", "data", "fitted", "weights")}
    if file.suffix.lower() == WEIGHTS:
        return _open(config, stored, file, None, saved | {"model": read_weight_file(file).weights}, given)
    if given.model is not None or config.model != stored.model:
        raise UserError(f"{file} holds its own graph, so no other model can be given for it. Leave that out.")
    if stored.tta not in ("none", config.tta):
        raise UserError(f"tta={config.tta}: {file} has tta={stored.tta} inside its graph. Export the run again.")
    added = config.tta if stored.tta == "none" else "none"
    with reading(file):
        given = replace(given, model=_graph_in(file, trust=config.trust))
    return _open(for_graph(config).model_copy(update={"tta": added}), stored, file, None, saved | {"model": {}}, given)


def _graph_in(file: Path, *, trust: bool) -> Graph:
    if file.suffix.lower() == ".pt2":
        if not (trust or pt2_safety.is_plain(file)):
            refuse_foreign(["pickles or operations beyond torch's own"], file)
        return pt2_file.open_network(file)
    import_extra("onnxruntime", "export", f"Running {file}")
    from trainer.inference.onnx_file import open_network

    return open_network(file)


def _chosen_file(folder: RunFolder, weights: str) -> Path:
    if not (file := folder.result if weights == "best" else folder.last).exists():
        raise UserError(f"{file} does not exist. If the run stopped early, continue it with: {folder.resume_command}")
    return file


def _read(file: Path, folder: RunFolder, *, wants_best: bool) -> Checkpoint:
    checkpoint = load_checkpoint(file, REQUIRED)
    if wants_best and (warning := lost_best(folder, checkpoint)):
        console.print(f"Warning: {warning}", style="yellow")
    return checkpoint


def _open(
    config: Config, stored: Config, file: Path, folder: RunFolder | None, saved: Mapping[str, Any], given: Given
) -> Trained:
    """Nothing is downloaded, and neither the data nor `train.init_from` is read."""
    classes, inputs = saved["classes"], Inputs(**saved["inputs"])
    channels, height, width = inputs.shape
    if (model := (given := given.completed(config, folder, "model")).model) is None:
        with host_generators_restored():
            model = build_model(config.model, len(classes), (channels, height, width), restoring=True, download=False)
    load_weights(model.eval(), saved.get("ema") or saved["model"])
    config, objective = with_recorded_normalization(config, inputs.normalize), build_objective(config.objective)
    objective.fitted = saved["fitted"]
    kept: dict[str, Any] = {key: saved[key] for key in SMALL_PARTS if key in saved}
    return Trained(config, stored, objective, model, classes, inputs, file, folder, kept, given)
