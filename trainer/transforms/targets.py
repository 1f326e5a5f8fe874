"""Makes transforms from a step's `_target_` and its YAML arguments."""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch

from trainer.config import build, import_target
from trainer.config.checking import check
from trainer.config.schema import Component
from trainer.config.sizing import CROPS
from trainer.errors import UserError, did_you_mean
from trainer.transforms.flips import AlternatingFlip
from trainer.transforms.step import Size

SUCCESSORS = {"RandomSizedCrop": "RandomResizedCrop", "Scale": "Resize"}
# The largest values that torchvision's arguments may have.
LIMITS = {
    **dict.fromkeys(("size", "padding", "kernel_size", "num_magnitude_bins"), 16_384),
    **dict.fromkeys(("num_ops", "mixture_width", "chain_depth"), 100),
}


class SizeNeeded(UserError):
    """A step's `size: null` stands for the size of the images, and none was given."""


def torchvision_name(transform: object) -> str:
    """Return the class name of one of torchvision's own transforms, v1 or v2, and "" for any other or a subclass."""
    return _own_name(type(transform))


def is_a(transform: object, *names: str) -> bool:
    """Return whether `transform` is one of the named torchvision transforms, or a subclass of one."""
    return any(_own_name(parent) in names for parent in type(transform).__mro__)


def wrapped_by(transform: Any) -> Iterable[Any]:
    """Return the transforms inside one of torchvision's containers, and none for any other."""
    return transform.transforms if is_a(transform, "RandomChoice", "RandomApply", "RandomOrder", "Compose") else ()


def _own_name(kind: type) -> str:
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else ""


def instantiate(component: Component, key: str, data_size: Size | None) -> Any:
    """Return the transform that a step names. A crop's `size: null` becomes `data_size`."""
    module, _, name = component.target.rpartition(".")
    if module.startswith("torchvision.") and name in SUCCESSORS:
        raise UserError(f"{key}: torchvision no longer has {name}. Use torchvision.transforms.v2.{SUCCESSORS[name]}.")
    target = import_target(component.target, key)
    arguments = _arguments(component, target, key, data_size)
    if _takes_an_image(target, arguments, key):
        return partial(target, **arguments) if arguments else target
    transform = build(Component.model_validate({"_target_": component.target, **arguments}), key)
    if not callable(transform) and not isinstance(transform, AlternatingFlip):
        raise UserError(
            f"{key}: {component.target} gave a {type(transform).__name__}, which cannot transform an image."
        )
    return transform


def flatten(name: str, transform: Any) -> Iterator[tuple[str, Any]]:
    """Yield the steps inside a Compose, named by their position in it."""
    if torchvision_name(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        for position, inner in enumerate(getattr(transform, "transforms", transform)):
            yield from flatten(f"{name}.{position}", inner)
    else:
        yield name, transform


def _arguments(component: Component, target: Any, key: str, data_size: Size | None) -> dict[str, Any]:
    arguments = {name: _nested(value, f"{key}.{name}", data_size) for name, value in component.arguments.items()}
    arguments.pop("_partial_", None)
    lineage = [_own_name(parent) for parent in getattr(target, "__mro__", ())]
    if component.target.startswith("torchvision.") or any(lineage):
        _refuse_excess(arguments, key)
        arguments = {name: _typed(name, value, key) for name, value in arguments.items()}
    if any(crop in lineage for crop in CROPS) and arguments.get("size", 0) is None:
        if data_size is None:
            raise SizeNeeded(
                f"{key}.size is null, which means the size of the images, but that is not known. "
                "Use transform=photos, or give a size."
            )
        arguments["size"] = list(data_size)
    return arguments


def _nested(value: Any, key: str, data_size: Size | None) -> Any:
    if isinstance(value, dict) and "_target_" in value:
        inner = instantiate(check(value, Component, key), key, data_size)
        if isinstance(inner, AlternatingFlip):
            raise UserError(f"{key}: AlternatingFlip cannot run inside another step. Make it a step of its own.")
        return inner
    if isinstance(value, list):
        return [_nested(item, f"{key}.{position}", data_size) for position, item in enumerate(value)]
    return value


def _refuse_excess(arguments: dict[str, Any], key: str) -> None:
    for name in LIMITS.keys() & arguments.keys():
        numbers = value if isinstance(value := arguments[name], list) else [value]
        if any(isinstance(each, int | float) and each > LIMITS[name] for each in numbers):
            raise UserError(f"{key}.{name} is {value}, but must be at most {LIMITS[name]:,}.")


def _typed(name: str, value: Any, key: str) -> Any:
    """Return the object for an argument that YAML can only give as text."""
    if not isinstance(value, str) or name not in ("interpolation", "dtype", "policy"):
        return value
    from torchvision.transforms import AutoAugmentPolicy, InterpolationMode

    options: dict[str, Any] = {"uint8": torch.uint8, "float32": torch.float32, "float": torch.float32}
    if name != "dtype":
        options = {item.name.lower(): item for item in (AutoAugmentPolicy if name == "policy" else InterpolationMode)}
    word = value.rpartition(".")[2].lower().replace("-", "_")
    if word not in options:
        raise UserError(
            f"{key}.{name} is {value}, but must be one of {', '.join(options)}.{did_you_mean(word, options)}"
        )
    return options[word]


def _takes_an_image(target: Any, arguments: dict[str, Any], key: str) -> bool:
    """Return whether `target` is itself the transform, rather than a class or a function that makes one."""
    if inspect.isclass(target) or not callable(target):
        return False
    try:
        signature = inspect.signature(target)
    except ValueError:
        return True
    first = next(iter(signature.parameters.values()), None)
    if first is None or first.name in arguments or first.default is not first.empty or first.kind is first.VAR_KEYWORD:
        return False
    try:
        signature.bind("image", **arguments)
    except TypeError as error:
        raise UserError(f"{key}: the function takes an image and these arguments, {signature}, but: {error}.") from None
    return True
