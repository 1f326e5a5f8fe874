"""The modules that an exported graph is traced from, and the one that stands for a graph that was opened."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainer.features.familiarity import REJECTED
from trainer.objectives import Objective
from trainer.transforms.color import Grayscale
from trainer.transforms.per_image import NO_PARAMS

# The tensors on either side of the network. A file is opened between them, and so is used just as its run is.
PREPROCESSED, UNCALIBRATED = "preprocessed", "uncalibrated"
ROWS, COLUMNS = 2, 3


class Answering(nn.Module):
    """Gives the network's own outputs, the calibrated ones and those others that `names` asks for."""

    def __init__(self, network: nn.Module, objective: Objective, names: list[str]) -> None:
        super().__init__()
        self.network, self.objective, self.names = network, objective, [UNCALIBRATED, "logits", *names]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = {UNCALIBRATED: self.network(images)}
        logits = outputs[UNCALIBRATED].clone()
        if "familiarity" in self.names:
            logits, outputs = logits[:, :-1], outputs | verdicts(logits)
        outputs["logits"] = self.objective.calibrated(logits)
        outputs["probabilities"] = self.objective.predictions(outputs["logits"].clone())
        return tuple(outputs[name] for name in self.names)


def verdicts(rows: Tensor) -> dict[str, Tensor]:
    """Return the two outputs of predict.unfamiliar, from rows that end in the familiarity."""
    familiarity = rows[:, -1]
    return {"familiarity": familiarity, "unfamiliar": familiarity < REJECTED}


class Graph(nn.Module):
    """The network of an exported file. It has no layers to look into, and runs on the CPU."""

    width: int | None = None  # of the logits, where the familiarity follows them

    def __init__(self, run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.run = run

    def forward(self, images: Tensor) -> Tensor:
        return self.run(images.float().cpu().contiguous())[:, : self.width].to(images.device)


class Preprocessing(nn.Module):
    """Follows the recorded steps from uint8 N×H×W×C. No step branches on a size, so one trace serves every size."""

    def __init__(self, steps: list[dict[str, Any]]) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, images: Tensor) -> Tensor:
        images = images.permute(0, 3, 1, 2).contiguous()
        for step in self.steps:
            images = OPS[step["op"]](images, **{key: value for key, value in step.items() if key != "op"})
        return images.float().clone(memory_format=torch.contiguous_format)


def _sides(images: Tensor) -> Tensor:
    """Return the height and width in a tensor. As nested symbolic expressions, they take minutes to trace."""
    return torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in images.shape[2:]])


def _length(value: Tensor) -> Any:
    length = value.item()
    torch._check(length >= 1)
    return length


def _downscale(images: Tensor, shorter_side: int) -> Tensor:
    sides = _sides(images)
    height, width = map(_length, sides * sides.min().clamp(max=shorter_side) // sides.min())
    return _stretch(_stretch(images, ROWS, height), COLUMNS, width)


def _resize(images: Tensor, size: Sequence[int] | int | None, max_size: int | None = None, **how: Any) -> Tensor:
    if not isinstance(size, Sequence):
        sides = _sides(images)
        if size:
            sides = sides * size // sides.min()
        if max_size:
            sides = sides * (sides.max().clamp(max=max_size) if size else max_size) // sides.max()
        size = list(map(_length, sides))
    return _stretch(_stretch(images, COLUMNS, size[1], **how), ROWS, size[0], **how)


def _stretch(images: Tensor, axis: int, length: int, interpolation: str = "bilinear", antialias: bool = True) -> Tensor:
    """Resize one axis, since torch and Pillow round 8-bit pixels after each."""
    if interpolation.startswith("nearest"):
        step = torch.scalar_tensor(images.shape[axis]) / torch.scalar_tensor(length)
        places = (torch.arange(length).float() + 0.5 * (interpolation == "nearest-exact")) * step
        return images.index_select(axis, places.long().clamp(max=images.shape[axis] - 1))
    size = (length, images.shape[COLUMNS]) if axis == ROWS else (images.shape[ROWS], length)
    channels = images.shape[1]
    # A single channel is in both memory formats, which torch tells apart by comparing sizes that a trace lacks.
    planes = images.index_select(1, torch.tensor([0, 0])) if channels == 1 else images
    stretched = nn.functional.interpolate(planes.float(), size, mode=interpolation, antialias=antialias)[:, :channels]
    return stretched if images.is_floating_point() else (stretched + 0.5).clamp(0, 255).to(torch.uint8)


def _center_crop(images: Tensor, size: list[int]) -> Tensor:
    for axis, length in zip((ROWS, COLUMNS), size, strict=True):
        margin = torch.scalar_tensor(images.shape[axis] - length) / 2
        start = torch.where(margin > 0, margin.round(), margin.ceil()).long()
        images = _window(images, axis, start + torch.arange(length), "constant", [0])
    return images


def _pad(images: Tensor, padding: list[list[int]], mode: str, fill: list[float]) -> Tensor:
    for axis, (before, after) in zip((ROWS, COLUMNS), padding, strict=True):
        images = _window(images, axis, torch.arange(-before, images.shape[axis] + after), mode, fill)
    return images


def _window(images: Tensor, axis: int, places: Tensor, mode: str, fill: list[float]) -> Tensor:
    """Return the lines at these `places`, which may lie outside the image."""
    inside, last = places, images.shape[axis] - 1
    if mode in ("reflect", "symmetric"):
        repeated = int(mode == "symmetric")
        inside = torch.where(inside < 0, -inside - repeated, inside)
        inside = torch.where(inside > last, 2 * last + repeated - inside, inside)
    inside = inside.clamp(min=0).clamp(max=last)
    lines = images.index_select(axis, inside)
    if mode != "constant":
        return lines
    is_inside = (inside == places).unsqueeze(1 if axis == ROWS else 0)
    return torch.where(is_inside, lines, _by_channel(fill).to(images.dtype))


def _by_channel(values: list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)[:, None, None]


OPS: dict[str, Callable[..., Tensor]] = {
    "downscale": _downscale,
    "resize": _resize,
    "center_crop": _center_crop,
    "pad": _pad,
    "grayscale": lambda images, channels: Grayscale(channels).apply(images.float(), NO_PARAMS).to(images.dtype),
    "scale": lambda images, factor, offset: images.float() * factor + offset,
    "normalize": lambda images, mean, std: (images - _by_channel(mean)) / _by_channel(std),
}
