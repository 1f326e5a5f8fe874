"""What a run does to a new image, also as plain data that a program without torch can follow."""

from dataclasses import replace
from typing import Any

import numpy as np

from trainer.config import importing_from
from trainer.inference.opening import Trained
from trainer.seeding import host_generators_restored
from trainer.training.inputs import Inputs
from trainer.transforms.color import Grayscale
from trainer.transforms.crops import CenterCrop, Pad
from trainer.transforms.pipeline import NamedStep, Pipeline
from trainer.transforms.resize import Resize
from trainer.transforms.values import Scale


def needed_inputs(trained: Trained) -> Inputs:
    """Return what new images are made like. Their size is left to a transform that can take photos of any shape.

    If that transform enlarged the training images, new ones are shrunk first, as the model has seen no finer detail.
    """
    inputs = trained.inputs
    if not inputs.size:
        return inputs
    with importing_from([trained.config.working_dir]), host_generators_restored():
        pipeline = trained.pipeline()
    forms = [step.batched for step in pipeline.steps if not isinstance(step.batched, Scale | Grayscale)]
    if not (any(form and form.fixes_size for form in forms) and isinstance(forms[0], Resize)):
        return inputs
    is_enlarged = min(forms[0].output_size(pipeline.takes.size)) > min(inputs.size)
    return replace(inputs, size=None, downscale=min(inputs.size) if is_enlarged else inputs.downscale)


def describe_preprocessing(inputs: Inputs, pipeline: Pipeline) -> dict[str, Any]:
    """Describe the steps from an upright 8-bit image to the model's input. docs/reference/files.md has each `op`."""
    steps: list[dict[str, Any]] = []
    if inputs.downscale:
        steps.append({"op": "downscale", "shorter_side": inputs.downscale})
    if inputs.size:
        steps.append(_describe_resize(Resize((inputs.size[0], inputs.size[1]))))
    if inputs.dtype == "float32":
        black, white = inputs.value_range
        steps.append({"op": "scale", "factor": (white - black) / 255, "offset": black})
    steps += [_describe(step) for step in pipeline.steps]
    return {"channels": inputs.channels, **(inputs.decoding or {}), "steps": steps}


def _describe(named: NamedStep) -> dict[str, Any]:
    match named.batched:
        case Resize() as resize:
            return _describe_resize(resize)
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


def _describe_resize(resize: Resize) -> dict[str, Any]:
    how = {"interpolation": resize.resampler.mode, "antialias": resize.resampler.antialias}
    return {"op": "resize", "size": resize.size, "max_size": resize.max_size, **how}


def _short(values: Any) -> list[float]:
    """Round away the noise that float32 has added to the configured numbers."""
    return [float(f"{value:.6g}") for value in np.ravel(values)]
