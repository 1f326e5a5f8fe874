"""Splits a model into a frozen backbone, whose outputs can be cached, and the rest."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from trainer.features.last_layer import record_calls
from trainer.models.build import logits_of
from trainer.models.transfer import hold_frozen_statistics
from trainer.seeding import host_generators_restored, seed_host

# Generated code, which finds its layers by name in the `Part` that it is given. So it suits any copy of the model.
Code = Callable[..., Any]
TOLERANCE = 1e-2  # a GPU may multiply in TF32


class CannotSplit(Exception):
    """The model cannot be split. The message says why, as a clause."""


class Part(nn.Module):
    """Runs `code` on the model's layers, or else the whole model."""

    def __init__(self, model: nn.Module, code: Code | None = None) -> None:
        super().__init__()
        self.model, self.code = model, code

    def forward(self, inputs: Tensor) -> Any:
        return self.code(self, inputs) if self.code else self.model(inputs)


@dataclass(frozen=True)
class ModelSplit:
    """A model's two halves, as code that runs on its layers.

    An image's features are one row: all the tensors that the rest takes from the backbone, end to end.
    """

    backbone_code: Code
    rest_code: dict[bool, Code]  # in training mode, and not
    shapes: list[tuple[int, ...]]  # of those tensors
    frozen: list[Tensor]  # the backbone's parameters and buffers

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes))

    @torch.no_grad()
    def suits(self, model: nn.Module, images: Tensor) -> bool:
        """Tell whether these images, of another size, give features of the shapes that the rest expects."""
        return [tuple(each.shape[1:]) for each in self.backbone_code(Part(model).eval(), images)] == self.shapes

    def backbone(self, model: nn.Module) -> nn.Module:
        return Part(model, self._features)

    def with_shortcut(self, model: nn.Module) -> nn.Module:
        """Wrap the model, or a copy such as its moving average, to take features as well as images."""
        return Part(model, self._either)

    def _features(self, part: Part, images: Tensor) -> Tensor:
        return _joined(self.backbone_code(part, images))

    def _either(self, part: Part, inputs: Tensor) -> Any:
        if inputs.ndim != 2:
            return part.model(inputs)
        pieces = zip(inputs.split(list(map(math.prod, self.shapes)), 1), self.shapes, strict=True)
        return self.rest_code[part.training](part, *(each.reshape(-1, *shape).contiguous() for each, shape in pieces))


class _Halves(NamedTuple):
    backbone: Code
    rest: dict[bool, Code]
    layers: list[nn.Module]  # that the backbone runs
    frozen: list[Tensor]


@torch.no_grad()
def split_model(model: nn.Module, blank: Tensor) -> ModelSplit:
    """Split the model, and check the halves on noise like the two `blank` images. It is left in evaluation mode."""
    with host_generators_restored():
        seed_host(0)
        images = blank + torch.randn(blank.shape).to(blank.device)
        try:
            return _checked(model, images, _by_tracing)
        except CannotSplit as reason:
            with suppress(CannotSplit):
                return _checked(model, images, _at_last_layer)
            raise reason


def _checked(model: nn.Module, images: Tensor, cut: Callable[[Part], _Halves]) -> ModelSplit:
    """Split the model with `cut`, and make sure that the halves together give what the whole does."""
    root = Part(model)
    try:
        halves = cut(root)
        hold_frozen_statistics(model.train())
        if any(isinstance(each, _NormBase) and each.training and each.track_running_stats for each in halves.layers):
            raise CannotSplit("its frozen BatchNorm layers still update their statistics")
        if cut is _at_last_layer:
            once, again = (_joined(halves.backbone(root, images)) for _ in range(2))
            if not torch.allclose(once, again):
                raise CannotSplit("this cut would lose the dropout before its last layer")
        crossing = halves.backbone(root.eval(), images)
        shapes = list(map(_shape_for_one_image, crossing))
        model_split = ModelSplit(halves.backbone, halves.rest, shapes, halves.frozen)
        found = model_split.with_shortcut(model).eval()(_joined(crossing))
        wanted = model(images[:1])
        is_same = type(found) is type(wanted) and torch.allclose(
            logits_of(found)[:1], logits_of(wanted), TOLERANCE, TOLERANCE
        )
    except (CannotSplit, torch.OutOfMemoryError):
        raise
    except Exception as error:  # tracing runs the model's own code on stand-ins
        raise CannotSplit(f"its forward pass cannot be followed ({str(error).partition(chr(10))[0]})") from error
    finally:
        model.eval()
    if not is_same:
        raise CannotSplit("what its frozen layers give depends on more than one image")
    if model_split.width > sum(map(Tensor.numel, model_split.frozen)):
        raise CannotSplit("its frozen layers do too little for the size of what they give")
    return model_split


