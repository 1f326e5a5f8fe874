"""Divides a model into a frozen front, whose outputs can be kept, and the rest."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from trainer.models.build import logits_of

# Generated code, which finds its layers by name in the `Part` that it is given. So it suits any copy of the model.
Code = Callable[..., Any]
TOLERANCE = 1e-2  # a GPU may multiply in TF32


class Indivisible(Exception):
    """The message says why, as a clause."""


class Part(nn.Module):
    """Runs `code` on the model's layers, or else the whole model."""

    def __init__(self, model: nn.Module, code: Code | None = None) -> None:
        super().__init__()
        self.model, self.code = model, code

    def forward(self, inputs: Tensor) -> Any:
        return self.code(self, inputs) if self.code else self.model(inputs)


@dataclass(frozen=True)
class Division:
    """An image's features are one row: all the tensors that the rest takes from the front, end to end."""

    front_code: Code
    rest_code: dict[bool, Code]  # in training mode, and not
    shapes: list[tuple[int, ...]]  # of those tensors
    frozen: list[Tensor]  # the front's parameters and buffers
    description: str  # of the front's architecture

    @property
    def is_thawed(self) -> bool:
        return any(each.requires_grad for each in self.frozen)

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes))

    def front(self, model: nn.Module) -> nn.Module:
        return Part(model, self._features)

    def with_shortcut(self, model: nn.Module) -> nn.Module:
        """The model, or a copy such as its moving average, taking the front's features as well as images."""
        return Part(model, self._either)

    def _features(self, part: Part, images: Tensor) -> Tensor:
        return torch.cat([each.reshape(len(images), -1).float() for each in self.front_code(part, images)], 1)

    def _either(self, part: Part, inputs: Tensor) -> Any:
        if inputs.ndim != 2:
            return part.model(inputs)
        pieces = zip(inputs.split(list(map(math.prod, self.shapes)), 1), self.shapes, strict=True)
        return self.rest_code[part.training](part, *(each.reshape(-1, *shape).contiguous() for each, shape in pieces))


@torch.no_grad()
def divide(model: nn.Module, images: Tensor) -> Division:
    """Checked on two `images`. The model is left in evaluation mode."""
    root = Part(model)
    try:
        (training_front, training_rest), (front, rest) = (_halves(root.train(mode)) for mode in (True, False))
        crossing = _code(front)(root, images)
        if not all(
            isinstance(each, Tensor) and each.is_floating_point() and each.shape[:1] == (2,) for each in crossing
        ):
            raise Indivisible("the layers that train take more from the frozen ones than features of each image")
        division = Division(
            _code(front),
            {True: _code(training_rest), False: _code(rest)},
            [tuple(each.shape[1:]) for each in crossing],
            [*front.parameters(), *front.buffers()],
            str(front),
        )
        found = division.with_shortcut(model).eval()(division.front(model)(images))
        wanted = model(images[:1])
    except Indivisible:
        raise
    except Exception as error:  # tracing runs the model's own code on stand-ins
        raise Indivisible(f"its forward pass cannot be followed ({str(error).partition(chr(10))[0]})") from error
    finally:
        model.eval()
    if front.code != training_front.code or not torch.allclose(
        logits_of(found)[:1], logits_of(wanted), TOLERANCE, TOLERANCE
    ):
        raise Indivisible("its frozen layers depend on the mode, or on more than one image")
    if division.width > sum(map(Tensor.numel, division.frozen)):
        raise Indivisible("its frozen layers do too little for the size of what they give")
    return division


def _code(graph: fx.GraphModule) -> Code:
    return type(graph).forward


class _Tracer(fx.Tracer):
    """Looks only into modules that are partly frozen, so all others may hold any code."""

    def __init__(self) -> None:
        untraceable = getattr(sys.modules.get("timm.layers"), "get_notrace_functions", tuple)  # timm lists its own
        super().__init__(autowrap_functions=tuple(untraceable()))

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return len({parameter.requires_grad for parameter in m.parameters()}) < 2


def _halves(root: Part) -> tuple[fx.GraphModule, fx.GraphModule]:
    graph, late = _Tracer().trace(root), set[fx.Node]()
    trained = {name for name, parameter in root.named_parameters(remove_duplicate=False) if parameter.requires_grad}
    for node in graph.nodes:
        is_own = node.op in ("call_module", "get_attr")
        trains = is_own and any(f"{name}.".startswith(f"{node.target}.") for name in trained)
        if trains or node.op == "output" or not late.isdisjoint(node.all_input_nodes):
            late.add(node)
    for node in reversed(graph.nodes):
        if (node.op == "get_attr" or _is_dropout(root, node)) and late.issuperset(node.users):
            late.add(node)

    early = [node for node in graph.nodes if node not in late]
    crossing = [node for node in early if not late.isdisjoint(node.users)]
    front, rest, copies = fx.Graph(), fx.Graph(), dict[fx.Node, fx.Node]()
    for node in early:
        copies[node] = front.node_copy(node, copies.__getitem__)
    front.output(tuple(copies[node] for node in crossing))
    copies |= {node: rest.placeholder(f"features_{number}") for number, node in enumerate(crossing)}
    for node in filter(late.__contains__, graph.nodes):
        copies[node] = rest.node_copy(node, copies.__getitem__)

    halves = fx.GraphModule(root, front), fx.GraphModule(root, rest)
    if any(isinstance(each, _NormBase) and each.training and each.track_running_stats for each in halves[0].modules()):
        raise Indivisible("its frozen BatchNorm layers still update their statistics")
    return halves


def _is_dropout(root: Part, node: fx.Node) -> bool:
    is_layer = node.op == "call_module" and isinstance(root.get_submodule(str(node.target)), _DropoutNd)
    return is_layer or node.target is nn.functional.dropout


@contextmanager
def plain_attention(model: nn.Module) -> Iterator[None]:
    """For timm's transformers. On a CPU in bf16, two products beat torch's fused kernel, which oneDNN does not run."""
    with ExitStack() as restore:
        for layer in model.modules():
            if vars(layer).get("fused_attn"):
                restore.callback(setattr, layer, "fused_attn", True)
                vars(layer)["fused_attn"] = False
        yield
