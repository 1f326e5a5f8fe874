"""Builds a pipeline from the configured steps: their final order, and the two forms of each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from trainer.config.schema import Component
from trainer.errors import UserError
from trainer.transforms.color import Grayscale
from trainer.transforms.flips import AlternatingFlip, mirrored
from trainer.transforms.forms import batched_form
from trainer.transforms.mixing import Mix, Option, mixes, options_of
from trainer.transforms.normalization import Normalization
from trainer.transforms.per_image import Fed, Singly, adapt
from trainer.transforms.pipeline import NamedStep, Pipeline
from trainer.transforms.step import Constant, NoBatchedForm, Size, StepInput
from trainer.transforms.targets import flatten, instantiate, is_a, torchvision_name, wrapped_by
from trainer.transforms.values import Erase, Scale
from trainer.transforms.window import Window

log = logging.getLogger(__name__)

LIKELY_PHOTO_SIZE = (256, 256)
FROM_PIL = ("ToImage", "PILToTensor")
HARMLESS = (*FROM_PIL, "ToPureTensor", "Identity")
CONVERSIONS = ("ToTensor", "ToDtype", "ConvertImageDtype")
# These take floats to lie in 0..1, and clip what does not.
CLIPPING = (
    *("ColorJitter", "RandomPhotometricDistort", "RandomAutocontrast", "RandomAdjustSharpness", "RandomEqualize"),
    *("RandomPosterize", "AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix", "ToPILImage"),
)
# These give other colours on normalized pixels.
RECOLOURING = (*CLIPPING, "RandomInvert", "RandomSolarize", "GaussianNoise", "JPEG", "Grayscale", "RandomGrayscale")


def build_pipeline(
    steps: dict[str, Component | None],
    normalize: Normalization | None,
    *,
    key: str,
    channels: int,
    size: Size | None,
    num_classes: int,
    stored_as_float: bool = False,
) -> Pipeline:
    """Build the pipeline. `key` names the steps in messages, and `size` is None if the images may differ in size."""
    transforms, mixers = _instantiated(steps, key, size)
    if any(is_a(transform, "Normalize") for _, transform in transforms):
        normalize = None

    takes = StepInput(channels, size or LIKELY_PHOTO_SIZE, size is not None, stored_as_float)
    chain = _Chain(key, takes, normalize)
    for position, (name, transform) in enumerate(transforms):
        if is_a(transform, "Normalize"):
            chain.convert("to_float")
        elif is_a(transform, "RandomErasing") and _may_be_normalized(chain.images, transforms[position:]):
            chain.finish()  # so that it erases to the mean colour
        with _blamed_on(f"{key}.{name}"):
            chain.add(name, transform)
    chain.finish()
    return Pipeline(tuple(chain.steps), takes, chain.images, _mixer(mixers, key, num_classes), " or ".join(mixers))


def _instantiated(
    steps: dict[str, Component | None], key: str, size: Size | None
) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Return the named transforms of single images, and apart from them those that mix a batch."""
    transforms, mixers = [], {}
    for step_name, component in steps.items():
        if component is None:
            continue
        for name, transform in flatten(step_name, instantiate(component, f"{key}.{step_name}", size)):
            if mixes(transform):
                mixers[name] = transform
            else:
                transforms.append((name, transform))
    return transforms, mixers


