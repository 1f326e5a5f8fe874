"""Makes the int8 form of an ONNX graph, with onnxruntime's tools."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from trainer.console import console
from trainer.errors import UserError
from trainer.inference.onnx_file import open_network

WEIGHTED = ("Conv", "MatMul", "Gemm")
# Weights keep to 7 bits, because a CPU without VNNI adds pairs of products in 16 bits, which 8 would overflow.
WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
# A range is the mean of each image's, as the widest of all would spend most of its levels on rare values.
STATIC = WEIGHTS | {"activation_type": quantization.QuantType.QUInt8, "extra_options": {"CalibMovingAverage": True}}
# The first layers of a convolutional network suffer most. These shares of its layers are left in float, in turn.
FLOAT_SHARES = (0, 0.04, 0.1, 0.2, 0.35)
GOOD_ERROR = 0.15  # of the outputs, against how much they vary between images


def quantize(source: Path, target: Path, training_images: Callable[[], Tensor], head_layers: int) -> dict[str, Any]:
    """Write the int8 graph, and return how it was made. The head and what follows it stay in float."""
    model = onnx.load(source)
    layers, depths = _layers(model.graph)
    if len(layers) <= head_layers:
        raise UserError("export.int8=true: the model has no convolution or linear layer to quantize before its head.")

    def in_float(first: int) -> list[str]:
        return [name for name, depth in depths.items() if not first < depth <= len(layers) - head_layers]

    if layers.count("Conv") * 2 < len(layers) - 1:
        # A transformer's activations have outliers that no fixed range suits, so each call finds its own.
        _untranspose(model.graph)
        kept = [name + ending for name in in_float(0) for ending in ("", "_MatMul")]  # as a Gemm is renamed
        quantization.quantize_dynamic(model, target, ["MatMul"], nodes_to_exclude=kept, **WEIGHTS)
        return {"method": "dynamic"}

    images, trials = training_images(), {}
    expected = open_network(source)(images)
    for first in dict.fromkeys(min(math.ceil(share * len(layers)), len(layers) - 2) for share in FLOAT_SHARES):
        console.print(f"Calibrating, with the first {first} of {len(layers)} layers in float")
        trial = target.with_name(f"{first}.onnx")
        quantization.quantize_static(source, trial, _Feed(images[::2]), nodes_to_exclude=in_float(first), **STATIC)
        trials[first] = float((open_network(trial)(images) - expected).norm() / (expected - expected.mean(0)).norm())
        if trials[first] <= GOOD_ERROR:
            break
    first = min(trials, key=trials.__getitem__)
    shutil.move(target.with_name(f"{first}.onnx"), target)
    return {"method": "static", "calibration_images": len(images[::2]), "first_layers_in_float": first}


def _layers(graph: onnx.GraphProto) -> tuple[list[str], dict[str, int]]:
    """Return the kind of each layer with weights, and the number of each node's latest. Views of tta share layers."""
    stored = {tensor.name for tensor in graph.initializer}
    kinds: dict[str, str] = {}
    depths, depth = {}, 0
    for node in graph.node:
        if node.op_type in WEIGHTED and node.input[1] in stored:
            kinds.setdefault(node.input[1], node.op_type)
            depth = list(kinds).index(node.input[1]) + 1
        depths[node.name] = depth
    return list(kinds.values()), depths


def _untranspose(graph: onnx.GraphProto) -> None:
    """Transpose each Gemm's weights now, as onnxruntime would do so once for each node that shares them."""
    names = set()
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name == "transB" and attribute.i and any(t.name == node.input[1] for t in graph.initializer):
                attribute.i = 0
                names.add(node.input[1])
    for tensor in graph.initializer:
        if tensor.name in names:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).T, tensor.name))
    for value in [each for each in graph.value_info if each.name in names]:
        graph.value_info.remove(value)


class _Feed(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Tensor) -> None:
        self._feeds = ({"images": image.numpy()} for image in torch.split(images.contiguous(), 1))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)
