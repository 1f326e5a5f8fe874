"""transform.size: the same steps, for another image side."""

from typing import Any

from trainer.config.schema import Component
from trainer.transforms.targets import CROPS

Steps = dict[str, Component | None]

RESIZES = ("Resize", "RandomResizedCrop")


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


def _longest(size: Any) -> int:
    """0 for anything but sizes, which building the step then explains."""
    sides = size if isinstance(size, list) else [size]
    return max(sides, default=0) if all(isinstance(side, int) for side in sides) else 0


def _scaled(step: Component, factor: float) -> Component:
    def times(size: Any) -> Any:
        return list(map(times, size)) if isinstance(size, list) else max(1, round(size * factor))

    given = step.arguments
    return step.model_copy(update={key: times(given[key]) for key in ("size", "max_size") if _longest(given.get(key))})
