"""Which batched form stands for which torchvision transform. Attributes are read as both v1 and v2 store them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from trainer.errors import UserError
from trainer.transforms.affine import Affine
from trainer.transforms.color import ColorJitter, Grayscale
from trainer.transforms.crops import CenterCrop, Pad, Padding, RandomCrop
from trainer.transforms.resize import Mode, RandomResizedCrop, Resampler, Resize
from trainer.transforms.sometimes import Sometimes
from trainer.transforms.step import Constant, NoBatchedForm, Size, Span, Step, StepInput
from trainer.transforms.targets import torchvision_name
from trainer.transforms.values import Erase
from trainer.transforms.window import Flip

PIL_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
ODD_BY_EVEN = (1, 2)  # the worst size for a quarter turn


def batched_form(transform: Any, images: StepInput) -> Step:
    """Return the batched form of a transform. It is found by exact type, because a subclass may do anything."""
    form = FORMS.get(torchvision_name(transform))
    if form is None:
        function = getattr(transform, "func", transform)
        raise NoBatchedForm(f"{getattr(function, '__name__', type(function).__name__)} has no batched form")
    return form(transform, images)


def _random_crop(crop: Any, images: StepInput) -> Step:
    sides: Any = crop.padding or 0
    if sides and _is_v2(crop):
        left, right, top, bottom = sides
        sides = left, top, right, bottom
    elif sides and crop.pad_if_needed and crop.padding_mode in ("reflect", "symmetric"):
        raise NoBatchedForm("v1's RandomCrop mirrors twice when it has both padding and pad_if_needed")
    return RandomCrop(_size(crop.size), _padding(sides), crop.pad_if_needed, **_outside(crop, images))


def _resize(resize: Any, images: StepInput) -> Step:
    sides = [resize.size] if isinstance(resize.size, int) else resize.size
    size: Size | int | None = None
    if sides is not None:
        size = _size(sides) if len(sides) == 2 else _size(sides)[0]
    if resize.max_size is not None and (isinstance(size, tuple) or not resize.max_size > (size or 0)):
        raise UserError(f"max_size is {resize.max_size}, so size must be one smaller number, or null.")
    return Resize(size, resize.max_size, _resampler(resize))


def _random_resized_crop(crop: Any, images: StepInput) -> Step:
    resampler = _resampler(crop)
    if resampler == Resampler("bicubic", antialias=False):
        raise NoBatchedForm("bicubic interpolation without antialias has no batched form")
    scale, ratio = _span("scale", crop.scale), _span("ratio", crop.ratio, positive=True)
    return RandomResizedCrop(_size(crop.size), scale, ratio, resampler)


def _rotation(rotation: Any, images: StepInput) -> Step:
    if rotation.expand:
        raise NoBatchedForm("expand=true gives each image its own size")
    least, most = sorted(rotation.degrees)
    return _warp(rotation, images, Affine((-most, -least)))


def _affine(affine: Any, images: StepInput) -> Step:
    shear = [*(affine.shear or (0, 0)), 0, 0]
    motion = Affine(
        affine.degrees, affine.translate or (0, 0), affine.scale or (1, 1), (shear[0], shear[1]), (shear[2], shear[3])
    )
    return _warp(affine, images, motion)


def _jitter(jitter: Any, images: StepInput) -> Step:
    _require_grey_or_rgb(images)
    return ColorJitter(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)


def _grayscale(grayscale: Any, images: StepInput) -> Step:
    _require_grey_or_rgb(images)
    if grayscale.num_output_channels not in (1, 3):
        raise UserError(f"num_output_channels is {grayscale.num_output_channels}, but must be 1 or 3.")
    return Grayscale(grayscale.num_output_channels)


def _random_grayscale(grayscale: Any, images: StepInput) -> Step:
    _require_grey_or_rgb(images)
    return Sometimes(Grayscale(images.channels), _chance(grayscale))


def _random_apply(container: Any, images: StepInput) -> Step:
    if len(container.transforms) == 1:
        step = batched_form(container.transforms[0], images)
        if isinstance(step, ColorJitter | Affine):
            return Sometimes(step, _chance(container))
    raise NoBatchedForm("RandomApply is batched only around one ColorJitter, RandomRotation or RandomAffine")


def _erase(erasing: Any, images: StepInput) -> Step:
    if erasing.value is None or isinstance(erasing.value, str):
        raise NoBatchedForm("value=random has no batched form")
    value = _colour("value", erasing.value, images)
    return Erase(_chance(erasing), _span("scale", erasing.scale), _span("ratio", erasing.ratio, positive=True), value)


def _require_grey_or_rgb(images: StepInput) -> None:
    if images.channels not in (1, 3):
        raise UserError(f"It needs grey or RGB images, but these have {images.channels} channels.")


def _chance(transform: Any) -> float:
    if not isinstance(transform.p, int | float) or not 0 <= transform.p <= 1:
        raise UserError(f"p is {transform.p}, but must be in 0..1.")
    return transform.p


def _interpolation(transform: Any) -> Any:
    mode = transform.interpolation
    return PIL_MODES.get(mode) or getattr(mode, "value", mode)


def _resampler(transform: Any) -> Resampler:
    mode = _interpolation(transform)
    if mode not in get_args(Mode):
        raise NoBatchedForm(f"{mode} interpolation has no batched form")
    return Resampler(mode, bool(transform.antialias))


def _warp(transform: Any, images: StepInput, motion: Affine) -> Affine:
    mode = _interpolation(transform)
    if mode not in ("nearest", "bilinear"):
        raise NoBatchedForm(f"{mode} interpolation has no batched form")
    if mode == "bilinear" and transform.fill is None:
        raise NoBatchedForm("bilinear interpolation with fill=null has no batched form; fill=0 has")
    center = transform.center and tuple(transform.center)
    warp = replace(motion, center=center, bilinear=mode == "bilinear", fill=_colour("fill", transform.fill, images))
    if mode == "nearest" and warp.meets_ties(images.size if images.size_is_known else ODD_BY_EVEN):
        raise NoBatchedForm("its fixed angle, scale or shear falls midway between pixels; bilinear would be batched")
    return warp


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def _size(size: Any) -> Size:
    if not all(isinstance(side, int) and side > 0 for side in size):
        raise UserError(f"size is {list(size)}, but must be in whole pixels, at least 1.")
    return size[0], size[-1]


def _span(name: str, span: Any, *, positive: bool = False) -> Span:
    numbers = len(span) == 2 and all(isinstance(end, int | float) for end in span)
    if not numbers or span[0] > span[1] or span[0] < 0 or (positive and span[0] == 0):
        wanted = "positive numbers" if positive else "numbers"
        raise UserError(f"{name} is {list(span)}, but must be two {wanted}, the smaller first.")
    return float(span[0]), float(span[1])


def _padding(sides: Any) -> Padding:
    values = np.atleast_1d(sides)
    if values.dtype.kind != "i" or len(values) not in (1, 2, 4):
        raise UserError(f"padding is {sides}, but must be 1, 2 or 4 whole numbers.")
    if values.min() < 0:
        raise NoBatchedForm("negative padding has no batched form")
    left, top, right, bottom = np.resize(values, 4).tolist()
    return (top, bottom), (left, right)


def _outside(transform: Any, images: StepInput) -> dict[str, Any]:
    border = transform.padding_mode
    if border not in ("constant", "edge", "reflect", "symmetric"):
        raise UserError(f"padding_mode is {border}, but must be constant, edge, reflect or symmetric.")
    fill = _colour("fill", transform.fill if border == "constant" else 0, images)
    return {"border": border, "fill": fill if images.is_float else Constant(np.trunc(fill.values))}


def _colour(name: str, colour: Any, images: StepInput) -> Constant:
    if isinstance(colour, dict):
        raise NoBatchedForm(f"a {name} for each type of input has no batched form")
    values = np.atleast_1d(colour or 0)
    if values.dtype.kind not in "if" or len(values) not in (1, images.channels):
        raise UserError(f"{name} is {colour}, but must be one number, or one for each channel ({images.channels}).")
    if not images.is_float and (values.min() < 0 or values.max() > 255):
        raise UserError(f"{name} is {colour}, but pixels are in 0..255 at this step.")
    return Constant(values)


FORMS: dict[str, Callable[[Any, StepInput], Step]] = {
    "RandomCrop": _random_crop,
    "CenterCrop": lambda crop, _: CenterCrop(_size(crop.size)),
    "Pad": lambda pad, images: Pad(_padding(pad.padding), **_outside(pad, images)),
    "RandomHorizontalFlip": lambda flip, _: Flip(True, _chance(flip)),
    "RandomVerticalFlip": lambda flip, _: Flip(False, _chance(flip)),
    "Resize": _resize,
    "RandomResizedCrop": _random_resized_crop,
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "ColorJitter": _jitter,
    "Grayscale": _grayscale,
    "RandomGrayscale": _random_grayscale,
    "RandomApply": _random_apply,
    "RandomErasing": _erase,
}
