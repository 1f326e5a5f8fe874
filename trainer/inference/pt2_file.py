"""Writes and opens the programs of torch.export."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from trainer import zips
from trainer.inference.graph_parts import Answering, Graph


class Whole(nn.Module):
    def __init__(self, front: nn.Module | None, answering: Answering) -> None:
        super().__init__()
        self.front, self.answering = front, answering

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        _, *outputs = self.answering(self.front(images) if self.front else images)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]


def write(whole: Whole, example: Tensor, free: dict[int, Any], metadata: dict[str, str], path: Path) -> None:
    program = torch.export.export(whole, (example,), dynamic_shapes=(free,))
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # with the paths of this machine
    content = io.BytesIO()  # as torch's own writer aborts the process when a disk is full
    torch.export.save(program, content, extra_files=metadata)
    path.write_bytes(content.getbuffer())


def open_whole(path: Path) -> Callable[[Tensor], list[Tensor]]:
    module = _load(path)
    return lambda images: tree_leaves(module(images))


def open_network(path: Path) -> Graph:
    """Open the network alone: between the copy that `Preprocessing` ends in and the one that is calibrated."""
    zips.verify(path)
    whole, network = _load(path), fx.Graph()
    copies = whole.graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default)
    last = next(node for node in copies if _owner(node) == "answering").args[0]
    front = [node for node in copies if _owner(node) == "front"]
    (images,) = whole.graph.find_nodes(op="placeholder")
    kept = dict.fromkeys([images, *front[-1:]], network.placeholder("images"))
    for node in whole.graph.nodes:
        is_wanted = _owner(node).startswith("answering.") or node.op == "get_attr" or _is_batch_size(node, images)
        if is_wanted and kept.keys() >= set(node.all_input_nodes):
            kept[node] = network.node_copy(node, kept.__getitem__)
    network.output(kept[last])
    return Graph(fx.GraphModule(whole, network).forward)


def _owner(node: fx.Node) -> str:
    """Return the path of the innermost module that the node was traced in."""
    return ["", *(path for path, _ in node.meta.get("nn_module_stack", {}).values())][-1]


def _is_batch_size(node: fx.Node, images: fx.Node) -> bool:
    return node.target == torch.ops.aten.sym_size.int and node.args == (images, 0)


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return torch.export.load(file).module()