def _shape_for_one_image(value: object) -> tuple[int, ...]:
    if isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (2,):
        return tuple(value.shape[1:])
    raise CannotSplit("the layers that train take more from the frozen ones than features of each image")


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.reshape(each.shape[0], -1).float() for each in tensors], 1)


def _at_last_layer(root: Part) -> _Halves:
    """Split a forward pass that cannot be traced, if one layer trains and gives the logits."""
    owners = {name.rpartition(".")[0] for name, parameter in root.named_parameters() if parameter.requires_grad}
    (name,) = owners

    def backbone(part: Part, images: Tensor) -> Sequence[Tensor]:
        _, calls = record_calls(part.model, images, [part.get_submodule(name)])
        return [each for call in calls for each in call.inputs]

    def rest(part: Part, *features: Tensor) -> Any:
        return part.get_submodule(name)(*features)

    own = set(root.get_submodule(name).buffers())
    frozen = [each for each in (*root.parameters(), *root.buffers()) if not each.requires_grad and each not in own]
    return _Halves(backbone, {True: rest, False: rest}, list(root.modules()), frozen)


def _by_tracing(root: Part) -> _Halves:
    (training_backbone, training_rest), (backbone, rest) = (_graphs(root.train(mode)) for mode in (True, False))
    if backbone.code != training_backbone.code:
        raise CannotSplit("its frozen layers run differently in training")
    rests = {True: type(training_rest).forward, False: type(rest).forward}
    layers, frozen = list(backbone.modules()), [*backbone.parameters(), *backbone.buffers()]
    return _Halves(type(backbone).forward, rests, layers, frozen)


class _Tracer(fx.Tracer):
    """Looks only into modules that are partly frozen, so all others may hold any code."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return len({parameter.requires_grad for parameter in m.parameters()}) < 2


def _graphs(root: Part) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Trace the model, and return the graphs of its backbone and of the rest."""
    graph = _Tracer().trace(root)
    late = _late_nodes(root, graph)
    early = [node for node in graph.nodes if node not in late]
    crossing = [node for node in early if not late.isdisjoint(node.users)]
    backbone, rest, copies = fx.Graph(), fx.Graph(), dict[fx.Node, fx.Node]()
    for node in early:
        copies[node] = backbone.node_copy(node, copies.__getitem__)
    backbone.output(tuple(copies[node] for node in crossing))
    copies |= {node: rest.placeholder(f"features_{number}") for number, node in enumerate(crossing)}
    for node in filter(late.__contains__, graph.nodes):
        copies[node] = rest.node_copy(node, copies.__getitem__)

    return fx.GraphModule(root, backbone), fx.GraphModule(root, rest)


def _late_nodes(root: Part, graph: fx.Graph) -> set[fx.Node]:
    """Return the nodes that train or follow one that does, with the dropout and the constants that only they use."""
    late = set[fx.Node]()
    trained = {name for name, parameter in root.named_parameters(remove_duplicate=False) if parameter.requires_grad}
    for node in graph.nodes:
        is_own = node.op in ("call_module", "get_attr")
        trains = is_own and any(f"{name}.".startswith(f"{node.target}.") for name in trained)
        if trains or node.op == "output" or not late.isdisjoint(node.all_input_nodes):
            late.add(node)
    for node in reversed(graph.nodes):
        if (node.op == "get_attr" or _is_dropout(root, node)) and late.issuperset(node.users):
            late.add(node)
    return late


def _is_dropout(root: Part, node: fx.Node) -> bool:
    is_layer = node.op == "call_module" and isinstance(root.get_submodule(str(node.target)), _DropoutNd)
    return is_layer or node.target is nn.functional.dropout
