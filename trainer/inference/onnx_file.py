"""Traces, joins and opens ONNX graphs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from trainer.inference.graph_parts import PREPROCESSED, UNCALIBRATED, Graph

PREFIX = "preprocessing/"


def trace(
    module: nn.Module | torch.export.ExportedProgram, example: Tensor, free: dict[int, Any], outputs: Sequence[str]
) -> Any:
    """Trace an ONNXProgram whose input is `images`, of which the `free` axes take any length."""
    program = torch.onnx.export(
        module, (example,), input_names=["images"], output_names=list(outputs), dynamic_shapes=(free,), verbose=False
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program


def trace_front(front: nn.Module, pixels: Tensor) -> onnx.ModelProto:
    # torch.onnx's own way of tracing cannot follow the sizes through an antialiased resize.
    program = torch.export.export(front, (pixels,), dynamic_shapes=(dict.fromkeys(range(3), torch.export.Dim.DYNAMIC),))
    return trace(program, pixels, dict(enumerate(("batch", "height", "width"))), [PREPROCESSED]).model_proto


def finish(path: Path, front: onnx.ModelProto | None, metadata: dict[str, str]) -> None:
    model = _joined(path, front)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path, "protobuf")


def open_whole(path: Path, front: onnx.ModelProto | None) -> Callable[[Tensor], list[Tensor]]:
    """Open the graph as `finish` would leave it."""
    session = _session(_joined(path, front), path)
    return lambda images: list(map(torch.from_numpy, session.run(None, {"images": images.numpy()})))


def open_network(path: Path) -> Graph:
    model = _load(path)
    made = {name for node in model.graph.node for name in node.output}
    first = PREPROCESSED if PREPROCESSED in made else "images"
    last = UNCALIBRATED if UNCALIBRATED in made else "logits"
    if (first, last) != ("images", "logits"):
        model = onnx.utils.Extractor(model).extract_model([first], [last])
    session = _session(model, path)
    # A range that is found at each call is the whole batch's, so an image's answer would depend on its neighbours.
    singly = any(node.op_type == "DynamicQuantizeLinear" for node in model.graph.node)

    def run(images: Tensor) -> Tensor:
        parts = images.split(1) if singly else [images]
        return torch.cat([torch.from_numpy(session.run([last], {first: part.numpy()})[0]) for part in parts])

    return Graph(run)


def _joined(path: Path, front: onnx.ModelProto | None) -> onnx.ModelProto:
    """Return the graph in `path`, with `front` before it and with its uncalibrated outputs kept inside."""
    model = _load(path)
    graph = model.graph
    graph.value_info.append(graph.output.pop(0))
    if front:
        before = onnx.compose.add_prefix_graph(front.graph, PREFIX, rename_inputs=False, rename_outputs=False)
        for node in graph.node:
            node.input[:] = [PREPROCESSED if name == "images" else name for name in node.input]
        graph.input[0].name = PREPROCESSED
        graph.value_info.append(graph.input.pop())
        graph.input.extend(before.input)
        graph.initializer.extend(before.initializer)
        for position, node in enumerate(before.node):
            graph.node.insert(position, node)
    return model


def _load(path: Path) -> onnx.ModelProto:
    return onnx.load(path, "protobuf", load_external_data=False)


def _session(model: onnx.ModelProto, path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors are raised as well
    # Idle threads would otherwise take the cores from decoding, or from the graph that this one is timed against.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
