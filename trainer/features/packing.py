"""Rewrites frozen layers as an inference engine would, for one image at a time on an x86 CPU."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.dropout import _DropoutNd

from trainer.features import kernels
from trainer.features.int8_linear import Int8Linear

NARROWEST_INT8 = 256  # a narrower layer gains little, and has too few terms for rounding to even out
ACTIVATIONS = {repr(nn.GELU()): ("gelu", "none"), repr(nn.GELU("tanh")): ("gelu", "tanh")}  # in oneDNN's words


def gains_from_packing(module: nn.Module, device: torch.device) -> bool:
    """Tell whether the module is mostly linear layers, on a CPU for which oneDNN has more than its slow stand-ins."""
    linear = sum(each.weight.numel() for each in module.modules() if isinstance(each, nn.Linear))
    is_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and 2 * linear > sum(map(Tensor.numel, module.parameters()))


class PackedLinear(nn.Module):
    """A linear layer and its activation in one call, with the weights in the order that oneDNN reads them."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: str, form: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 256)
        # In float32, oneDNN's exact GELU takes a third as long as the product.
        is_slow = (activation, form, dtype) == ("gelu", "none", torch.float32)
        self.has_own_gelu = is_slow and not len(bias) % kernels.LANES
        self.arguments: tuple[Any, ...] = bias.to(dtype), "none" if self.has_own_gelu else activation, [], form

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = torch.ops.mkldnn._linear_pointwise(inputs.to(self.weight.dtype), self.weight, *self.arguments)
        return kernels.gelu_in_place(outputs.contiguous()) if self.has_own_gelu else outputs


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.Linear) or super().is_leaf_module(m, module_qualified_name)


@torch.no_grad()
def pack(module: nn.Module, dtype: torch.dtype, *, int8: bool) -> nn.Module:
    """Return a faster form of a module that is in evaluation mode. The module stays as it is."""
    traced = fx.GraphModule(module, _Tracer().trace(module))
    for node in traced.graph.nodes:
        if isinstance(_held(node), nn.Identity | _DropoutNd):
            _bypass(node, node.args[0])
    for node in traced.graph.nodes:
        if type(layer := _held(node)) is nn.Linear:
            weight, bias, activation, form = _absorb_followers(node, layer)
            node.target = f"packed_{node.name}"
            if int8 and layer.in_features >= NARROWEST_INT8 and not any(side % kernels.LANES for side in weight.shape):
                traced.add_module(node.target, Int8Linear(weight, bias, gelu=activation == "gelu"))
            else:
                traced.add_module(node.target, PackedLinear(weight, bias, activation, form, dtype))
        elif node.target is nn.functional.layer_norm:
            node.target = kernels.layer_norm
        elif node.target is nn.functional.scaled_dot_product_attention:
            node.target = kernels.attention
    traced.recompile()
    return traced


def _absorb_followers(node: fx.Node, layer: nn.Linear) -> tuple[Tensor, Tensor, str, str]:
    """Take a linear layer's scale or activation out of the graph. Return its new weight, bias and activation."""
    weight, activation = layer.weight.data, ("none", "")
    bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.data
    if len(node.users) == 1:
        (user,) = node.users
        if user.target is operator.mul and isinstance(scale := _held(user.args[1]), Tensor) and scale.ndim == 1:
            weight, bias = weight * scale[:, None], bias * scale
            _bypass(user, node)
        elif (name := repr(_held(user))) in ACTIVATIONS:
            activation = ACTIVATIONS[name]
            _bypass(user, node)
    return weight, bias, *activation


def _held(node: Any) -> Any:
    """Return the layer that a node calls or the tensor that it fetches, if any."""
    is_held = isinstance(node, fx.Node) and node.op in ("call_module", "get_attr")
    return operator.attrgetter(node.target)(node.graph.owning_module) if is_held else None


def _bypass(node: fx.Node, source: Any) -> None:
    node.replace_all_uses_with(source)
    node.graph.erase_node(node)
