"""Where in an image a model finds its reasons: Grad-CAM, in the last layers that keep the image's layout."""

import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from trainer.models.build import logits_of

MOST_PREFIX_TOKENS = 16  # such as a class token and registers
NORMS = 3  # of a transformer: the two in its last block, and the one after it


def traced(model: nn.Module, image: Tensor) -> tuple[Tensor, list[tuple[Tensor, bool]]]:
    """Return the outputs for one image, and each layer's activations with whether a LayerNorm gave them."""
    seen: list[tuple[Tensor, bool]] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and output.ndim in (3, 4) and len(output) == 1:
            seen.append((output, isinstance(layer, nn.LayerNorm)))

    with ExitStack() as hooks, torch.enable_grad():
        for layer in model.modules():
            if not list(layer.children()) and not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(note))
        return logits_of(model(image[None].clone().requires_grad_()))[0], seen


def heat_map(score: Tensor, seen: list[tuple[Tensor, bool]], size: tuple[int, int]) -> Tensor | None:
    """Return rows × columns from 0 to 1 for what raises `score`, or None if no layer keeps the layout."""
    tokens = [each for each, is_norm in seen if is_norm and each.ndim == 3 and _as_grid(each, size) is not None]
    maps = [each for each, _ in seen if each.ndim == 4 and _as_grid(each, size) is not None]
    layers = [each for each in tokens if each.shape == tokens[-1].shape][-NORMS:] or maps[-1:]
    gradients = torch.autograd.grad(score, layers, allow_unused=True, materialize_grads=True) if layers else ()
    heats = []
    for layer, gradient in zip(layers, gradients, strict=True):
        activations, slopes = _as_grid(layer.detach(), size), _as_grid(gradient, size)
        if activations is not None and slopes is not None:
            heats.append((activations * slopes.mean((1, 2), keepdim=True)).sum(0))
    if not heats:
        return None
    heat = torch.stack(heats).sum(0).float().cpu().nan_to_num()
    heat = (heat - heat.median()).clamp(min=0)
    return heat / heat.max() if heat.max() > 0 else None


def _as_grid(activations: Tensor, size: tuple[int, int]) -> Tensor | None:
    """Return activations as channels × rows × columns, from that, from channels last, or from tokens."""
    (height, width), values = size, activations[0]

    def fits(rows: int, columns: int) -> bool:
        return 1 < rows <= height and 1 < columns <= width and abs(rows * width / height - columns) < 1.5

    if values.ndim == 3:
        return next((each for each in (values, values.permute(2, 0, 1)) if fits(*each.shape[1:])), None)
    for patches in range(len(values), max(0, len(values) - MOST_PREFIX_TOKENS), -1):
        rows = max(1, round(math.sqrt(patches * height / width)))
        if patches % rows == 0 and fits(rows, patches // rows) and (height != width or rows**2 == patches):
            return values[-patches:].T.unflatten(1, (rows, -1))
    return None
