"""optimizer.layer_decay: how far each parameter is from the model's head."""

from collections.abc import Iterator

from torch import nn


def depths_below_head(model: nn.Module) -> dict[str, int]:
    """Return each parameter's depth by name. The last layer is at 0, in the order that the model defines them.

    A block counts as one layer. A norm layer goes with the one before it, and a transformer's tokens with the first.
    """
    layers: list[list[str]] = []
    for part in _parts(model, "", len(list(model.parameters()))):
        if any(parameter.ndim > 1 for parameter in part.values()):
            layers.append([*part])
        elif layers:
            layers[-1] += part
    depths = {name: depth for depth, layer in enumerate(reversed(layers)) for name in layer}
    return {name: depths.get(name, max(0, len(layers) - 1)) for name, _ in model.named_parameters()}


def _parts(module: nn.Module, prefix: str, total: int) -> Iterator[dict[str, nn.Parameter]]:
    for name, child in module.named_children():
        parameters = dict(child.named_parameters(f"{prefix}{name}"))
        is_row = isinstance(child, nn.Sequential | nn.ModuleList)
        if list(child.children()) and (is_row or 2 * len(parameters) > total):
            yield from _parts(child, f"{prefix}{name}.", total)
        elif parameters:
            yield parameters
