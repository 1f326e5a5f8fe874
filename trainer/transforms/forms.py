"""Which batched form stands for which torchvision transform. Attributes are read as both v1 and v2 store them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trainer.errors import UserError
from trainer.transforms.crops import CenterCrop, Pad, Padding, RandomCrop
from trainer.transforms.step import Constant, Images, NoBatchedForm, Size, Step
from trainer.transforms.targets import torchvision_name
from trainer.transforms.values import Erase
from trainer.transforms.window import Flip


def batched_form(transform: Any, images: Images) -> Step:
    """Found by exact type, because a subclass may do anything."""
    form = FORMS.get(torchvision_name(transform))
    if form is None:
        function = getattr(transform, "func", transform)
        raise NoBatchedForm(f"{getattr(function, '__name__', type(function).__name__)} has no batched form")
    return form(transform, images)


def _random_crop(crop: Any, images: Images) -> Step:
    sides = crop.padding or 0
    if sides and _is_v2(crop):
        left, right, top, bottom = sides
        sides = left, top, right, bottom
    elif sides and crop.pad_if_needed and crop.padding_mode in ("reflect", "symmetric"):
        raise NoBatchedForm("v1's RandomCrop mirrors twice when it has both padding and pad_if_needed")
    return RandomCrop(_size(crop.size), _padding(sides), crop.pad_if_needed, **_outside(crop, images))


def _erase(erasing: Any, images: Images) -> Step:
    if erasing.value is None or isinstance(erasing.value, str):
        raise NoBatchedForm("value=random has no batched form")
    value = _colour("value", erasing.value, images)
    return Erase(erasing.p, _span("scale", erasing.scale), _span("ratio", erasing.ratio, positive=True), value)


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def _size(size: Any) -> Size:
    if not all(isinstance(side, int) and side > 0 for side in size):
        raise UserError(f"size is {list(size)}, but must be in whole pixels, at least 1.")
    return size[0], size[-1]


def _span(name: str, span: Any, *, positive: bool = False) -> tuple[float, float]:
    numbers = len(span) == 2 and all(isinstance(end, int | float) for end in span)
    if not numbers or span[0] > span[1] or (positive and span[0] <= 0):
        raise UserError(f"{name} is {list(span)}, but must be two {'positive ' * positive}numbers, the smaller first.")
    return float(span[0]), float(span[1])


def _padding(sides: Any) -> Padding:
    values = np.atleast_1d(sides)
    if values.dtype.kind != "i" or len(values) not in (1, 2, 4):
        raise UserError(f"padding is {sides}, but must be 1, 2 or 4 whole numbers.")
    if values.min() < 0:
        raise NoBatchedForm("negative padding has no batched form")
    left, top, right, bottom = np.resize(values, 4).tolist()
    return (top, bottom), (left, right)


def _outside(transform: Any, images: Images) -> dict[str, Any]:
    border = transform.padding_mode
    if border not in ("constant", "edge", "reflect", "symmetric"):
        raise UserError(f"padding_mode is {border}, but must be constant, edge, reflect or symmetric.")
    return {"border": border, "fill": _colour("fill", transform.fill if border == "constant" else 0, images)}


def _colour(name: str, colour: Any, images: Images) -> Constant:
    if isinstance(colour, dict):
        raise NoBatchedForm(f"a {name} for each type of input has no batched form")
    values = np.atleast_1d(colour or 0)
    if values.dtype.kind not in "if" or len(values) not in (1, images.channels):
        raise UserError(f"{name} is {colour}, but must be one number, or one for each channel ({images.channels}).")
    if images.is_float:
        return Constant(values)
    if values.min() < 0 or values.max() > 255:
        raise UserError(f"{name} is {colour}, but pixels are in 0..255 at this step.")
    return Constant(np.trunc(values))


FORMS: dict[str, Callable[[Any, Images], Step]] = {
    "RandomCrop": _random_crop,
    "CenterCrop": lambda crop, _: CenterCrop(_size(crop.size)),
    "Pad": lambda pad, images: Pad(_padding(pad.padding), **_outside(pad, images)),
    "RandomHorizontalFlip": lambda flip, _: Flip(True, flip.p),
    "RandomVerticalFlip": lambda flip, _: Flip(False, flip.p),
    "RandomErasing": _erase,
}
