"""Opens a run's model from its folder, from a checkpoint alone, or from an exported file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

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
from trainer.runs.code import refuse_changed_code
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
SMALL_PARTS = ("data", "step", "loss", "cross_validation", "familiarity", OWN, EARLIER, PARTIAL)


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
        """Return the evaluation transform, for images that are made like `inputs`."""
        inputs = self.inputs
        size = (inputs.size[0], inputs.size[1]) if inputs.size else None
        is_float = inputs.dtype == "float32"
        return make_pipeline(
            self.config.transform, len(self.classes), inputs.channels, size, is_float=is_float, training=False
        )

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
    """Open the config's first device where this machine has it, and otherwise the best there is."""
    machine = Machine.detect()
    listed = config.strategy.devices[:1] if isinstance(config.strategy.devices, list) else []
    wanted = StrategyConfig(name="cpu" if config.strategy.name == "cpu" else "auto", devices=1)
    if wanted.name == "auto" and listed and listed[0] in machine.usable_gpus:
        wanted = StrategyConfig(devices=listed)
    placement = place(wanted, machine)
    with torch_settings(config.train), open_strategy(wanted, placement) as strategy, host_generators_restored():
        yield strategy


class _Stored(NamedTuple):
    """A trained model's files, read but not yet built."""

    config: DictConfig
    source: Path  # of that config
    file: Path  # of the weights
    folder: RunFolder | None
    checkpoint: Checkpoint | None  # an exported file is none


def open_trained(path: str | Path, weights: str, overrides: Sequence[str], given: Given) -> Trained:
    """Open a run's folder, a checkpoint or an exported file, with some of its keys overridden."""
    if weights not in ("best", "last"):
        raise UserError(f"weights={weights}: must be best or last.")
    stored = _find(absolute(path), weights)
    tree = unresolved(stored.config)
    if not stored.checkpoint:  # how the run treated its own splits says nothing of the data that is scored now
        tree["dataset"]["overlap"] = "drop"
    # What the caller has given is not built from the file, and so needs no trust.
    unused = {
        role: Component.model_validate(tree[role]) for role in ("model", "loss") if getattr(given, role) is not None
    }
    tree |= {role: {"_target_": STAND_IN, "name": role} for role in unused}
    config = validate(pin_paths(assemble(overrides, None, DictConfig(tree), stored.source)))
    with importing_from([config.working_dir]):
        return _open(config.model_copy(update=unused), stored, given)


def config_of_run(config: DictConfig) -> Config:
    typed = validate(pin_paths(config))
    if typed.run is None:
        raise UserError(f"task={typed.task} needs the folder of a run. Add run=FOLDER")
    return typed


def open_for_task(config: Config) -> Trained:
    """Open the run that a task's config was composed from, and say which weights these are."""
    assert config.run
    trained = _open(config, _find(Path(config.run), config.weights), Given())
    which, step = "exported", trained.weights["step"]
    if trained.folder:
        which = f"the best by validation {config.train.monitor}" if trained.file == trained.folder.best else "the last"
    which = "the solved head" if config.train.head_penalty and not step else f"{which}, from step {step:,}"
    averaged = ", averaged" if trained.weights["ema"] else ""
    console.print(f"Weights: {which}{averaged}: {trained.file}")
    return trained


def for_graph(config: Config) -> Config:
    """Return the config for running an exported graph.

    A graph has its views inside it, and runs in float32 on the CPU.
    """
    train = config.train.model_copy(update={"precision": "fp32", "channels_last": False})
    return config.model_copy(update={"tta": "none", "train": train, "strategy": StrategyConfig(name="cpu")})


def _find(path: Path, weights: str) -> _Stored:
    if is_exported(path):
        return _Stored(exported_config(path), path, path, None, None)
    folder = RunFolder(folder_of(path))
    if path.is_file() and not folder.config.exists():
        checkpoint = load_checkpoint(path, REQUIRED)
        if not checkpoint["config"]:
            raise UserError(f"{path} holds no config. Load it from its run's folder.")
        return _Stored(parse_stored(checkpoint["config"], path), path, path, None, checkpoint)
    config, file = load_stored(folder.path), path
    if not path.is_file():
        file = folder.result if weights == "best" else folder.last
    if not file.exists():
        raise UserError(f"{file} does not exist. If the run stopped early, continue it with: {folder.resume_command}")
    checkpoint = load_checkpoint(file, REQUIRED)
    if weights == "best" and file != path and (loss := lost_best(folder, checkpoint)):
        raise UserError(f"{loss} Restore it from a copy, or take the last with weights=last.")
    return _Stored(config, folder.config, file, folder, checkpoint)


def _open(config: Config, stored: _Stored, given: Given) -> Trained:
    """Build the model and load its weights. Nothing is downloaded, and neither the data nor train.init_from is read."""
    file, as_stored = stored.file, validate(pin_paths(stored.config))
    saved: Mapping[str, Any] = stored.checkpoint or read_facts(file)
    if stored.checkpoint:
        weights = saved.get("ema") or saved["model"]
    elif file.suffix.lower() == WEIGHTS:
        weights = read_weight_file(file).weights
    else:
        config, weights = _for_stored_graph(config, as_stored, file, given), {}
        with reading(file):
            given = replace(given, model=(graph := _graph_in(file, trust=config.trust)))
        graph.width = len(saved["classes"]) if saved["familiarity"] else None
    classes, inputs = saved["classes"], Inputs(**saved["inputs"])
    if stored.folder and given.model is None:
        refuse_changed_code(stored.folder.path, config)
    given = given.completed(config, stored.folder, "model")
    if (model := given.model) is None:
        channels, height, width = inputs.shape
        with host_generators_restored():
            model = build_model(config.model, len(classes), (channels, height, width), restoring=True, download=False)
    load_weights(model.eval(), weights)
    config, objective = with_recorded_normalization(config, inputs.normalize), build_objective(config.objective)
    objective.fitted = saved["fitted"]
    kept = {
        key: saved[key]
        for key in (SMALL_PARTS if stored.checkpoint else ("data", "weights", "familiarity"))
        if key in saved
    }
    return Trained(config, as_stored, objective, model, classes, inputs, file, stored.folder, kept, given)


def _for_stored_graph(config: Config, stored: Config, file: Path, given: Given) -> Config:
    if given.model is not None or config.model != stored.model:
        raise UserError(f"{file} holds its own graph, so no other model can be given for it. Leave that out.")
    if stored.tta not in ("none", config.tta):
        raise UserError(f"tta={config.tta}: {file} has tta={stored.tta} inside its graph. Export the run again.")
    return for_graph(config).model_copy(update={"tta": config.tta if stored.tta == "none" else "none"})


def _graph_in(file: Path, *, trust: bool) -> Graph:
    if file.suffix.lower() == ".pt2":
        if not (trust or pt2_safety.is_plain(file)):
            refuse_foreign(["pickles or operations beyond torch's own"], file)
        return pt2_file.open_network(file)
    import_extra("onnxruntime", "export", f"Running {file}")
    from trainer.inference.onnx_file import open_network

    return open_network(file)
