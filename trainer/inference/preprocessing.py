"""A run's preprocessing as plain data, which a program without torch can follow."""

from typing import Any

import numpy as np

from trainer.training.inputs import Inputs
from trainer.transforms.color import Grayscale
from trainer.transforms.crops import CenterCrop, Pad
from trainer.transforms.pipeline import NamedStep, Pipeline
from trainer.transforms.resize import Resize
from trainer.transforms.values import Scale


def describe_preprocessing(inputs: Inputs, pipeline: Pipeline) -> dict[str, Any]:
    """The steps from an upright 8-bit image to the model's input. docs/reference/files.md has each `op`."""
    steps: list[dict[str, Any]] = []
    if inputs.downscale:
        steps.append({"op": "downscale", "shorter_side": inputs.downscale})
    if inputs.size:
        steps.append({"op": "fit", "size": inputs.size})
    if inputs.dtype == "float32":
        black, white = inputs.value_range
        steps.append({"op": "scale", "factor": (white - black) / 255, "offset": black})
    steps += [_describe(step) for step in pipeline.steps]
    return {"channels": inputs.channels, **(inputs.decoding or {}), "steps": steps}


def _describe(named: NamedStep) -> dict[str, Any]:
    match named.batched:
        case Resize(size, max_size, resampler):
            how = {"interpolation": resampler.mode, "antialias": resampler.antialias}
            return {"op": "resize", "size": size, "max_size": max_size, **how}
        case CenterCrop(size):
            return {"op": "center_crop", "size": size}
        case Pad(padding, border=border, fill=fill):
            return {"op": "pad", "padding": padding, "mode": border, "fill": fill.values.ravel().tolist()}
        case Grayscale(channels):
            return {"op": "grayscale", "channels": channels}
        case Scale(scale, bias) if len(scale.values) == 1 and not bias.values.any():
            return {"op": "scale", "factor": float(scale.values[0]), "offset": 0.0}
        case Scale(scale, bias):
            return {"op": "normalize", "mean": _short(-bias.values / scale.values), "std": _short(1 / scale.values)}
    return {"op": "custom", "name": named.name}


def _short(values: Any) -> list[float]:
    """Without the noise that float32 has added to the configured numbers."""
    return [float(f"{value:.6g}") for value in np.ravel(values)]
