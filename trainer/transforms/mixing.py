"""MixUp and CutMix, which blend the samples of a batch and their labels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.errors import UserError
from trainer.transforms.step import Params, Size
from trainer.transforms.targets import is_a, torchvision_name, wrapped_by


class Option(NamedTuple):
    chance: float
    cuts: bool  # CutMix rather than MixUp
    alpha: float


@dataclass(frozen=True)
class Mix:
    """Blends every sample of a global batch with the one before it.

    It picks one option for each batch, or none if their chances add up to less than 1.
    Parameters are `share, top, left, bottom, right`: how much of each sample is its own, and the box that CutMix
    takes from the sample before. With an empty box, whole images are blended.
    """

    options: tuple[Option, ...]
    num_classes: int

    def draw(self, generator: np.random.Generator, size: Size) -> Params:
        """Return the one row of parameters that the whole global batch shares."""
        picked = np.searchsorted(np.cumsum([option.chance for option in self.options]), generator.random(), "right")
        if picked == len(self.options):
            return np.array([1, 0, 0, 0, 0], np.float32)
        _, cuts, alpha = self.options[int(picked)]
        share = generator.beta(alpha, alpha)
        if not cuts:
            return np.array([share, 0, 0, 0, 0], np.float32)
        centre, half = generator.integers(size), (np.array(size) * 0.5 * math.sqrt(1 - share)).astype(int)
        start, stop = np.maximum(centre - half, 0), np.minimum(centre + half, size)
        return np.array([1 - np.prod(stop - start) / math.prod(size), *start, *stop], np.float32)

    def apply(self, images: Tensor, labels: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        """Mix rows 1.. with rows ..-1, so N + 1 images and int64 labels give N images and float N×classes labels."""
        share = float(params[0])
        top, left, bottom, right = (int(value) for value in params[1:])
        if bottom > top and right > left:
            mixed = images[1:].clone()
            mixed[..., top:bottom, left:right] = images[:-1, :, top:bottom, left:right]
        else:
            mixed = _blend(images, share)
        if not labels.is_floating_point():  # class numbers; one_hot would read them back to check their range
            labels = (labels[:, None] == torch.arange(self.num_classes, device=labels.device)).float()
        return mixed, _blend(labels, share)


def _blend(rows: Tensor, share: float) -> Tensor:
    if share == 1:  # an unknown label is NaN, which even a share of 0 would pass on
        return rows[1:].clone()
    return (rows[1:] * share).add_(rows[:-1] * (1 - share))


def mixes(transform: Any) -> bool:
    """Return whether MixUp or CutMix is anywhere in `transform`."""
    return is_a(transform, "MixUp", "CutMix") or any(map(mixes, wrapped_by(transform)))


def options_of(transform: Any, chance: float, num_classes: int) -> list[Option]:
    """Return the ways in which `transform` mixes, when it is itself picked with `chance`."""
    name = torchvision_name(transform)
    if name in ("MixUp", "CutMix"):
        if transform.num_classes not in (None, num_classes):
            raise UserError(f"num_classes is {transform.num_classes}, but the data has {num_classes}. Leave it out.")
        if not transform.alpha > 0:
            raise UserError(f"alpha is {transform.alpha}, but must be above 0.")
        return [Option(chance, name == "CutMix", transform.alpha)]
    if name == "RandomApply" and len(transform.transforms) == 1:
        return options_of(transform.transforms[0], chance * transform.p, num_classes)
    if name == "RandomChoice":
        weights = transform.p or [1] * len(transform.transforms)
        return [
            option
            for inner, weight in zip(transform.transforms, weights, strict=True)
            for option in options_of(inner, chance * weight / sum(weights), num_classes)
        ]
    if name == "Identity":
        return []
    raise UserError(
        f"{type(transform).__name__} cannot take part in mixing, which works on whole batches. Use torchvision's own "
        "MixUp and CutMix, as steps or inside a RandomChoice or RandomApply that holds nothing else."
    )
