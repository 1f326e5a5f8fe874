"""Adapts steps to take one image, whether it arrives as a tensor or as a PIL image."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from trainer.errors import UserError
from trainer.seeding import host_generators_restored, seed_host
from trainer.transforms.step import Step, StepInput
from trainer.transforms.targets import torchvision_name

Transform = Callable[[Any], Any]
NO_PARAMS = torch.empty(1, 0)
LARGEST_SCALED = 20  # more than any normalized pixel, and far less than 255


class NotAnImage(TypeError):
    """A step returned something else. Whoever called it knows its name, and reports it."""


def as_tensor(image: Any) -> Tensor:
    """Return a plain C×H×W tensor from a tensor, a PIL image or an H×W×C array, with its values unscaled."""
    if isinstance(image, Tensor):
        return image if type(image) is Tensor else image.as_subclass(Tensor)
    if isinstance(image, PIL.Image.Image) and image.mode in ("1", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def as_pil(image: Any) -> PIL.Image.Image:
    if isinstance(image, PIL.Image.Image):
        return image
    return PIL.Image.fromarray(as_tensor(image).permute(1, 2, 0).squeeze(2).numpy())


@dataclass(frozen=True)
class Singly:
    """The per-image form of a batched step that draws nothing."""

    step: Step

    def __call__(self, image: Any) -> Tensor:
        return self.step.apply(as_tensor(image)[None], NO_PARAMS)[0]


@dataclass(frozen=True)
class Fed:
    """Gives a transform the one kind of image that it understands, whichever kind the loader holds."""

    transform: Transform
    pil: bool = False

    def __call__(self, image: Any) -> Any:
        # A copy, since a transform that works in place would otherwise change the stored data.
        result = self.transform(as_pil(image) if self.pil else as_tensor(image).clone())
        if isinstance(result, PIL.Image.Image):
            return result
        if not isinstance(result, Tensor | np.ndarray):
            raise NotAnImage(f"A step must return one image, but this one returned {type(result).__name__}.")
        tensor = as_tensor(result)
        return tensor if tensor.dtype == torch.uint8 else tensor.float()


def adapt(transform: Transform, images: StepInput) -> tuple[Transform, StepInput]:
    """Return the per-image form of an unknown step, and what it makes of `images`, learnt on a trial image."""
    kinds = [False] if images.is_float else [images.is_pil, not images.is_pil]
    wraps_others = hasattr(transform, "transforms") or hasattr(transform, "lambd")
    is_torchvision = bool(torchvision_name(transform)) and not wraps_others
    # Those that pick an operation at random may fail on one kind of image for only some of the operations.
    repeats = 30 if torchvision_name(transform) else 1
    results = {}
    for pil in kinds:
        if (result := _trial(Fed(transform, pil), images, repeats)) is not None:
            results[pil] = result
            if not is_torchvision:
                break
    if not results:
        # It may still work on real images. If not, the loader reports the error with the sample that caused it.
        return Fed(transform, images.is_pil), replace(images, size_is_known=False)
    pil, result = next(iter(results.items()))
    tensor = as_tensor(result)
    if tensor.ndim != 3 or not tensor.numel():
        raise UserError(f"A step must return one C×H×W image, but this one returned the shape {list(tensor.shape)}.")
    made = StepInput(
        channels=tensor.shape[0],
        size=(tensor.shape[1], tensor.shape[2]),
        size_is_known=False,
        is_float=tensor.is_floating_point(),
        is_unscaled=tensor.is_floating_point() and bool(tensor.max() > LARGEST_SCALED),
        is_pil=isinstance(result, PIL.Image.Image),
    )
    return transform if len(results) == 2 else Fed(transform, pil), made


def _trial(transform: Transform, images: StepInput, repeats: int) -> Any:
    pixels = np.random.default_rng(0).integers(0, 256, (images.channels, *images.size), np.uint8)
    image = torch.from_numpy(pixels)
    if images.is_float:
        image = image / (1 if images.is_unscaled else 255)
    with host_generators_restored(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seed_host(0)  # so that every run learns the same
        try:
            for _ in range(repeats):
                result = transform(image)
            return result
        except NotAnImage as error:
            raise UserError(str(error)) from None
        except Exception:
            return None