@dataclass
class _Chain:
    """The steps so far, what they make of an image, and the normalization that has yet to be placed."""

    key: str
    images: StepInput
    pending: Normalization | None
    steps: list[NamedStep] = field(default_factory=list)
    normalized: bool = False
    left_pil: bool = False  # by a step that is left out, so the next ones may still be handed a PIL image

    def add(self, name: str, transform: Any) -> None:
        kind = torchvision_name(transform)
        if self.normalized and is_a(transform, *CLIPPING):
            log.warning(f"{self.key}.{name} expects pixels in 0..1, but runs after normalization. List it earlier.")
        if kind in CONVERSIONS:
            self._conversion(name, transform)
        elif kind in HARMLESS:
            if kind in FROM_PIL and self.images.is_pil:
                self.images, self.left_pil = replace(self.images, is_pil=False), True
        elif kind == "Normalize":
            self._normalize(name, transform.mean, transform.std)
        elif isinstance(transform, AlternatingFlip):
            if self.key.endswith("eval"):
                raise UserError("AlternatingFlip belongs in transform.train. To score both sides, set tta=flip.")
            self.steps.append(NamedStep(name, mirrored, transform))
        else:
            self._transform(name, transform)

    def convert(self, name: str, *, scale: bool = True) -> None:
        if not self.images.is_float:
            self._scale(name, Scale(Constant([1 / 255 if scale else 1]), Constant([0])), is_unscaled=not scale)

    def finish(self) -> None:
        """Convert to float and normalize, unless that is done."""
        self.convert("to_float")
        if self.pending is not None:
            with _blamed_on("transform.normalize"):
                self._normalize("normalize", self.pending.mean, self.pending.std)
            self.pending = None

    def _conversion(self, name: str, transform: Any) -> None:
        if _dtype(transform) not in (torch.uint8, torch.float32):
            raise UserError(
                f"dtype is {transform.dtype}, but must be float32 or uint8. See train.precision for others."
            )
        if _makes_floats(transform):
            self.convert(name, scale=getattr(transform, "scale", True))
        elif self.images.is_float:
            self._transform(name, transform)

    def _normalize(self, name: str, mean: Any, std: Any) -> None:
        mean, std = self._per_channel("mean", mean), self._per_channel("std", std)
        if not std.all():
            raise UserError("std must not be 0.")
        if self.images.is_unscaled and max(mean.max(), std.max()) <= 1:
            log.warning(
                f"{self.key}.{name} has a mean and a deviation for pixels in 0..1, but an earlier step made floats in "
                "0..255. Give ToDtype scale=true, or divide by 255 in your own step."
            )
        self._scale(name, Scale(Constant(1 / std), Constant(-mean / std)))
        self.normalized = True

    def _per_channel(self, name: str, given: Any) -> Any:
        values, channels = np.ravel(given), self.images.channels
        if values.dtype.kind not in "if":
            raise UserError(f"{name} is {given}, but must be numbers.")
        if channels in (1, 4) and len(values) == 3:
            values = values.mean(keepdims=True)
        if len(values) not in (1, channels):
            raise UserError(f"{name} has {len(values)} values. Give one, or one for each channel ({channels}).")
        return np.broadcast_to(values, channels)

    def _scale(self, name: str, step: Scale, *, is_unscaled: bool = False) -> None:
        self.steps.append(NamedStep(name, Singly(step), step))
        self.images = replace(self.images, is_float=True, is_unscaled=is_unscaled, is_pil=False)

    def _transform(self, name: str, transform: Any) -> None:
        images = self.images
        try:
            step = batched_form(transform, images)
        except NoBatchedForm as reason:
            per_image, self.images = adapt(transform, images)
            self._append(NamedStep(name, per_image, None, str(reason)), images)
            return
        self.images = replace(images, channels=step.output_channels(images.channels))
        if isinstance(step, Erase):  # it passes PIL images by, or refuses them
            self.steps.append(NamedStep(name, Fed(transform), step))
            self.images = replace(images, is_pil=False)
        elif images.is_pil and not isinstance(step, Window):
            self.steps.append(NamedStep(name, Fed(transform, pil=True), step, "it is given a PIL image"))
        elif isinstance(step, Grayscale) and images.channels == 1:
            # v1 makes three channels of a grey PIL image, but not of a grey tensor.
            self.steps.append(NamedStep(name, Singly(step), step))
        else:
            self._append(NamedStep(name, transform, step), images)
        try:
            known = images.size_is_known or step.fixes_size
            self.images = replace(self.images, size=step.output_size(images.size), size_is_known=known)
        except UserError:
            if images.size_is_known:  # or else only the guess at their size does not fit
                raise

    def _append(self, step: NamedStep, given: StepInput) -> None:
        if self.left_pil and not given.is_pil:
            step = replace(step, per_image=Fed(step.per_image))
        self.steps.append(step)


def _may_be_normalized(images: StepInput, remaining: list[tuple[str, Any]]) -> bool:
    """Return whether the remaining steps still do what they say after `images` are converted and normalized."""
    if not images.is_float and any(_makes_floats(transform) for _, transform in remaining):
        return False
    return not any(_needs_plain_pixels(transform, images) for _, transform in remaining)


def _needs_plain_pixels(transform: Any, images: StepInput) -> bool:
    """Return whether a step changes colours, or names one. On 8-bit images, a number up to 1 is meant for floats."""
    colours = tree_leaves([getattr(transform, name, None) for name in ("value", "fill")])
    return (
        is_a(transform, *RECOLOURING)
        or any(isinstance(each, int | float) and each > (0 if images.is_float else 1) for each in colours)
        or any(_needs_plain_pixels(inner, images) for inner in wrapped_by(transform))
    )


def _dtype(conversion: Any) -> Any:
    return getattr(conversion, "dtype", torch.float32)


def _makes_floats(transform: Any) -> bool:
    return is_a(transform, *CONVERSIONS) and _dtype(transform) != torch.uint8


def _mixer(transforms: dict[str, Any], key: str, num_classes: int) -> Mix | None:
    options: list[Option] = []
    for name, transform in transforms.items():
        with _blamed_on(f"{key}.{name}"):
            if key.endswith("eval"):
                raise UserError("MixUp and CutMix change the labels, so they belong in transform.train.")
            options += options_of(transform, 1 / len(transforms), num_classes)
    return Mix(tuple(options), num_classes) if transforms else None


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    """Put `key` in front of the message of a UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
