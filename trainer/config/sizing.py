"""The sizes in a transform's config: the same steps for another image side, and how much of a photo they can use."""

import math
from typing import Any

from trainer.config.schema import Component, Config

Steps = dict[str, Component | None]

RESIZES = ("Resize", "RandomResizedCrop")
CROPS = ("RandomCrop", "CenterCrop", "RandomResizedCrop")
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip", "AlternatingFlip")
# Stored runs say `auto`, so these never change. The usual transforms need no more than the first, and share a cache.
LEAST_DECODE_SIZE, DECODE_SIZE_STEP = 700, 100
USUAL_SIDE = 224  # which stands in for transform.size=auto


def at_size(steps: Steps, side: int) -> Steps:
    """Sizes keep their proportions to the last one. Steps that do not resize get a square to begin with."""
    kinds = {name: step.target.rpartition(".")[2] for name, step in steps.items() if step}
    sized = {name: step for name, step in steps.items() if step and kinds[name] in (*RESIZES, *CROPS)}
    sizes = [step.arguments.get("size") for step in sized.values()]
    if set(kinds.values()).isdisjoint(RESIZES) or not all(map(_longest, sizes)):
        square = Component.model_validate({"_target_": "torchvision.transforms.v2.Resize", "size": [side, side]})
        crops = {name: step.model_copy(update={"size": [side, side]}) for name, step in sized.items()}
        return {"size": square, **steps, **crops}
    factor = side / _longest(sizes[-1])
    return steps | {name: _scaled(step, factor) for name, step in sized.items()}


def with_decode_size(config: Config) -> Config:
    """Return the config with a number, or None, in place of dataset.decode_size=auto."""
    dataset, transform = config.dataset, config.transform
    if dataset.arguments.get("decode_size") != "auto" or not dataset.target.startswith("trainer."):
        return config
    side = USUAL_SIDE if transform.size == "auto" else transform.size
    usable = max(_usable_side(at_size(each, side) if side else each) for each in (transform.train, transform.eval))
    usable = _longest(dataset.arguments.get("downscale")) or usable
    size = max(LEAST_DECODE_SIZE, DECODE_SIZE_STEP * math.ceil(usable / DECODE_SIZE_STEP)) if usable < 2**16 else None
    return config.model_copy(update={"dataset": dataset.model_copy(update={"decode_size": size})})


def with_image_cache(config: Config) -> Config:
    """Return the config with dataset.cache=large in place of auto, if its run reads each image only once."""
    dataset, train = config.dataset, config.train
    reads_once = train.fast_features and train.cache_features and config.model.arguments.get("freeze_backbone")
    if not (reads_once and dataset.arguments.get("cache") == "auto" and dataset.target.startswith("trainer.")):
        return config
    return config.model_copy(update={"dataset": dataset.model_copy(update={"cache": "large"})})


def _usable_side(steps: Steps) -> float:
    """Return the shorter side beyond which a photo gives these steps nothing more.

    Infinite unless they begin by resizing.
    """
    first = next((step for step in steps.values() if step and not step.target.endswith(_FLIPS)), None)
    if not first or not first.target.startswith("torchvision.") or first.target.rpartition(".")[2] not in RESIZES:
        return math.inf
    given = first.arguments
    side = _longest(given.get("size")) or _longest(given.get("max_size"))
    if not side or given.get("antialias", True) is not True or "nearest" in str(given.get("interpolation")).lower():
        return math.inf
    match given.get("scale", [0.08, 1]) if first.target.endswith("Crop") else [1, 1]:
        case [int(least) | float(least), _] if least > 0:
            # The smallest square crop of a 4:3 photo is not enlarged, and the whole one is still halved.
            return max(side / math.sqrt(least * 4 / 3), 2 * side)
    return math.inf


def _longest(size: Any) -> int:
    """0 for anything but sizes, which building the step then explains."""
    sides = size if isinstance(size, list) else [size]
    return max(sides, default=0) if all(isinstance(side, int) for side in sides) else 0


def _scaled(step: Component, factor: float) -> Component:
    def times(size: Any) -> Any:
        return list(map(times, size)) if isinstance(size, list) else max(1, round(size * factor))

    given = step.arguments
    return step.model_copy(update={key: times(given[key]) for key in ("size", "max_size") if _longest(given.get(key))})
