"""Reads weights from the files that other programs, and this one, write."""

import json
import pickle
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainer import zips
from trainer.errors import UserError
from trainer.extras import import_extra

# Where checkpoints keep their weights. An average, where there is one, is the better model.
WEIGHT_KEYS = ("ema", "state_dict_ema", "model", "state_dict", "model_state_dict", "model_state", "net")
# The facts in an exported file's metadata, and their names here.
EXPORTED = {key: key for key in ("format_version", "inputs", "classes", "data")} | {"model": "model_config"}
OVERSHOOT = 0.25  # resizing or noise can take plain pixels a little below 0


@dataclass(frozen=True)
class WeightFile:
    weights: dict[str, Tensor]
    facts: Mapping[str, Any]  # if trainer wrote the file: what stands beside the weights, such as the classes

    @property
    def inputs(self) -> dict[str, Any] | None:
        return self.facts.get("inputs")

    @property
    def takes_pixels(self) -> bool:
        """Whether the weights take plain pixels. They do not if their run's data came normalized."""
        return not self.inputs or self.inputs["value_range"][0] >= -OVERSHOOT


def read_weight_file(path: Path) -> WeightFile:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give a run's folder, or a .pt or .safetensors file.")
    content = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_torch(path)
    if not isinstance(content, Mapping):
        content = {}
    weights = next((content[key] for key in WEIGHT_KEYS if isinstance(content.get(key), Mapping)), content)
    tensors = {str(name): value for name, value in weights.items() if isinstance(value, Tensor)}
    if not tensors:
        raise UserError(f"{path} holds no weights. Save them with torch.save(model.state_dict(), path).")
    return WeightFile(tensors, content if "format_version" in content else {})


def _read_safetensors(path: Path) -> dict[str, Any]:
    safetensors = import_extra("safetensors", "export", f"Reading {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            known = EXPORTED.keys() & metadata.keys() if "inputs" in metadata else ()
            ours = {EXPORTED[key]: json.loads(metadata[key]) for key in known}
            return {"model": {name: file.get_tensor(name) for name in names}, **ours}
    except (safetensors.SafetensorError, OSError, ValueError, KeyError) as error:
        raise UserError(f"{path} cannot be read as a safetensors file ({error}). Copy or download it again.") from error


def _read_torch(path: Path) -> object:
    try:
        if zips.is_zip(path):  # files from before torch 1.6 are not, and have no checksums
            zips.verify(path)
        # Many training scripts save their arguments beside the weights.
        with torch.serialization.safe_globals([Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "zipfile format" in str(error):
            raise UserError(
                f"{path} cannot be read as a weights file. It is damaged, or has the format of torch before 1.6, which "
                "this torch does not load safely. Copy it again, or load and save it with torch 2.14."
            ) from error
        raise UserError(
            f"{path} is not a file of plain weights, and other Python objects are not loaded because they could run "
            "code. Save the weights alone, with torch.save(model.state_dict(), path)."
        ) from error
    except Exception as error:  # on damaged input torch raises nearly anything
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"{path} cannot be read as a weights file ({cause}). Copy or download it again.") from error
